"""Quantizers become integers and a scale: weights at once, and activations by way of thresholds."""

from dataclasses import replace

import numpy as np

from graphport.graph import Array, Node, NotKnown, Value
from graphport.graph.traversal import upstream
from graphport.ops import constant, op, rebuild, reshape, traits
from graphport.ops.evaluation import evaluated
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.datatypes import DATATYPE, datatype_for
from graphport.ops.qonnx.layouts import usual_channel_axis
from graphport.ops.qonnx.ranges import range_of, reachable_levels
from graphport.ops.qonnx.staircase import Staircase, contents
from graphport.ops.qonnx.thresholds import Thresholds
from graphport.rewrite import NO_MATCH, Decline, Editor, Outcome, graph_pass, rule
from graphport.targets.qonnx.absorbing import MAX_TABLE, absorbed
from graphport.targets.qonnx.boundaries import first_reaching
from graphport.targets.qonnx.layers import LAYERS, factor_on_result, product, with_bias
from graphport.targets.qonnx.linear import Linear, compact, scaled, shifted, varying_axes
from graphport.targets.qonnx.moves import rearranged

#: A quantizer of more levels than 12 bits have is no longer a job for thresholds.
MAX_STEPS = 2**12 - 1


def _usable(node: Node) -> Staircase | Decline:
    """A quantizer whose parameters are constants that streamlining can work with."""
    try:
        stairs = Staircase.of(node)
        scales = [contents(stairs.scale), contents(stairs.out_scale)]
        zeros = [contents(stairs.zero), contents(stairs.out_zero)]
    except NotKnown:
        names = zip(("scale", "zero point"), node.given[1:], strict=False)
        varying = next((name for name, value in names if value.constant is None), "bit width")
        return Decline(f"its {varying} is not one constant")
    if not all(scale.all() for scale in scales):
        return Decline("its scale is zero")
    if not all(np.isfinite(array).all() for array in (*scales, *zeros, stairs.divisor) if array is not None):
        return Decline("its parameters are not finite")
    if any(value.facts.dtype != np.float32 for value in (stairs.x, stairs.scale, stairs.out_scale)):
        return Decline("it does not work in float32")
    if stairs.x.facts.shape is None or stairs.x.shape != node.output.facts.shape:
        return Decline("the shape of its input is not known, or is smaller than that of its parameters")
    return stairs


@rule(*kinds.STAIRCASES, exact=True, checks_cost=False)
def convert_quantizer_to_thresholds(node: Node) -> Outcome:
    """Quant(x, s, z) = (MultiThreshold(x) + lowest level - z) * s, and so for BipolarQuant and Trunc"""
    stairs = _usable(node)
    if isinstance(stairs, Decline):
        return stairs
    if stairs.x.constant is not None:
        return NO_MATCH
    x = stairs.x if stairs.x.rank > 1 else reshape(stairs.x, (1, *(stairs.x.shape or (1,))))
    scale, zero, out_zero = (
        compact(contents(v), x.rank) for v in (stairs.scale, stairs.zero, stairs.out_zero)
    )
    steps = _steps(stairs, x, is_rectified=bool(x.made_by("Relu") and (scale > 0).all() and not zero.any()))
    if isinstance(steps, Decline):
        return steps
    if max(scale.size, zero.size) * steps.table.size > MAX_TABLE:
        return Decline(f"it would need more thresholds than the limit of {MAX_TABLE:,}")

    axes = varying_axes(scale) or varying_axes(zero)
    division = Linear("Div", x, scale)
    quotient = division.on(x, scale)
    steps = replace(steps, x=shifted(quotient, zero), axis=axes[0] if len(axes) == 1 else steps.axis)
    for linear in (Linear("Add", quotient, zero), division):
        if isinstance(taken := absorbed(steps, linear), Decline):
            break
        steps = taken
    if out_zero.size == 1 and out_zero.item().is_integer():
        steps, out_zero = replace(steps, bias=steps.bias - out_zero.item()), np.zeros(())
    return reshape(scaled(shifted(steps.build(), -out_zero), contents(stairs.out_scale)), node.output.shape)


def _steps(stairs: Staircase, x: Value, *, is_rectified: bool) -> Thresholds | Decline:
    """The thresholds on `x / scale + zero`."""
    if stairs.divisor is not None and np.unique(stairs.divisor).size > 1:
        return Decline("it drops more bits in some channels than in others")
    levels = reachable_levels(stairs)
    if not levels.bounded:
        return Decline("it does not clip, and nothing bounds its input")
    low = max(levels.low, 0) if is_rectified else levels.low
    low, stride = (-1, 2) if stairs.levels.bipolar else (low, 1)
    count = (levels.high - low) // stride
    if count > MAX_STEPS:
        return Decline(
            f"it would need {count:,.0f} thresholds for each channel, and the limit is {MAX_STEPS:,}"
        )
    uniform = stairs if stairs.divisor is None else replace(stairs, divisor=stairs.divisor.flat[0])
    table = first_reaching(uniform.round, low + stride * np.arange(1, max(count, 1) + 1)[None])
    return Thresholds(x, table, usual_channel_axis(x), stride, low)


