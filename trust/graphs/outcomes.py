"""Running a converted case, and holding its answers against the source's."""

from dataclasses import dataclass

import numpy as np
import onnx

from trust import judging
from trust.graphs import quantized, shaking
from trust.graphs.cases import Case
from trust.graphs.running import is_plain, outputs_of
from trust.trials import Finding, if_killed

#: What a graph at an edge may be off by, by the bytes of its type. Shaking excuses less there, so this is more.
CLOSE_AT_AN_EDGE = {2: 2e-3, 4: 5e-5, 8: 5e-5}


@dataclass
class Outcome:
    case: Case
    source: onnx.ModelProto
    feeds: list
    expected: list
    #: A message, or the bytes of a TFLite file.
    result: object
    #: The inputs and outputs that `--io-layout` permuted.
    orders: dict
    fired: frozenset

    def finding(self):
        """With the runtime's own rewrites and kernels off, and then as users run it."""
        finding = self._judged(as_users_run=False)
        if finding.status not in ("right", "within rounding"):
            return finding
        if self.case.target == "onnx":
            if not (is_plain(self.source) and is_plain(self.result)):
                return finding
            if_killed("no reference", "ONNX Runtime died with its optimizer on")
        second = self._judged(as_users_run=True)
        if not second.is_fault or (self.case.target == "onnx" and self._source_fails_too()):
            return finding
        return Finding(second.status, f"{second.cause} at default settings", second.details)

    def _source_fails_too(self):
        """Whether ONNX Runtime's optimizer breaks the source as well, as its int8 kernels do when they saturate."""
        try:
            got = judging.run_onnx(self.source, self.feeds, as_users_run=True)
        except Exception:  # the runtime's errors share no narrower base class
            return True
        return self._compared(got, as_users_run=True).is_fault

    def _judged(self, *, as_users_run):
        case = self.case
        try:
            got = self._answers(as_users_run)
        except Exception as error:
            if case.options.opset and "NOT_IMPLEMENTED" in str(error):
                return Finding("no reference", "the runtime has no kernel for that type at that opset")
            is_a_kernels = "tflite/kernels" in str(error) or "failed to reshape runtime" in str(error)
            if is_a_kernels and not all(tensor.is_filled for tensor in case.tensors()):
                return Finding("known difference", "a kernel of LiteRT refuses an empty tensor")
            return Finding("invalid", case.target, str(error)[:400])
        return self._compared(got, as_users_run=as_users_run)

    def _answers(self, as_users_run):
        """The result's outputs, in the source's layout and batch size."""
        case, orders, names = self.case, self.orders, [info.name for info in self.source.graph.output]
        assert not orders or case.options.io_layout != "keep", "an end was permuted"
        feeds = [{n: a.transpose(orders[n]) if n in orders else a for n, a in f.items()} for f in self.feeds]
        feeds = list(map(case.batch.among_others, feeds)) if case.batch else feeds
        if case.target == "tflite":
            if not all(tensor.is_filled for tensor in case.tensors()):
                if_killed("no reference", "LiteRT died on an empty tensor")
            recoded = [t.dtype for t in case.outputs] if case.options.io_type in ("int8", "uint8") else None
            runs = judging.run_tflite(self.result, feeds, names, recoded, as_users_run=as_users_run)
        elif as_users_run:
            runs = judging.run_onnx(self.result, feeds, as_users_run=True)
        else:
            onnx.checker.check_model(self.result, full_check=True)
            assert [info.name for info in self.result.graph.output] == names, "the outputs were renamed"
            runs = outputs_of(self.result, feeds)
        if case.batch:
            return [list(map(case.batch.picked, *pair)) for pair in zip(runs, self.expected, strict=True)]
        return [
            [
                a.transpose(np.argsort(orders[n])) if n in orders else a
                for n, a in zip(names, run, strict=True)
            ]
            for run in runs
        ]

    def _compared(self, got, *, as_users_run):
        """A runtime's fused kernels have their own last bits, and their own way to round to a quantizer's step."""
        is_exact = self.case.options.exact and not as_users_run
        case, is_strict = self.case, self.case.draft.is_extreme
        pairs = [list(zip(*run, strict=True)) for run in zip(self.expected, got, strict=True)]
        if case.target == "onnx" and any(a.dtype != b.dtype for run in pairs for a, b in run):
            return Finding("wrong", "type")
        close = CLOSE_AT_AN_EDGE if is_strict else judging.CLOSE
        errors = np.array([[judging.error_of(a, b) for a, b in run] for run in pairs])
        allowed = np.array([[judging.allowance(a, close) for a, _ in run] for run in pairs])
        if (errors <= (0 if is_exact else allowed)).all():
            return Finding("right")
        run, at = np.unravel_index(np.argmax(errors - allowed), errors.shape)
        details = (
            f"{case.outputs[at].name} of run {run} is off by {errors[run, at]:.3g}: {_shown(*pairs[run][at])}"
        )
        halves = case.options.float16_weights and "halve_weights" in self.fired
        how = {"steps": as_users_run or case.target == "tflite", "halves": halves, "strict": is_strict}
        if quantized.is_exact(case) or not shaking.explains(
            self.source, self.feeds, self.expected, errors - allowed, **how
        ):
            return Finding("wrong", case.target, details)
        # ONNX Runtime computes float16 in float32, and which roundings it leaves out depends on the graph.
        has_halves = any(not t.is_sequence and t.dtype == np.float16 for t in case.draft.tensors.values())
        if is_exact and not has_halves:
            return Finding("wrong", "last bits", details)
        return Finding("within rounding", "--float16-weights" if halves else "")


def _shown(expected, got):
    """The elements that differ most."""
    if expected.shape != got.shape:
        return f"shape {got.shape} against {expected.shape}"
    with np.errstate(all="ignore"):
        gaps = np.where(expected == got, 0, np.abs(expected.astype(float) - got.astype(float)))
    worst = np.argsort(gaps, axis=None)[::-1][:4]
    return f"{got.ravel()[worst]} against {expected.ravel()[worst]} at {worst}"
