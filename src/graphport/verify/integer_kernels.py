"""How far LiteRT's integer kernels may stray from the arithmetic that they stand for.

They round twice, break ties their own way and look functions up in tables, so any of them may be a step or two
off here and there. That bound alone would let a scale pass that is 1% wrong. But sums and products are exact until
they are rounded, so their codes can differ only where the unrounded value lies on the edge between two. That value is
found by repeating the operator in float.
"""

import collections
import math
from collections.abc import Collection, Mapping

import numpy as np

from graphport.runtimes.process import Rejected
from graphport.verify.candidate import Candidate
from graphport.verify.codes import Pair
from graphport.verify.outline import shown_as, varying
from graphport.verify.reference import Reference
from graphport.verify.subject import Array, Tensors
from graphport.verify.tflite_file import TfliteFile, unrounded

MOST_STEPS = {1: 2, 2: 64}  # by the bytes in a code
MEAN_SHARE = 0.3  # the mean difference that a kernel may cause, as a share of that
FEW = 2  # elements that may be off by the most, however small the tensor

SUMS = frozenset({"ADD", "SUB"})
PRODUCTS = frozenset("BATCH_MATMUL CONV_2D DEPTHWISE_CONV_2D FULLY_CONNECTED MUL TRANSPOSE_CONV".split())
MOVING = frozenset(
    """BATCH_TO_SPACE_ND CONCATENATION DEPTH_TO_SPACE EXPAND_DIMS MAX_POOL_2D MIRROR_PAD PAD PADV2 RESHAPE SLICE
    SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TRANSPOSE""".split()
)
EDGE = 0.02  # of a step: how far from an edge float rounding may leave a value that rounds either way
# The same in units of a product's accumulator: up to one for the first rounding, and a half for the bias.
ACCUMULATOR_EDGE = 2


def has_kernel_type(pair: Pair) -> bool:
    """Whether an integer kernel can have made the tensor."""
    return pair.corrected.dtype.kind in "iu" and pair.corrected.dtype.itemsize in MOST_STEPS


def is_within_bounds(pair: Pair) -> bool:
    """Whether some kernel may be this far off."""
    most, steps = MOST_STEPS[pair.corrected.dtype.itemsize], np.abs(pair.differences).ravel()

    def is_small(errors: Array) -> bool:
        return bool(errors.sum() <= most * max(MEAN_SHARE * errors.size, FEW))

    def by_code() -> Array:
        """One code may fill most of a tensor, as where it saturates, and its elements then change together."""
        _, groups, counts = np.unique(pair.corrected.ravel(), return_inverse=True, return_counts=True)
        return np.bincount(groups, steps) / counts

    return pair.largest <= most and (is_small(steps) or is_small(by_code()))


def first_stray(
    reference: Reference, candidate: Candidate, feed: Tensors, known: Tensors, pairs: Mapping[str, Pair]
) -> str | None:
    """The first of the result's tensors with a difference that is not on an edge, when all `pairs` are corrected.

    `known` holds the reference's codes.
    """
    in_result = isinstance(candidate.file, TfliteFile)
    file = candidate.file if in_result else reference.file
    if not isinstance(file, TfliteFile):
        return None
    in_file = {name: name if in_result else pair.counterpart for name, pair in pairs.items()}
    edges = _edge_widths(file, set(in_file.values()))
    suspects = {name: own for name, own in in_file.items() if own in edges and pairs[name].largest}
    if suspects and not in_result:
        repeated = _repeated(file, known)
        suspects = {name: own for name, own in suspects.items() if own not in repeated}
    if not suspects:
        return None
    probes = list(dict.fromkeys(map(unrounded, suspects.values())))
    fed = {name: pair.corrected for name, pair in pairs.items()}
    try:
        shown = candidate.show(feed, [*fed, *probes], fed) if in_result else reference.show(feed, probes)
    except Rejected:  # some form has no float kernel, which leaves the bounds
        return None
    for name, own in suspects.items():
        pair, codes = pairs[name], pairs[name].corrected
        # At the ends of the range, a clamp may stand before the tensor in one model and behind it in the other.
        differing = (pair.differences != 0) & (codes > codes.min()) & (codes < codes.max())
        places = np.flatnonzero(differing) if in_result else pair.in_counterpart(differing)
        steps = shown[shown_as(unrounded(own))].ravel()[places] / file.coarsest_step(own)
        if (np.abs(steps % 1 - 0.5) > edges[own]).any():
            return name
    return None


def _repeated(file: TfliteFile, known: Tensors) -> set[str]:
    """The tensors whose codes another operator computes too. A counterpart among them may be the wrong one."""
    computed = (name for step in file.steps() if step.operator not in MOVING for name in step.outputs)
    alike = collections.defaultdict(list)
    for name in computed:
        if name in known and known[name].size:
            codes = np.sort(known[name], axis=None, kind="stable").astype(np.float32)
            alike[hash((codes - codes[0]).tobytes())].append(name)
    return {name for names in alike.values() if len(names) > 1 for name in names}


def _edge_widths(file: TfliteFile, held: Collection[str]) -> dict[str, float]:
    """For each 8-bit sum or product whose operands are equal in both models: how near to an edge it may differ."""
    steps, widths = file.steps(), {}
    unsure = varying(steps, file.inputs) - {*file.inputs, *held}
    for step in steps:
        if not unsure.isdisjoint(step.inputs):
            continue
        if step.operator in MOVING:
            unsure.difference_update(step.outputs)
        elif step.operator in SUMS | PRODUCTS and _is_plain_8_bit(file, step.inputs, step.outputs[0]):
            factors = [scale for scale in map(file.coarsest_step, step.inputs) if scale][:2]
            unit = (
                math.prod(factors) / file.coarsest_step(step.outputs[0]) if step.operator in PRODUCTS else 0
            )
            widths[step.outputs[0]] = EDGE + ACCUMULATOR_EDGE * unit
    return widths


def _is_plain_8_bit(file: TfliteFile, operands: Collection[str], result: str) -> bool:
    """The int32 operands are a bias or a shape."""
    coded = [result, *(name for name in operands if file.type_of(name) != "INT32")]
    return all(file.type_of(name) in ("INT8", "UINT8") and file.coarsest_step(name) for name in coded)
