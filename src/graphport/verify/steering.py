"""Find the inputs whose values decide how large later tensors are, such as the speed of a speech model.

A careless value in one of them can make a run take hours, although the model has no loop.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from graphport.verify.outline import SHAPE_OPERATORS, ModelFile, NodeOutline, varying

#: Operators that make as many elements as they are told, in either vocabulary, with the operands that tell them.
SIZE_OPERANDS = {
    **dict.fromkeys(["ConstantOfShape", "FILL"], slice(0, 1)),
    **dict.fromkeys(["Range", "RANGE"], slice(0, None)),
    **dict.fromkeys("Expand OneHot Pad Tile BROADCAST_TO ONE_HOT PAD PADV2 TILE".split(), slice(1, 2)),
    **dict.fromkeys("Resize Upsample RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR".split(), slice(1, None)),
}


@dataclass(frozen=True)
class Steering:
    """Where the values of a model's inputs turn into sizes."""

    inputs: frozenset[str] = frozenset()
    tensors: frozenset[str] = frozenset()  # those that have such a size, and all that are made of them


def steering_in(file: ModelFile) -> Steering:
    """Only the main graph is looked at."""
    steps = file.steps()
    live = varying(steps, [name for name, port in file.inputs.items() if not port.optional])
    sizes, tensors = set[str](), set[str]()
    for step in steps:
        told = live.intersection(step.inputs[SIZE_OPERANDS.get(step.operator, slice(0))])
        sizes |= told
        if told or not tensors.isdisjoint(step.inputs):
            tensors.update(step.outputs)
    return Steering(frozenset(_sources(steps, sizes) & file.inputs.keys()), frozenset(tensors))


def _sources(steps: Sequence[NodeOutline], tensors: set[str]) -> set[str]:
    """The tensors on whose values these depend."""
    found = set(tensors)
    for step in reversed(steps):
        if step.operator not in SHAPE_OPERATORS and not found.isdisjoint(step.outputs):
            found.update(step.inputs)
    return found
