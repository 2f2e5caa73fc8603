"""Hold the reference against the outputs that the user expects, which checks the reader without its framework."""

from dataclasses import replace

import numpy as np

from graphport.verify.reference import Reference
from graphport.verify.search import Run
from graphport.verify.sensitivity import Sensitivity
from graphport.verify.subject import Array, Tensors
from graphport.verify.tolerance import MARGIN, Fault, Gap, first_fault, magnitude

# Of an output's largest magnitude. The answers come from another runtime, and often from another machine.
GRANTED = 1e-4
# The same for a quantized model, at the largest and on average. Another runtime rounds its codes differently.
QUANTIZED_LARGEST, QUANTIZED_MEAN = 0.5, 0.05


def first_wrong_answer(
    reference: Reference, sensitivity: Sensitivity, runs: list[Run]
) -> tuple[Run, Fault] | None:
    """The first run in which the reference differs from the user's answers by more than rounding."""
    for run in (run for run in runs if run.answers):
        answers = {name: _shaped(array, run.outputs[name]) for name, array in run.answers.items()}
        granted = granted_to(answers, reference)
        for name, gap in sensitivity.allowance(run).items():
            if (
                name in answers
                and not _is_quantized(reference)
                and answers[name].shape == run.outputs[name].shape
            ):
                granted[name] = replace(granted[name], channels=tuple(MARGIN * own for own in gap.channels))
        fault = first_fault(run.outputs, answers, granted)
        if fault and not fault.misfit:
            spread = sensitivity.spread(run, run.outputs | answers, {}).gaps
            fault = first_fault(run.outputs, answers, {n: spread[n].widened(granted[n]) for n in answers})
        if fault:
            return run, fault
    return None


def granted_to(answers: Tensors, reference: Reference) -> dict[str, Gap]:
    """The spread that is granted to each answer without measuring it."""
    return {name: _granted(array, _is_quantized(reference)) for name, array in answers.items()}


def _is_quantized(reference: Reference) -> bool:
    return reference.file.quantized or bool(reference.twin and "DequantizeLinear" in reference.twin.operators)


def _granted(answer: Array, quantized: bool) -> Gap:
    size = magnitude(answer) / MARGIN
    if quantized:
        return Gap(QUANTIZED_LARGEST * size, QUANTIZED_MEAN * size, np.inf)
    return Gap.even(GRANTED * size) if answer.dtype.kind in "fc" else Gap()


def _shaped(answer: Array, own: Array) -> Array:
    """Frameworks differ in the axes of length 1 that they keep, and so do ways of stacking samples."""
    return answer.reshape(own.shape) if answer.squeeze().shape == own.squeeze().shape else answer
