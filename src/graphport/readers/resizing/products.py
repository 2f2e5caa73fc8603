"""Ways through matrix products."""

from collections.abc import Iterator, Sequence

from graphport.graph import Node, Value
from graphport.ops import op, rebuild, transpose
from graphport.ops.lengths import unsqueezed
from graphport.readers.resizing.places import ADDED
from graphport.readers.resizing.ways import QONNX, Way, aligned, carries, padded, stacked


@carries("MatMul", "MatMulInteger", "QLinearMatMul", f"{QONNX}.XnorPopcountMatMul")
def product(node: Node) -> Iterator[Way]:
    second = 3 if node.kind == "QLinearMatMul" else 1
    left, right, result = node.input(0), node.input(second), node.output
    if (
        any(value.shape not in ((), (1,)) for value in node.given[1:] if value is not right)
        and right.rank != 2
    ):
        return

    def operands(a: int | None, b: int | None) -> list[int | None]:
        return [a, *[None] * (second - 1), b]

    def build(a: Value, b: Value) -> Sequence[Value]:
        """A vector is made a matrix for the time of the product."""
        rank, is_row, is_column = max(left.rank, right.rank, 2), left.rank == 1, right.rank == 1
        a = unsqueezed(a, a.rank - 1) if is_row else a
        b = unsqueezed(b, b.rank) if is_column else b
        a, b = (
            unsqueezed(new, *range(1, 2 + rank - new.rank)) if new.rank > max(old.rank, 2) else new
            for new, old in ((a, left), (b, right))
        )
        dropped = [rank - 1] * is_row + [rank] * is_column
        (made,) = rebuild(node, a, b)
        return [op("Squeeze", made, dropped) if dropped else made]

    if min(left.rank, right.rank) >= 2:
        for axis in range(result.rank - 2):
            pair = aligned(left, result, axis), aligned(right, result, axis)
            yield Way(operands(*pair), [axis], broadcast=[0, second])
        yield Way(operands(left.rank - 2, None), [result.rank - 2])
        if node.kind == "MatMul":
            yield Way([None, right.rank - 1], [result.rank - 1])
    if right.rank == 1 or (left.rank, right.rank) == (1, 2):
        yield Way([ADDED], [ADDED])
    if node.kind == "MatMul":
        yield Way([ADDED, ADDED], [ADDED], build, broadcast=[0, 1])


@carries("Gemm")
def gemm(node: Node) -> Iterator[Way]:
    bias, turned = node.optional(2), (node.attr("transA"), node.attr("transB"))
    yield Way([int(bool(turned[0])), None, aligned(bias, node.output, 0)], [0], broadcast=[2])
    yield Way([None, int(not turned[1]), aligned(bias, node.output, 1)], [1], broadcast=[2])

    def build(a: Value, b: Value, c: Value | None = None) -> Sequence[Value]:
        a, b = (transpose(x, (0, 2, 1)) if turn else x for x, turn in zip((a, b), turned, strict=True))
        result = op("Mul", op("MatMul", a, b), node.attr("alpha"))
        if c is None or bias is None or node.attr("beta") == 0:
            return [result]
        return [op("Add", result, op("Mul", padded(c, bias, 2), node.attr("beta")))]

    yield Way([ADDED] * 3, [ADDED], build, broadcast=[2])


@carries("Einsum")
def einsum(node: Node) -> Iterator[Way]:
    given, arrow, made = node.attr("equation").replace(" ", "").partition("->")
    if not arrow:
        return
    terms = [
        _labels(*pair) for pair in zip([*given.split(","), made], [*node.given, node.output], strict=True)
    ]
    for axis, label in enumerate(terms[-1]):
        if all(term.count(label) <= 1 for term in terms):
            places = [term.index(label) if label in term else None for term in terms[:-1]]
            pairs = zip(node.given, places, strict=True)
            if all(at is None or value.shape[at] == node.output.shape[axis] for value, at in pairs):
                yield Way(places, [axis])
    if free := next((letter for letter in "zyxwvutsrqponm" if letter not in given), None):
        equation = ",".join(free + term for term in given.split(",")) + f"->{free}{made}"
        yield stacked(node, lambda *inputs: rebuild(node, *inputs, equation=equation), len(node.inputs))


def _labels(term: str, value: Value) -> list[str | int]:
    """The axes of an ellipsis are counted from its end."""
    before, dots, after = term.partition("...")
    return [*before, *range(len(before + after) - value.rank if dots else 0, 0), *after]
