"""Factors behind a layer that fold into its weights: signs, and any factor if the weights are not quantized."""

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.ops import constant, op, rebuild, replayed, traits
from graphport.ops.parameters import permutation
from graphport.ops.qonnx.datatypes import DATATYPE, datatype_for, promised
from graphport.ops.qonnx.ranges import range_of
from graphport.rewrite import NO_MATCH, Decline, Outcome, rule
from graphport.targets.qonnx.layers import LAYERS
from graphport.targets.qonnx.linear import FACTORS, Linear, maker, signs, varying_axes
from graphport.targets.qonnx.moves import rearranged

#: A sign finds its layer across this many reshapes and Transposes.
MAX_RESHAPES = 4


@rule(*FACTORS, exact=True, checks_cost=False)
def absorb_sign_into_weights(node: Node) -> Outcome:
    """Conv(x, w) * a = Conv(x, w * sign(a)) * abs(a), also across reshapes, if the weights need no more bits"""
    factor = Linear.of(node)
    if not factor or (factor.constant >= 0).all():
        return NO_MATCH
    source, sign = factor.x, signs(factor.constant)
    between: list[Node] = []
    while len(between) < MAX_RESHAPES and (step := maker(source, "Transpose", *traits.RESHAPES)):
        between.insert(0, step)
        source, sign = step.input(0), rearranged(_undoing(step), sign)[0]
    layer = maker(source, *LAYERS)
    negated = _reweighted(layer, sign) if layer else None
    if layer is None or negated is None or negated.node is None:
        return NO_MATCH
    weights = layer.input(1)
    room, needed = promised(weights) or range_of(weights), range_of(negated.node.input(1))
    if room.integer and needed.bits > room.bits:
        return Decline(
            f"the weights of {layer.label} would need {needed.bits} bits to take the sign, not {room.bits}"
        )
    datatype = datatype_for(room if room.holds(needed) else needed)
    negated.node.input(1).notes = {**weights.notes, DATATYPE: datatype} if datatype else {}
    return factor.on(replayed(between, negated), np.abs(factor.constant))


def _undoing(step: Node) -> Node:
    """The rearrangement that takes this one's result back to its input."""
    if step.kind == "Transpose":
        undone = op("Transpose", step.output, perm=permutation(step).inverse)
    else:
        target = [size if isinstance(size, int) else -1 for size in step.input(0).shape]
        undone = op("Reshape", step.output, target)
    assert undone.node is not None
    return undone.node


@rule(*FACTORS, exact=False, checks_cost=False)
def absorb_factor_into_float_weights(node: Node) -> Outcome:
    """Conv(x, w) * a = Conv(x, w * a), for weights that are not quantized"""
    factor = Linear.of(node)
    layer = factor and maker(factor.x, *LAYERS)
    if not factor or not layer or range_of(layer.input(1)).integer:
        return NO_MATCH
    is_plain = layer.input(1).notes.get(DATATYPE, "FLOAT32") == "FLOAT32"
    return (is_plain and _reweighted(layer, factor.amount)) or NO_MATCH


def _reweighted(layer: Node, factor: Array) -> Value | None:
    """The layer's result times `factor`, by other weights."""
    weights, bias, moved = layer.input(1), layer.optional(2), _factor_on_weights(layer, factor)
    if weights.constant is None or moved is None:
        return None
    with np.errstate(over="ignore"):
        changed = constant((weights.array * moved).astype(np.float32, copy=False), name=weights.name)
    if not range_of(changed).bounded:
        return None
    new_bias = bias and constant(bias.array * factor.ravel(), np.float32)
    return rebuild(layer, layer.input(0), changed, new_bias)[0]


def _factor_on_weights(node: Node, factor: Array) -> Array | None:
    """The factor on input 1 that does what this one does on the result, if there is one."""
    weights, axes = node.input(1), varying_axes(factor)
    if not axes:
        return factor.reshape(())
    if node.kind == "MatMul":
        return factor.reshape(-1) if axes == [factor.ndim - 1] and weights.rank > 1 else None
    if axes != [1]:
        return None
    kernel = [1] * (weights.rank - 2)
    if node.kind == "Conv":
        return factor.reshape(-1, 1, *kernel)
    groups = node.attr("group")
    return factor.reshape(groups, -1, *kernel).repeat(weights.size(0) // groups, axis=0)
