"""Look into a run whose outputs differ: layer by layer if the models are quantized, then against the effect that
rounding has on the reference itself."""

from dataclasses import dataclass, replace

import numpy as np

from graphport.verify import layers
from graphport.verify.answers import granted_to
from graphport.verify.candidate import Candidate
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.sensitivity import Sensitivity
from graphport.verify.subject import Tensors
from graphport.verify.tflite_file import TfliteFile
from graphport.verify.tolerance import (
    GROSS,
    MARGIN,
    Fault,
    assumed_spread,
    finite_part,
    first_fault,
    gap,
    is_gross,
    magnitude,
)
from graphport.verify.undefined import is_undefined
from graphport.verify.verdict import FirstDifference

FEWEST_VALUES = 4  # that differ. A single one may fill much of a tensor
FEWEST_AVERAGED = 16  # elements of an output whose mean error says something
DYNAMIC_RANGE_LOSS = (
    0.05  # the mean error that such kernels may add, as a share of an output's largest magnitude
)
SMALL_INTEGER = 4096  # up to here, rounding moves far less than one value in a hundred over an edge


@dataclass(frozen=True)
class Finding:
    """What came of a closer look. Without a fault, rounding explains the difference."""

    run: Run
    fault: Fault | None = None
    difference: FirstDifference | None = None  # if that showed on the way
    inconclusive: bool = False  # the outputs differ, but nothing follows from that


class Doubts:
    """Looks into the runs of one result, and keeps count of what it allowed for."""

    def __init__(self, reference: Reference, sensitivity: Sensitivity, candidate: Candidate) -> None:
        self._reference, self._sensitivity, self._candidate = reference, sensitivity, candidate
        self.layers = self.rounding_differences = 0
        #: Whether dynamic-range operators were run in float; None until there is a doubt.
        self.widened: bool | None = None

    def fault(self, run: Run, got: Tensors) -> Fault | None:
        """What is wrong at first sight."""
        return first_fault(got, run.outputs, self._sensitivity.allowance(run))

    def look_into(self, run: Run, got: Tensors) -> Finding:
        """What is wrong in a run, if rounding does not explain it."""
        reference, candidate = self._reference, self._candidate
        if reference.only_answers:
            return Finding(run, first_fault(got, run.outputs, granted_to(run.outputs, reference)))
        if self._widen_hybrids():
            in_float = reference.show(run.feed, ())
            if fault := self._beyond_dynamic_range(run, got, in_float):
                return Finding(run, fault)
            run = replace(run, outputs=in_float)
            got = counted(run, candidate.show(run.feed, ()))
        if not (fault := self.fault(run, got)):
            return Finding(run)
        aligned = layers.aligned(reference, candidate, run) or layers.Aligned(got)
        if aligned.stray:
            return Finding(run, fault, aligned.stray)
        self.layers, self.rounding_differences = (
            max(self.layers, len(aligned.held)),
            self.rounding_differences + aligned.rounding_differences,
        )
        got, can_be_held = counted(run, aligned.outputs), reference.twin is reference.file
        if not self.fault(run, got):
            return Finding(run)
        if (
            aligned.integer_kernels and not can_be_held
        ):  # differences would spread in the twin, and excuse anything
            gaps = {name: assumed_spread(array) for name, array in run.outputs.items()}
            return Finding(run, first_fault(got, run.outputs, gaps), aligned.difference)
        spread = self._sensitivity.spread(run, got, aligned.held if can_be_held else {})
        if (left := first_fault(got, run.outputs, spread.gaps)) is None:
            if self._is_systematic(run, got, fault.output):
                return Finding(run, fault, aligned.difference)
            return Finding(run, inconclusive=any(is_gross(got[name], a) for name, a in run.outputs.items()))
        if (left.misfit == "shape" and spread.resizes) or is_undefined(reference, run, left.output):
            return Finding(run, inconclusive=True)
        return Finding(run, left, aligned.difference)

    def _is_systematic(self, run: Run, got: Tensors, output: str) -> bool:
        """From integers to small integers, many differences mean that the values lie on the edge, in every run."""
        expected = run.outputs[output]
        if self._reference.file.quantized or self._candidate.file.quantized:
            return False
        if not all(array.dtype.kind in "biu" for array in (*run.feed.values(), expected)):
            return False
        differing = expected[got[output] != expected]
        many = differing.size > GROSS * expected.size and len(np.unique(differing)) >= FEWEST_VALUES
        return many and magnitude(expected) <= SMALL_INTEGER

    def _beyond_dynamic_range(self, run: Run, got: Tensors, in_float: Tensors) -> Fault | None:
        """Running in float hides the kernels themselves. They must not be far worse than the reference's own."""
        for name, exact in () if run.extra else in_float.items():
            arrays = got[name], run.outputs[name]
            if (
                exact.dtype.kind == "f"
                and exact.size >= FEWEST_AVERAGED
                and {a.shape for a in arrays} == {exact.shape}
            ):
                ours, theirs = (gap(array, exact).mean for array in arrays)
                size = self._reference.magnitude(run, name)
                if ours > MARGIN * theirs + DYNAMIC_RANGE_LOSS * size:
                    reason = f"is off by {ours:.3g} on average where its values reach {size:.3g}"
                    return Fault(name, f"{reason}, because of its dynamic-range kernels")
        return None

    def _widen_hybrids(self) -> bool:
        """The error of dynamic-range operators would hide a fault, so both models go on without it."""
        if self.widened is None:
            sides = (self._reference, self._candidate)
            files = [side.file for side in sides if isinstance(side.file, TfliteFile)]
            found = [file.widen_hybrid_weights() for file in files]
            for side in sides if files else ():
                if isinstance(side.file, OnnxFile):
                    found.append(side.file.widen_dynamic_layers(files[0].in_blocks, files[0].roundings))
            self.widened = any(found)
        return self.widened


def counted(run: Run, got: Tensors) -> Tensors:
    """A result's outputs, as far as they count in a run."""
    return got | {name: finite_part(got[name], array) for name, array in run.outputs.items() if run.partial}
