"""Operators whose computed parameter a constant can replace at every size."""

import numpy as np

from graphport.graph import Node, sizes
from graphport.ops import op, rebuild
from graphport.ops.build import reshape_target
from graphport.ops.parameters import cuts
from graphport.rewrite import NO_MATCH, Outcome, rule


@rule("Reshape", exact=True, ties=True)
def constant_reshape_target(node: Node) -> Outcome:
    """Reshape(x, computed sizes) = Reshape(x, constant), with 0 for a copied size and -1 for the one left"""
    x, computed, shape = node.input(0), node.input(1), node.output.shape
    if computed.constant is not None or 0 in (x.facts.shape or ()):  # nothing is left for a -1 to take
        return NO_MATCH
    asked = computed.elements if computed.facts.sizes is not None else ()
    # A source with a -1 fails on an empty tensor already, so the result may too.
    target = reshape_target(
        x.facts.shape, shape, nonempty=-1 in asked and _takes_the_rest(node, asked.index(-1))
    )
    return NO_MATCH if target is None else rebuild(node, x, target, allowzero=None)


def _takes_the_rest(reshape: Node, axis: int) -> bool:
    """Whether the size that the source left to -1 is one that a 0 would not copy."""
    source, size = reshape.input(0).facts.shape or (), reshape.output.shape[axis]
    return isinstance(size, int) or source[axis : axis + 1] != (size,)


@rule("Expand", exact=True, ties=True)
def constant_expand_target(node: Node) -> Outcome:
    """Expand(x, computed sizes) = Expand(x, constant), where x has the unknown sizes already"""
    x, shape = node.input(0), node.output.shape
    if node.input(1).constant is not None:
        return NO_MATCH
    source = (1,) * (len(shape) - x.rank) + x.shape
    target = [1 if have == size else size for have, size in zip(source, shape, strict=True)]
    numbers = [size for size in target if isinstance(size, int)]
    return rebuild(node, x, numbers) if len(numbers) == len(target) else NO_MATCH


@rule("Resize", exact=True, ties=True)
def constant_resize_scales(node: Node) -> Outcome:
    """Resize(x, computed sizes) = Resize(x, constant scales), where each size is a whole multiple"""
    x, wanted = node.input(0), node.optional(3)
    if wanted is None or wanted.constant is not None or node.attr("axes") or node.optional(1):
        return NO_MATCH
    ratios = [sizes.exact_quotient(new, old) for new, old in zip(node.output.shape, x.shape, strict=True)]
    if not all(isinstance(ratio, int) and ratio > 0 for ratio in ratios):
        return NO_MATCH
    return rebuild(node, x, None, np.array(ratios, np.float32))


@rule("Slice", exact=True, ties=True)
def constant_slice_end(node: Node) -> Outcome:
    """A Slice up to the computed length of its axis = a Slice to the end"""
    x, ends = node.input(0), node.input(2)
    if ends.constant is not None:
        return NO_MATCH
    parts = cuts(node).items()
    numbers = [
        np.iinfo(ends.dtype).max if cut.step > 0 and cut.end == x.shape[axis] else cut.end
        for axis, cut in parts
    ]
    if not all(isinstance(number, int) for number in numbers):
        return NO_MATCH
    return rebuild(node, x, node.input(1), np.array(numbers, ends.dtype), *node.inputs[3:])


@rule("Expand", "Reshape", exact=True)
def fill_once(node: Node) -> Outcome:
    """A filled tensor that is expanded to, or reshaped to, computed sizes = one fill of those sizes"""
    fill, target = node.input(0).made_by("ConstantOfShape"), node.input(1)
    if fill is None or target.elements != node.output.shape:
        return NO_MATCH
    return op("ConstantOfShape", target, value=fill.attr("value"))