@rule("Sign", exact=True, checks_cost=False)
def convert_sign_to_thresholds(node: Node) -> Outcome:
    """Sign(x) = MultiThreshold(x) - 1, with one threshold at 0 and one just above"""
    x = node.input(0)
    if x.dtype != np.float32 or x.rank < 2 or x.constant is not None:
        return NO_MATCH
    return Thresholds(x, first_reaching(np.sign, np.array([[0, 1]])), usual_channel_axis(x), bias=-1).build()


@rule(*LAYERS, "Gather", exact=False, checks_cost=False)
def convert_weights_to_integers(node: Node) -> Outcome:
    """Conv(x, Quant(w, s)) = Conv(x, the levels of w) * s, and so for MatMul and for Gather from a table"""
    for index in (0,) if node.kind == "Gather" else (1, 0):
        quantizer = node.input(index).made_by(*kinds.STAIRCASES)
        if not quantizer or quantizer.input(0).constant is None:
            continue
        if isinstance(stairs := _usable(quantizer), Decline):
            return NO_MATCH
        scale = compact(contents(stairs.out_scale), stairs.x.rank)
        if node.kind == "Gather":
            moved = scale.reshape(()) if scale.size == 1 else None
        else:
            moved = factor_on_result(node, index, scale)
        before = _factor_on_input(node, scale) if moved is None and index == 1 else None
        if moved is None and before is None:
            return Decline("the scale of its weights differs within a sum, and not just by input channel")
        weights = _levels(stairs)
        if not range_of(weights).integer:
            return Decline("its weights are not whole numbers once the zero point is taken off")
        if before is not None:
            return rebuild(node, scaled(node.input(0), before), weights, *node.inputs[2:])
        assert moved is not None
        return with_bias(node, scaled(product(node, index, weights), moved))
    return NO_MATCH


def _factor_on_input(layer: Node, scale: Array) -> Array | None:
    summed = {"Conv": 1, "ConvTranspose": 0}.get(layer.kind, max(0, scale.ndim - 2))
    if varying_axes(scale) != [summed] or layer.attr("group", 1) != 1:
        return None
    return scale.reshape(-1, *[1] * (0 if layer.kind == "MatMul" else scale.ndim - 2))


def _levels(stairs: Staircase) -> Value:
    levels, zero = stairs.levels_of(stairs.x.array), contents(stairs.out_zero)
    weights = constant(levels - zero if zero.any() else levels, np.float32, stairs.x.name)
    if not zero.any() and (datatype := datatype_for(stairs.levels)):
        weights.notes = {DATATYPE: datatype}
    return weights


@graph_pass(exact=True, checks_cost=False)
def fold_quantized_constants(editor: Editor) -> None:
    """A quantizer on a constant that is not a layer's weights, such as a bias = its result"""
    fixed: set[Node] = set()
    for node in editor.nodes():
        is_fixed = all(value.constant is not None or value.node in fixed for value in node.given)
        if is_fixed and not node.subgraphs:
            fixed.add(node)
    layers = (node for node in editor.nodes() if node.kind in (*LAYERS, "Gemm"))
    operands = [value for layer in layers for value in layer.given[:2]]
    weights = set(upstream(operands, fixed.__contains__))
    for node in editor.nodes():
        if node.kind in kinds.STAIRCASES and node not in weights and node.input(0).constant is not None:
            stairs = _usable(node)
            if isinstance(stairs, Staircase):
                editor.replace({node.output: constant(_levels(stairs).array * contents(stairs.out_scale))})


@rule("Transpose", *traits.RESHAPES, exact=True, checks_cost=False)
def rearrange_quantized_constant(node: Node) -> Outcome:
    """Transpose(Quant(w, s)) = Quant(Transpose(w), Transpose(s)) for a constant w, and so for reshapes"""
    quantizer = node.input(0).made_by(*kinds.QUANTIZERS)
    if not quantizer or any(value.constant is None for value in quantizer.given):
        return NO_MATCH
    weights, *parameters = quantizer.given
    moved = evaluated(op(node.kind, weights, *node.inputs[1:], **node.attributes))
    if moved is None or weights.shape != quantizer.output.shape:
        return NO_MATCH
    others = [constant(rearranged(node, v.array)[0], name=v.name) if v.rank else v for v in parameters]
    return rebuild(quantizer, constant(moved, name=weights.name), *others)
