"""Operators that give back their input."""

import math

from graphport.graph import Node
from graphport.ops import op, traits
from graphport.ops.matching import all_equal, fits_within
from graphport.ops.parameters import cuts, reduced_axes, window
from graphport.rewrite import NO_MATCH, Outcome, rule

NEUTRAL: dict[str, float] = {
    **dict.fromkeys(("Mul", "Div", "Pow", "And"), 1),
    **dict.fromkeys(("Add", "Sub", "Or", "Xor"), 0),
    "Max": -math.inf,
    "Min": math.inf,
}


@rule("Identity", "Dropout", exact=True)
def drop_identity(node: Node) -> Outcome:
    """Identity(x) = x, and Dropout(x) = x at inference"""
    return NO_MATCH if traits.has_effects(node) else node.input(0)


@rule("Mul", "Div", "Pow", "Sub", "Add", "And", "Or", "Xor", "Max", "Min", exact=True)
def drop_neutral_operand(node: Node) -> Outcome:
    """x * 1 = x / 1 = x ** 1 = x - 0 = x, and likewise for And, Or, Xor, Max and Min"""
    if node.kind in ("Add", "Sub") and node.output.dtype.kind not in "iu":
        return NO_MATCH
    return _without_neutral(node)


@rule("Add", "Sub", exact=False)
def drop_added_zero(node: Node) -> Outcome:
    """x + 0 = x, but for the sign of a zero"""
    return _without_neutral(node)


def _without_neutral(node: Node) -> Outcome:
    if len(node.inputs) != 2:
        return NO_MATCH
    a, b = node.given
    for x, other in ((a, b), (b, a)) if node.kind not in ("Div", "Pow", "Sub") else ((a, b),):
        fill = other.made_by("ConstantOfShape")
        contents = fill.attr("value") if fill else other.constant
        if contents is not None and all_equal(contents, NEUTRAL[node.kind]) and fits_within(other, x):
            return x
    return NO_MATCH


@rule("Where", exact=True)
def drop_decided_where(node: Node) -> Outcome:
    """Where(true, a, b) = a, and Where(false, a, b) = b"""
    condition, a, b = node.given
    for decided, chosen in ((True, a), (False, b)):
        if all_equal(condition.array, decided) and chosen.shape == node.output.shape:
            return chosen
    return NO_MATCH


@rule("Concat", "Split", "Sum", "Mean", "Max", "Min", exact=True)
def drop_lone_operand(node: Node) -> Outcome:
    """A Concat, Sum, Mean, Max or Min of one tensor, or a Split into one, = that tensor"""
    return node.input(0) if len(node.outputs if node.kind == "Split" else node.inputs) == 1 else NO_MATCH


@rule("Expand", "Tile", "Slice", "Pad", exact=True)
def drop_shape_keeper(node: Node) -> Outcome:
    """An Expand, Tile, forward Slice or Pad that keeps the shape = its input"""
    x = node.input(0)
    if x.shape != node.output.shape:
        return NO_MATCH
    if node.kind == "Slice" and any(cut.step < 0 and x.shape[axis] != 1 for axis, cut in cuts(node).items()):
        return NO_MATCH
    return NO_MATCH if node.kind == "Pad" and any(node.input(1).ints) else x


@rule("Resize", exact=False)
def drop_unit_resize(node: Node) -> Outcome:
    """A Resize by the factor 1 = its input"""
    x, scales = node.input(0), node.optional(2)
    if node.attr("coordinate_transformation_mode").startswith("tf_") or x.shape != node.output.shape:
        return NO_MATCH
    unscaled = all_equal(scales.array, 1) if scales else node.attr("keep_aspect_ratio_policy") == "stretch"
    return x if unscaled else NO_MATCH


@rule("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", exact=True)
def drop_pool_of_one(node: Node) -> Outcome:
    """A pool whose windows are single elements, one for each = its input"""
    x = node.input(0)
    if x.shape != node.output.shape:
        return NO_MATCH
    if node.kind.startswith("Global"):
        return x
    slide = window(node)
    return x if set(slide.kernel + slide.strides) == {1} and not any(slide.pads) else NO_MATCH


@rule("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", exact=True, ties=True)
def drop_reduction_of_one(node: Node) -> Outcome:
    """A sum, mean, extreme or product over axes of size 1 = its input, squeezed"""
    x, axes = node.input(0), reduced_axes(node)
    if any(x.shape[axis] != 1 for axis in axes):
        return NO_MATCH
    return x if node.attr("keepdims") or not axes else op("Squeeze", x, axes)
