"""Scales and offsets go into the weights before them or, failing that, into those after them."""

import numpy as np

from graphport.graph import Node, Value
from graphport.ops import replayed
from graphport.ops.ranges import lines
from graphport.passes.affine.maps import AffineMap, affine_of, movable_affine
from graphport.passes.affine.passage import passable_run, passed
from graphport.passes.affine.weights import INTO_INPUT, INTO_RESULT
from graphport.rewrite import NO_MATCH, Context, Outcome, rule


@rule(*lines.KINDS, exact=False)
def fold_affine_backward(node: Node) -> Outcome:
    """Conv(x, W, b) * s + t = Conv(x, W s, b s + t); likewise ConvTranspose, Gemm, MatMul, normalizations and
    embeddings, also across reshapes, pools and Relu"""
    operand = next((value for value in node.given if value.constant is None), None)
    if operand is None or not passable_run(operand)[0].made_by(*INTO_RESULT):  # before any constant is read
        return NO_MATCH
    affine = affine_of(node.output)
    return (affine and into_weights_before(affine)) or NO_MATCH


def into_weights_before(affine: AffineMap) -> Value | None:
    """The result of a map, from an operator upstream that takes it in."""
    source, run = passable_run(affine.x)
    maker = source.made_by(*INTO_RESULT)
    moved = maker and passed(affine, run, forward=False)
    result = INTO_RESULT[maker.kind](maker, moved) if maker and moved else None
    return result and replayed(run, result)


@rule(*INTO_INPUT, exact=False, ties=True)
def fold_affine_forward(node: Node, context: Context) -> Outcome:
    """Conv(x * s + t, W, b) = Conv(x, W s, b + W t), where padding allows; likewise ConvTranspose, Gemm and
    MatMul, also across reshapes, pools and Relu"""
    source, run = passable_run(node.input(0))
    before = movable_affine(source, context.device)
    affine = passed(before, run, forward=True)
    if before is None or affine is None:
        return NO_MATCH
    return INTO_INPUT[node.kind](node, affine.on(replayed(run, before.x))) or NO_MATCH


@rule("Conv", "ConvTranspose", exact=False)
def fold_scale_past_offset(node: Node, context: Context) -> Outcome:
    """Conv(x * s + t, W) = Conv(x + t / s, W s), where padding keeps the offset out"""
    second = movable_affine(node.input(0), context.device)
    first = second and affine_of(second.x)
    if second is None or first is None:
        return NO_MATCH
    both = second.after(first)
    if not both.scale.all():
        return NO_MATCH
    shifted = AffineMap(both.x, np.ones(()), both.shift / both.scale).build()
    return INTO_INPUT[node.kind](node, AffineMap(shifted, both.scale, np.zeros(()))) or NO_MATCH
