"""Run the result as its users will: in ONNX Runtime with the optimizer on, or in LiteRT with XNNPACK."""

import contextlib
from dataclasses import dataclass, replace

import numpy as np

from graphport.runtimes.process import RunFailure
from graphport.verify.candidate import Candidate, Mismatch
from graphport.verify.doubts import Doubts, Finding, counted
from graphport.verify.onnx_exact import make_weights_unsigned
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.sensitivity import Sensitivity
from graphport.verify.subject import Tensors, Unverifiable
from graphport.verify.tflite_file import TfliteFile
from graphport.verify.tolerance import GROSS, MARGIN, Fault, gap

SETTINGS = {"onnx": "with ONNX Runtime's optimizer on", "tflite": "with XNNPACK"}
MOST_DOUBTS = 2  # the runs that differ most are looked into
LARGE_MODEL_RUNS = 2


@dataclass(frozen=True)
class AtDefaults:
    """What the runs at default settings showed."""

    finding: Finding | None = None  # a fault
    note: str = ""


def at_defaults(
    reference: Reference,
    sensitivity: Sensitivity,
    candidate: Candidate,
    exact: dict[Run, Tensors],
    lossy: bool,
) -> AtDefaults:
    """`exact` holds the result's outputs with exact kernels, which passed. Raises `Mismatch` if it does not run."""
    runs = list(exact)[: None if reference.in_full else LARGE_MODEL_RUNS]
    how = SETTINGS[candidate.subject.format]
    try:
        with (
            candidate.file.as_written()
            if isinstance(candidate.file, TfliteFile)
            else contextlib.nullcontext()
        ):
            got = candidate.answers(runs)
    except Mismatch as error:
        if source_at_defaults(reference, runs) is None:
            return AtDefaults(note=f"{how}, {error}, and the source fails at default settings too")
        raise Mismatch(f"{how}, {error}") from error
    if lossy:
        return AtDefaults()
    doubts = Doubts(reference, sensitivity, candidate)
    faults = {
        run: fault
        for run in runs
        if (fault := doubts.fault(run, counted(run, got[run])))
        and not _is_as_near(run, fault, got[run], exact[run])
    }
    worst = sorted(faults, key=lambda run: faults[run].relative, reverse=True)[:MOST_DOUBTS]
    saturated = _saturated(candidate, {run: faults[run] for run in worst}, got)
    for run in worst:
        finding = saturated.get(run) or doubts.look_into(run, counted(run, got[run]))
        if (fault := finding.fault) is None:
            continue
        source = source_at_defaults(reference, [run])
        if source and _is_as_near(run, fault, got[run], source[0], MARGIN):
            what = f"output {faults[run].output!r} {faults[run].reason}"
            return AtDefaults(note=f"{how}, {what}, but the source is off as far at default settings")
        return AtDefaults(Finding(run, replace(fault, reason=f"{fault.reason} {how}"), finding.difference))
    return AtDefaults()


def _saturated(candidate: Candidate, faults: dict[Run, Fault], got: dict[Run, Tensors]) -> dict[Run, Finding]:
    """The runs that are far better without ONNX Runtime's saturating int8 kernels.

    A look at the layers would not show this, since the optimizer picks other kernels once their tensors are outputs.
    """
    if not faults or not isinstance(file := candidate.file, OnnxFile) or not file.quantized:
        return {}
    found, answers = {}, {}
    with contextlib.suppress(Mismatch, Unverifiable):  # it is the edit that fails
        unsigned = candidate.as_users_run(lambda model: make_weights_unsigned(model, file.types, stored=True))
        answers = unsigned.answers(list(faults))
    for run, better in answers.items():
        fault = faults[run]
        if fault.misfit:
            continue
        expected = run.outputs[fault.output]
        ours, theirs = (gap(outputs[fault.output], expected).mean for outputs in (got[run], better))
        if ours > MARGIN * theirs + GROSS * float(np.abs(expected.astype(np.float64)).mean()):
            found[run] = Finding(run, replace(fault, reason=f"{fault.reason}, because int8 kernels saturate"))
    return found


def _is_as_near(run: Run, fault: Fault, got: Tensors, other: Tensors, factor: float = 1) -> bool:
    """Whether the output with the fault is no further from the exact one than that of another run of this input."""
    expected = run.outputs[fault.output]
    arrays = [counted(run, outputs)[fault.output] for outputs in (got, other)]
    if any(array.shape != expected.shape for array in arrays):
        return arrays[0].shape == arrays[1].shape
    ours, theirs = (gap(array, expected) for array in arrays)
    return ours.largest <= factor * theirs.largest and ours.mean <= factor * theirs.mean


def source_at_defaults(reference: Reference, runs: list[Run]) -> list[Tensors] | None:
    """The outputs of the reference at its default settings, or None if it fails there."""
    try:
        with reference.loaded(defaults=True) as session:
            return [session.run(run.feed) for run in runs]
    except RunFailure:
        return None
