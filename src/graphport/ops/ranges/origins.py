"""How much rounding a tensor carries, and how large the constants are that went into it.

Every runtime sums a trained layer's products in an order of its own, so no model can rely on the last bits of
what comes out of one. Anything else is the same to the bit everywhere, and models do rely on it: on a mask that
cancels to zero, on a pixel that is an integer again, on a Sigmoid that is exactly 1.
"""

from enum import IntEnum
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.graph.traversal import upstream
from graphport.ops import traits
from graphport.ops.ranges.bounds import SELECTORS

#: Weights that are all multiples of this, as those of a box filter or a stencil are, may sum exactly.
PLAIN_WEIGHT_STEP = 2.0**-8
_SAMPLE = 256
#: So many operators may stand between stored weights and their layer.
_MAX_PREPARATION = 3

LAYERS = traits.kinds("Conv ConvTranspose DeformConv Einsum Gemm MatMul")
_NOISY = traits.kinds("""
    Attention GRU GroupNormalization InstanceNormalization LRN LSTM LayerNormalization LogSoftmax LpNormalization
    RMSNormalization RNN""")
_SUMS = traits.kinds("Add Sub Sum")
_RECTIFIERS = traits.kinds("Relu Exp Gelu HardSwish Mish Pad Softplus Swish ThresholdedRelu")
_SATURATING = traits.kinds("Celu Clip Elu Erf HardSigmoid Max Min Selu Sigmoid Softmax Softsign Tanh")
STEPS = traits.kinds("Ceil Floor Hardmax Round Sign")


class Noise(IntEnum):
    #: Every bit follows from the inputs.
    NONE = 0
    #: It comes of a trained layer, but many elements may hold one exact number, such as a bound of a Clip.
    SATURATED = 1
    #: Every element but the zeros carries a trained layer's rounding.
    RECTIFIED = 2
    FULL = 3


class RoundingHistory(NamedTuple):
    noise: Noise = Noise.NONE
    #: The largest finite magnitude that constants give it, where every input counts as 1.
    peak: float = 1.0


_known: WeakKeyDictionary[Value, RoundingHistory] = WeakKeyDictionary()


def origin_of(value: Value) -> RoundingHistory:
    if value.constant is not None:
        return RoundingHistory(peak=largest(value.constant)) if is_real(value) else RoundingHistory()
    if value.node is None:
        return RoundingHistory()
    if value not in _known:
        for node in upstream([value], _is_open) or [value.node]:
            _known.update(dict.fromkeys(node.outputs, _origin(node)))
    return _known[value]


def is_real(value: Value) -> bool:
    return value.facts.dtype is not None and traits.is_float(value.dtype)


def largest(array: Array) -> float:
    """The largest finite magnitude."""
    magnitudes = np.abs(array)
    top = float(magnitudes.max(initial=0))
    return top if np.isfinite(top) else float(magnitudes[np.isfinite(magnitudes)].max(initial=0))


def makes_noise(node: Node) -> bool:
    """Whether its result differs between runtimes, whatever its inputs are."""
    kind = traits.meaning(node)
    return kind in _NOISY or (kind in LAYERS and any(map(_is_trained, node.given[:2])))


def _is_trained(weights: Value) -> bool:
    for _ in range(_MAX_PREPARATION):
        if weights.constant is None and (maker := weights.made_by("Cast", "Mul", *SELECTORS)):
            weights = maker.input(0)
    if weights.constant is None:
        maker = weights.node
        is_quantizer = maker and (maker.kind in traits.QUANTIZERS or maker.domain)
        return bool(maker and is_quantizer and maker.given and maker.given[0].constant is not None)
    if weights.notes:  # the datatype of quantized weights
        return True
    sample = weights.constant.flat[:: weights.constant.size // _SAMPLE | 1].astype(np.float64)
    with np.errstate(invalid="ignore"):
        return bool((sample % PLAIN_WEIGHT_STEP).any())


def _is_open(node: Node) -> bool:
    return node.output not in _known and is_real(node.output) and not makes_noise(node)


def _origin(node: Node) -> RoundingHistory:
    if not is_real(node.output):
        return RoundingHistory()
    found = RoundingHistory(Noise.FULL) if makes_noise(node) else _from_operands(node)
    if activation := node.attributes.get("activation"):
        return RoundingHistory(min(found.noise, Noise.RECTIFIED if activation == "RELU" else Noise.SATURATED))
    return found


def _from_operands(node: Node) -> RoundingHistory:
    kind = traits.meaning(node)
    # The body of a loop has the last word on its results, and a table's entries are not read for their peak.
    values = [value for graph in node.subgraphs for value in graph.outputs] or node.given
    is_table = kind in SELECTORS or kind in LAYERS or node.op_type == "MultiThreshold"
    origins = [origin_of(v) for v in values if is_real(v) and not (is_table and v.constant is not None)]
    if not origins or kind in STEPS:
        return RoundingHistory()
    noises, peaks = [origin.noise for origin in origins], [origin.peak for origin in origins]
    most = max(noises)
    if kind in _SUMS or kind == "BatchNormalization":
        # An offset moves the zeros of a rectified tensor to another exact number.
        noise = most if most == Noise.FULL or min(noises) == most else min(most, Noise.SATURATED)
        return RoundingHistory(noise, sum(peaks))
    if kind == "Mul":
        is_scale = any(value.constant is not None for value in values) or min(noises) == Noise.FULL
        return RoundingHistory(
            most if is_scale else min(most, Noise.RECTIFIED), min(peaks[0] * peaks[-1], 1e300)
        )
    if kind == "Div":
        return RoundingHistory(noises[0] or min(most, Noise.SATURATED), peaks[0] / (peaks[-1] or 1))
    if kind in _RECTIFIERS:
        return RoundingHistory(min(noises[0], Noise.RECTIFIED), max(peaks))
    if kind in _SATURATING:
        return RoundingHistory(min(most, Noise.SATURATED), max(peaks) if kind in ("Max", "Min") else 1)
    if kind in ("Concat", "Where") or node.subgraphs:
        return RoundingHistory(min(noises) or min(most, Noise.SATURATED), max(peaks))
    return RoundingHistory(most, max(peaks))
