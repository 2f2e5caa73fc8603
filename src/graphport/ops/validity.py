"""Telling a damaged model from a bug of ours.

Rules take for granted that a node can run: that its axis is within the rank, that its weights fit its
input. Checking that for every node would slow every conversion, and would refuse models whose only bad
node is in a branch that is never taken. So the search for such a node starts once something has failed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import onnx

from graphport.errors import GraphportError, InputError
from graphport.graph import Facts, Model, Node, NotKnown, Size, sizes
from graphport.ops import traits
from graphport.ops.parameters import axis_in, window
from graphport.ops.shapes.registry import HANDLERS
from graphport.ops.shapes.standard import strict_inference
from graphport.ops.spelling import obstacle
from graphport.ops.spelling.changes import Unspellable


@contextmanager
def blaming_invalid_nodes(model: Model) -> Iterator[None]:
    """If the block fails and `model` has a node that cannot run, raise `InputError` about that node."""
    try:
        yield
    except (GraphportError, OSError):
        raise
    except Exception as error:
        for node in model.nodes() if isinstance(error, Unspellable) else ():
            if reason := obstacle(node, model.opset):
                raise InputError(
                    f"The model states opset {model.opset}, which cannot hold its {node.label}: {reason}. "
                    "Choose a newer one with --opset."
                ) from error
        for node in model.nodes():
            if reason := flaw(node):
                raise InputError(
                    f"The model is invalid: {node.label} cannot run ({reason}). Export the model again."
                ) from error
        raise


def flaw(node: Node) -> str | None:
    """Why no runtime can run this node, if that shows in what is known of its inputs."""
    for check in filter(None, (_check_results, _OPERAND_CHECKS.get(node.kind), strict_inference)):
        try:
            check(node)
        except NotKnown:
            pass
        except (
            ArithmeticError,
            LookupError,
            ValueError,
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
        ) as error:
            return str(error).strip() or type(error).__name__
    return None


def _check_results(node: Node) -> None:
    found = HANDLERS[node.kind](node) if node.kind in HANDLERS else []
    for facts in [found] if isinstance(found, Facts) else found:
        count = sizes.product(size for size in facts.shape or () if isinstance(size, int) and size)
        if isinstance(count, int) and not 0 <= count < 2**63:
            raise ValueError(f"its result would have the shape {list(facts.shape or ())}")


def _check_normalization(node: Node) -> None:
    x = node.input(0)
    for weight in node.given[1:]:
        (length,) = weight.shape
        _agree(x.shape[1] if x.rank > 1 else 1, length, "channels")


def _check_window(node: Node) -> None:
    slide = window(node)
    if min(*slide.kernel, *slide.strides, *slide.dilations) < 1 or min(slide.pads) < 0:
        raise ValueError("its window has a size, stride or padding that is too small")


def _check_convolution(node: Node) -> None:
    _check_window(node)
    x, (first, second, *kernel), groups = node.input(0), node.input(1).shape, node.attr("group")
    taken, given = (second * groups, first) if node.kind == "Conv" else (first, second * groups)
    if groups < 1 or 0 in (first, second) or first % groups or tuple(kernel) != window(node).kernel:
        raise ValueError("its weights do not fit its groups and kernel shape")
    if bias := node.optional(2):
        (length,) = bias.shape
        _agree(given, length, "channels")
    _agree(x.shape[1], taken, "channels")


def _check_gemm(node: Node) -> None:
    if bias := node.optional(2):
        if bias.rank > 2:
            raise ValueError("its bias has more than two axes")
        for size, length in zip(reversed(node.output.shape), reversed(bias.shape), strict=False):
            _agree(size, size if length == 1 else length, "columns or rows")


def _check_sequence(node: Node) -> None:
    ranks, items = set(), node.input(0)
    while maker := items.made_by("SequenceInsert"):
        items = maker.input(0)
        ranks.add(maker.input(1).rank)
    if maker := items.made_by("SequenceConstruct"):
        ranks.update(item.rank for item in maker.given)
    if len(ranks) > 1:
        raise ValueError("its items differ in rank")
    for rank in ranks:
        axis_in(node.attr("axis"), rank + node.attr("new_axis"))


def _check_reduction(node: Node) -> None:
    if (axes := node.optional(1)) and axes.rank != 1:
        raise ValueError("its axes are not a vector")


def _agree(size: Size, other: Size, what: str) -> None:
    if isinstance(size, int) and isinstance(other, int) and size != other:
        raise ValueError(f"it has {size} {what}, but weights for {other}")


#: What ONNX's inference lets pass.
_OPERAND_CHECKS: dict[str, Callable[[Node], None]] = {
    **dict.fromkeys(("BatchNormalization", "InstanceNormalization"), _check_normalization),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _check_window),
    **dict.fromkeys(("Conv", "ConvTranspose"), _check_convolution),
    **dict.fromkeys(traits.REDUCTIONS, _check_reduction),
    "ConcatFromSequence": _check_sequence,
    "Gemm": _check_gemm,
}
