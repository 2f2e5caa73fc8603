"""Make the runs of a reference: the scheduled or given ones, and those that a search adds."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from graphport.runtimes.process import Program, Rejected, RunFailure, Session
from graphport.verify import coverage, windows
from graphport.verify.data import Sample
from graphport.verify.exploring import Explorer
from graphport.verify.hints import MALFORMED
from graphport.verify.onnx_edits import Edit
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.outline import ModelFile, under_names
from graphport.verify.probes import DECIDING, RECTIFIERS, SQUASHING, Probes, Side
from graphport.verify.schedule import Schedule
from graphport.verify.search import Run, Search
from graphport.verify.subject import Tensors

SEARCHED = "an input that a search found"


@dataclass(frozen=True)
class Task:
    """What is to be run."""

    file: ModelFile
    twin: OnnxFile | None
    inputs: Schedule | Sequence[Sample]
    pinned: Tensors
    live: Sequence[str]  # the outputs that should vary
    windows: dict[str, list[int]]  # see `windows.least_shapes`
    in_full: bool  # see `Reference.in_full`
    open_ended: bool
    seconds: float  # for one run
    seed: int


class Recorder:
    """It looks at the model when it is made, and may then be run in another thread."""

    def __init__(self, task: Task) -> None:
        self._task, file = task, task.file
        self._schedule = task.inputs if isinstance(task.inputs, Schedule) else None
        self._is_onnx = type(file) is OnnxFile
        self._guards: list[Edit] = []
        if task.windows and self._schedule and self._is_onnx:
            self._guards = [lambda model: windows.guard(model, task.windows)]
        self._sides: list[Side] = []
        self._watched = self._with_probes()
        self._plain = self._accepting = file.program(range(len(file.draws)))  # the latter gave the runs
        self._aborted = False
        self._session = self._open(self._plain)
        #: How many inputs could not serve.
        self.dropped = 0
        #: The sides of the model's decisions that no run reached.
        self.unreached: list[Side] = []
        #: Whether it may make decisions that could not be watched.
        self.unwatched = task.twin is None or self._watched is not None

    def runs(self) -> list[Run]:
        """None if no input serves; `search` then tells why. Raises `RunFailure` if the model does not load."""
        if self._is_onnx and self._watched and (runs := self._attempt(self._watched, self._sides)):
            return runs
        # The probes may not load, and a window that fits at no size is how the model is meant.
        if self._guards and self._task.twin and not self.search.broke_down:
            guarded = self._task.twin.program(range(len(self._task.twin.draws)), edits=self._guards)
            if runs := self._attempt(guarded, []):
                return runs
        if self.search.broke_down:
            return []
        with self._open(self._plain):
            runs = self._first_runs()
            if not runs or self._is_onnx or not self._watched:
                return runs and runs + self._explored(runs, [])
        return runs + self.answered(SEARCHED, self._explored_in_twin(runs))

    def answered(self, label: str, feeds: Sequence[Tensors]) -> list[Run]:
        """Further runs, on those of these inputs that the model accepts."""
        if feeds:
            with contextlib.suppress(RunFailure), self._open(self._accepting):
                return [run for feed in feeds if (run := self.search.extra(label, feed))]
        return []

    def abort(self) -> None:
        """From any thread: make the run under way fail, and all later ones."""
        self._aborted = True
        self._session.abort()

    def _with_probes(self) -> Program | None:
        """The twin with readings. A quantized model has none, since its thresholds are judged layer by layer."""
        twin = self._task.twin
        watched = DECIDING if self._task.in_full else DECIDING - RECTIFIERS - SQUASHING
        if not twin or twin.quantized or watched.isdisjoint(twin.operators):
            return None
        with contextlib.suppress(*MALFORMED):
            probes = Probes(twin, watched)
            program = twin.program(range(len(twin.draws)), edits=[*self._guards, probes])
            self._sides = probes.sides
        return program if self._sides else None

    def _open(self, program: Program, pinned: Tensors | None = None) -> Session:
        session = self._session = Session(program, self._task.seconds)
        self.search = Search(session, self._task.pinned if pinned is None else pinned, self._task.open_ended)
        if self._aborted:
            session.abort()
        return session

    def _attempt(self, program: Program, sides: list[Side]) -> list[Run]:
        with contextlib.suppress(Rejected), self._open(program):
            runs = self._first_runs()
            return runs and runs + self._explored(runs, sides)
        return []

    def _first_runs(self) -> list[Run]:
        inputs = self._task.inputs
        runs = inputs.runs(self.search) if isinstance(inputs, Schedule) else self.search.given(inputs)
        self.dropped, self._accepting = self.search.dropped, self._session.program
        return runs

    def _explored(self, runs: list[Run], sides: list[Side]) -> list[Run]:
        """Search in the session that is open. The user's data is taken as it is."""
        found: list[Run] = []
        if self._schedule:
            outputs = [name for name in self._task.live if name in runs[0].outputs]
            idle = not all(coverage.is_exercised([run.outputs[name] for run in runs]) for name in outputs)
            free = under_names(self._schedule.free, runs[0].feed)
            effort = self._schedule.effort(sides, coverage.unreached(sides, runs), idle)
            found = Explorer(self._look, sides, outputs, free, self._task.seed).further(runs, effort)
        self.unwatched &= not sides
        self.unreached = coverage.unreached(sides, [*runs, *found])
        return found

    def _look(self, feed: Tensors) -> Run | None:
        run = self.search.extra(SEARCHED, feed)
        return None if run is None or run.partial else run

    def _explored_in_twin(self, runs: Iterable[Run]) -> list[Tensors]:
        """Only ONNX can be watched. So the twin finds the inputs, and the reference is left to answer them."""
        twin, own = self._task.twin, self._task.file.inputs
        assert twin and self._watched
        with (
            contextlib.suppress(RunFailure),
            self._open(self._watched, under_names(self._task.pinned, twin.inputs)),
        ):
            again = [self.search.extra(run.label, under_names(run.feed, twin.inputs)) for run in runs]
            if seen := list(filter(None, again)):
                return [under_names(run.feed, own) for run in self._explored(seen, self._sides)]
        return []
