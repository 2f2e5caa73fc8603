"""Removes channel shuffles, such as ShuffleNet's, by reordering the weights of the layers that read them.

With the channels last, a shuffle moves one number at a time. But a convolution does not mind in which order
its input channels come. So each channel is followed from the tensor that computed it, through every Concat,
shuffle and Split, and each convolution gets its channels as a few whole runs, with its weights in that order.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from graphport.graph import Array, Node, Value, sizes
from graphport.ops import constant, kernels, op, rebuild
from graphport.ops.parameters import axis_of, cuts, permutation
from graphport.passes.tflite.phases import FORMS
from graphport.rewrite import Editor, graph_pass

#: A convolution that would need more runs than this is better served by the shuffle.
MAX_RUNS = 10


class _Shuffle(NamedTuple):
    image: Value
    #: The channel of `image` that comes to stand at each place.
    order: Array
    #: The node that reads `image`.
    start: Node


def _shuffle(node: Node) -> _Shuffle | None:
    """What a Reshape ends, if it and the Transpose and Reshape before it only reorder an image's channels."""
    swap = node.input(0).made_by("Transpose") if node.kind == "Reshape" else None
    start = swap and swap.input(0).made_by("Reshape")
    if not swap or not start or not _is_image(x := start.input(0)) or x.shape != node.output.facts.shape:
        return None
    shape, order = start.output.facts.shape or (), permutation(swap)
    moved = [axis for place, axis in enumerate(order) if axis != place] or [0]
    first, end = min(moved), max(moved) + 1
    if (sizes.product(shape[:first]), sizes.product(shape[first:end])) != x.shape[:2]:
        return None
    grid = np.arange(x.size(1)).reshape([start.output.size(axis) for axis in range(first, end)])
    return _Shuffle(x, grid.transpose([axis - first for axis in order[first:end]]).ravel(), start)


def _is_image(x: Value) -> bool:
    return len(x.facts.shape or ()) == 4 and isinstance(x.shape[1], int)


class _Channels:
    """Where each channel of an image was computed."""

    def __init__(self) -> None:
        #: For each label, an image and one of its channels.
        self.origins: list[tuple[Value, int]] = []
        self.labels: dict[Value, Array] = {}
        self.shuffled: set[Value] = set()

    def of(self, x: Value) -> Array:
        """An image that is not yet known is the origin of its channels."""
        if x not in self.labels:
            self.labels[x] = np.arange(len(self.origins), len(self.origins) + x.size(1))
            self.origins += [(x, channel) for channel in range(x.size(1))]
        return self.labels[x]

    def reorder(self, result: Value, x: Value, order: Array) -> None:
        self.labels[result] = self.of(x)[order]
        self.shuffled.add(result)

    def follow(self, node: Node) -> bool:
        """Label the results of a node that joins or parts channels."""
        data = node.given if node.kind == "Concat" else node.given[:1]
        if node.kind not in ("Concat", "Slice", "Split") or not all(map(_is_image, (*data, *node.outputs))):
            return False
        if any(value.constant is None for value in node.given[len(data) :]):
            return False
        if (list(cuts(node)) if node.kind == "Slice" else [axis_of(node)]) != [1]:
            return False
        shapes = [(1, y.size(1), 1, 1) for y in node.outputs]
        results = kernels.run_kernel(node, shapes, [self.of(x).reshape(1, -1, 1, 1) for x in data]) or []
        self.labels.update((y, labels.ravel()) for y, labels in zip(node.outputs, results, strict=False))
        if not self.shuffled.isdisjoint(data):
            self.shuffled.update(node.outputs)
        return bool(results)

    def in_runs(self, x: Value) -> tuple[Value, Array] | None:
        """The channels of `x` in the order in which they were computed, and which one stands at each place."""
        labels = self.labels[x]
        order, runs = np.argsort(labels, kind="stable"), []
        places = enumerate(self.origins[label] for label in labels[order])
        for (image, _), run in groupby(places, key=lambda pair: (pair[1][0], pair[1][1] - pair[0])):
            channels = [channel for _, (_, channel) in run]
            is_whole = len(channels) == image.size(1)
            runs.append(image if is_whole else op("Slice", image, channels[:1], [channels[-1] + 1], [1]))
        if len(runs) > MAX_RUNS:
            return None
        return op("Concat", *runs, axis=1), order


@graph_pass(exact=False, phase=FORMS)
def dissolve_channel_shuffles(editor: Editor) -> None:
    """Conv(shuffle(x), w) = Conv(x, w in the order of x), if that leaves no shuffle"""
    shuffles = {node: shuffle for node in editor.nodes() if (shuffle := _shuffle(node))}
    starts = {shuffle.start for shuffle in shuffles.values()}
    channels, replacements = _Channels(), {}
    for node in editor.nodes() if shuffles else ():
        if node in shuffles:
            channels.reorder(node.output, shuffles[node].image, shuffles[node].order)
        if node in starts or channels.follow(node) or channels.shuffled.isdisjoint(node.operands()):
            continue
        if node.kind != "Conv" or any(value.constant is None for value in node.given[1:]):
            return
        if (found := channels.in_runs(node.input(0))) is None:
            return
        (x, order), weights = found, node.input(1).array
        if node.attr("group") == 1:
            replacements[node.output] = rebuild(node, x, constant(weights[:, order]), node.optional(2))[0]
        elif node.attr("group") == len(weights) == len(order):  # depthwise: the shuffle passes through
            y = rebuild(node, x, *(value.array[order] for value in node.given[1:]))[0]
            channels.reorder(node.output, y, np.argsort(order))
        else:
            return
    if channels.shuffled.isdisjoint(editor.model.graph.outputs):
        for old in reversed(replacements):  # a later layer may read an earlier one's old result
            editor.replace({old: replacements[old]})
