"""Finding the Reshape whose fixed target no longer means the same once a height, width or length has changed."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from graphport.graph import Model, Node, Shape, Size, sizes


def misfit(before: Model, after: Model) -> str | None:
    """The node that would scramble or lose data at the new sizes, and how. Both models are readings of one file."""
    #: For each axis that a Reshape merged from changed ones, by its new size: their old and new sizes.
    merged: dict[Size, tuple[Shape, Shape]] = {}
    for old, new in _pairs(before, after):
        had, has = old.input(0).shape, new.input(0).shape
        if old.kind in ("Gemm", "MatMul"):
            summed = has[0 if new.attr("transA") else -1]
            if len(new.input(1).facts.shape or ()) == 2 and summed in merged and summed in had:
                return f"{new.label} has weights for features that were laid out as {list(merged[summed][0])}"
            continue
        made, makes = old.output.shape, new.output.facts.shape
        is_fixed = old.kind == "Reshape" and _target(old) is not None and _target(old) == _target(new)
        problem = f"{new.label} has a fixed target that was made for {list(had)}, but would get {list(has)}"
        if makes is None or len(makes) != len(made):
            if is_fixed and had != has:
                return problem
            continue
        for reads, writes in _groups(had, made):
            old_in, new_in = (tuple(shape[axis] for axis in reads) for shape in (had, has))
            old_out, new_out = (tuple(shape[axis] for axis in writes) for shape in (made, makes))
            whole = sizes.product(new_in)
            is_cut_as_before = old_out == new_out and len(new_out) > 1
            # A target that follows some sizes may still fix others. Unequal numbers prove it, but symbols do not.
            is_provable = all(isinstance(size, int) for size in (*new_in, *new_out))
            fits = whole == sizes.product(new_out) or not (is_fixed or is_provable)
            if old_in != new_in and (is_cut_as_before or not fits):
                return problem
            parts = merged.get(whole) if len(new_in) == 1 else None
            if parts and parts[0] == old_out and parts[1] != new_out:
                return f"{new.label} splits into {list(new_out)} what was merged from {list(parts[1])}"
            if len(new_out) == 1 < len(new_in) and old_in != new_in:
                merged[whole] = old_in, new_in
        if is_fixed and had != has and not _keeps_units(old, new):
            return problem
    return None


def _target(reshape: Node) -> tuple[Size, ...] | None:
    target = reshape.input(1)
    return None if target.constant is None and target.facts.sizes is None else target.elements


def _pairs(before: Model, after: Model) -> Iterator[tuple[Node, Node]]:
    """Nodes of one name, in their order. A reader may build a layer from other nodes for other sizes."""
    named: dict[Hashable, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    nodes = []
    for side, model in enumerate((before, after)):
        nodes = [node for node in model.nodes() if node.kind in ("Flatten", "Gemm", "MatMul", "Reshape")]
        for node in nodes:
            named[node.label][side].append(node)
    partners = {
        new: old for olds, news in named.values() for old, new in zip(olds[::-1], news[::-1], strict=False)
    }
    for new in nodes:
        old = partners.get(new)
        shapes = [value.facts.shape for value in (old.input(0), new.input(0), old.output)] if old else [None]
        if old and None not in shapes and old.input(0).rank == new.input(0).rank:
            yield old, new


def _groups(source: Shape, result: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements on both sides, without the axes of size 1."""
    left, right = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (source, result))
    while left and right:
        counts = sorted(((i, j) for i in range(len(left)) for j in range(len(right))), key=sum)
        equal = (
            (i + 1, j + 1)
            for i, j in counts
            if sizes.product(source[a] for a in left[: i + 1])
            == sizes.product(result[a] for a in right[: j + 1])
        )
        reads, writes = next(equal, (len(left), len(right)))
        yield left[:reads], right[:writes]
        left, right = left[reads:], right[writes:]


def _keeps_units(old: Node, new: Node) -> bool:
    """Whether each axis that had a size of 1 and has grown comes out as an axis, in the same position."""

    def grown(was: Shape, now: Shape) -> list[tuple[Size, Size]]:
        return [(sizes.product(now[:axis]), size) for axis, size in enumerate(now) if was[axis] == 1 != size]

    return grown(old.input(0).shape, new.input(0).shape) == grown(old.output.shape, new.output.shape)
