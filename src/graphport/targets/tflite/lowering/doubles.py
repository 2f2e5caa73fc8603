"""What float64 arithmetic needs, in a format that has none.

Layers and activations do as well in float32. But a model uses float64 mostly because something cancels,
overflows or is cut off, and that is refused. The exception is arithmetic on sizes, which integers do exactly.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import cast, constant, op, traits
from graphport.ops.matching import scalar_of
from graphport.ops.ranges import Ranges, regrouping
from graphport.ops.ranges.bounds import SELECTORS
from graphport.ops.ranges.interval import EXACT_INTEGERS
from graphport.ops.ranges.origins import LAYERS, Noise, largest, makes_noise, origin_of
from graphport.ops.ranges.sensitivity import is_step
from graphport.rewrite import NO_MATCH, Editor, Outcome, graph_pass, rule
from graphport.targets.tflite.lowering.folding import computed
from graphport.targets.tflite.lowering.losses import refuse_losses
from graphport.targets.tflite.settings import LiteSettings

_SINGLE = np.finfo(np.float32)
_SEARCHES = traits.kinds("ArgMax ArgMin TopK Unique")
_CENTERING = traits.kinds(
    "GroupNormalization InstanceNormalization LayerNormalization MeanVarianceNormalization Sub"
)
_EXPONENTIAL = traits.kinds("Cosh Exp Expm1 Sinh")
#: The exponential of anything smaller is a normal float32.
_MAX_EXPONENT = 80
#: A size times a fraction with no longer a numerator or denominator is exact in float64, and fits in int64.
_SHORT = 2**20


@graph_pass(exact=True, required=True)
def refuse_needed_float64(editor: Editor) -> None:
    """Arithmetic in float64 that float32 would get wrong is refused"""
    nodes = [n for n in editor.nodes() if any(value.facts.dtype == np.float64 for value in n.given)]
    ranges, held = Ranges(), set[Value]()

    def is_held(x: Value) -> bool:
        """Whether float32 holds every element exactly."""
        if x.facts.dtype != np.float64 or x in held:
            return True
        if x.constant is not None:
            return bool(np.array_equal(x.array.astype(np.float32), x.array, equal_nan=True))
        if (widening := x.made_by("Cast")) and widening.input(0).dtype.kind not in "biu":
            return is_held(widening.input(0))
        return ranges.of(x).integer and ranges.of(x).magnitude <= EXACT_INTEGERS

    losses = {}
    with np.errstate(all="ignore"):
        for node in nodes:
            if node.kind in SELECTORS and is_held(node.input(0)):
                held.update(node.outputs)
            elif reason := _out_of_range(node, ranges) or _lost_digits(node, is_held, editor):
                losses[node] = reason
        for node, reason in regrouping.large_offsets(nodes, half=False):
            if not all(map(is_held, node.given)):
                losses.setdefault(node, reason)
    refuse_losses(losses, editor.settings(LiteSettings))


def _out_of_range(node: Node, ranges: Ranges) -> str | None:
    for value in node.given if node.kind != "Clip" else ():
        top = largest(value.constant) if value.constant is not None and value.dtype == np.float64 else 0
        if top > _SINGLE.max or 0 < top < _SINGLE.tiny:
            return f"its constant {top:.3g} is beyond the range of float32"
    x = node.input(0)
    may_overflow = node.kind in ("CumProd", "ReduceProd") or (
        node.kind in _EXPONENTIAL and ranges.of(x).magnitude > _MAX_EXPONENT
    )
    if may_overflow and not origin_of(x).noise:
        return "its result may be beyond the range of float32"
    return None


def _lost_digits(node: Node, is_held: Callable[[Value], bool], editor: Editor) -> str | None:
    """Behind a trained layer nothing cancels or lies on a threshold by design, except near a saturated bound."""
    varying = [value for value in node.given if value.constant is None]
    if all(map(is_held, varying)):
        return None
    if node.kind == "BitCast" and node.input(0).node is not None:
        return "it shows every bit of a computed float64"
    noise = max(origin_of(value).noise for value in varying)
    if node.kind in ("Add", "Sub") and len(varying) == 1:
        pole = editor.sensitivity.poles.get(node.output)
        offset = next(largest(value.array) for value in node.given if value.constant is not None)
        cancels = offset * regrouping.MAX_RATIO > 1 and regrouping.may_be_zero(node.output)
        return (
            f"{pole.label} needs what is left of it near zero"
            if pole and cancels and noise < Noise.RECTIFIED
            else None
        )
    if noise:
        return None
    if node.kind in _CENTERING or (node.kind in LAYERS and _takes_differences(node)):
        return "it takes the difference of numbers that may be nearly equal"
    if (is_step(node) and not _reads_input_as_it_is(node)) or node.kind in _SEARCHES:
        return "the digits beyond float32 may decide its result"
    return None


def _takes_differences(layer: Node) -> bool:
    weights = (value.constant for value in layer.given[:2] if value.constant is not None)
    return not makes_noise(layer) and any(array.min(initial=0) < 0 for array in weights)


def _reads_input_as_it_is(step: Node) -> bool:
    """Whether it is a Cast that LiteRT does from float64, or a comparison with an ordinary number."""
    if any(value.node is not None for value in step.given):
        return False
    bounds = [largest(value.constant) for value in step.given if value.constant is not None]
    is_comparison = step.kind in traits.PREDICATES and len(bounds) == 1
    return step.kind in ("Cast", "Sign") or (is_comparison and bounds[0] <= regrouping.MAX_PIXEL_OFFSET)


class _Fraction(NamedTuple):
    """Two tensors of int64."""

    above: Value
    below: Value


@rule("Cast", "Ceil", "Floor", exact=True, required=True)
def round_sizes_in_integers(node: Node) -> Outcome:
    """Floor, Ceil or a Cast of a quotient of sizes in float64 = a division of integers"""
    x = node.input(0)
    if x.dtype != np.float64 or node.output.dtype.kind not in ("iu" if node.kind == "Cast" else "f"):
        return NO_MATCH
    if (found := _fraction(x)) is None:
        return NO_MATCH
    above, below = found
    if scalar_of(below) == 1:
        return cast(above, node.output.dtype)
    if node.kind == "Floor":
        above = op("Sub", above, op("Mod", above, below))
    elif node.kind == "Ceil":
        above = op("Add", above, op("Mod", op("Neg", above), below))
    return cast(op("Div", above, below), node.output.dtype)


def _fraction(x: Value) -> _Fraction | None:
    """Sizes times a short constant, which float64 holds exactly; or a quotient, whose rounding passes no integer."""
    node = x.made_by("Mul", "Div")
    if node is None:
        return _operand(x)
    a, b = map(_operand, node.given)
    if a is None or b is None or (node.kind == "Mul" and all(v.constant is None for v in node.given)):
        return None
    b = b if node.kind == "Mul" else _Fraction(b.below, b.above)
    return _Fraction(_times(a.above, b.above), _times(a.below, b.below))


def _operand(x: Value) -> _Fraction | None:
    one = constant(1, np.int64)
    if x.facts.shape == () and (number := scalar_of(x)) is not None and math.isfinite(number):
        top, bottom = number.as_integer_ratio()
        return (
            _Fraction(constant(top, np.int64), constant(bottom, np.int64))
            if max(abs(top), bottom) < _SHORT
            else None
        )
    if x.constant is not None:
        is_whole = (x.array == np.rint(x.array)).all() and (np.abs(x.array) < _SHORT).all()
        return _Fraction(constant(x.array, np.int64), one) if is_whole else None
    if (widening := x.made_by("Cast")) and (source := widening.input(0)).dtype.kind in "iu":
        is_short = Ranges(most_elements=2**31).of(source).magnitude <= 2**32
        return _Fraction(cast(source, np.int64), one) if is_short else None
    return None


def _times(a: Value, b: Value) -> Value:
    for x, other in ((a, b), (b, a)):
        if other.facts.shape == () and scalar_of(other) == 1:
            return x
    return computed("Mul", a, b)
