"""Run the reference, once, and keep its answers."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphport.runtimes.process import LONGEST_WAIT, Program, Rejected, RunFailure, Session
from graphport.verify.data import read_data
from graphport.verify.files import open_file
from graphport.verify.hints import Hints, hints_from
from graphport.verify.inputs import InputMaker
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.outline import Port, Squash, same_name, squashed
from graphport.verify.search import SLOWDOWN, Run, Search
from graphport.verify.steering import steering_in
from graphport.verify.subject import Array, Subject, Tensors, Unverifiable
from graphport.verify.tolerance import Gap, granted_spread, magnitude

# A model that may not end in good time gets so long for a run, and as long again for each so many bytes of weights.
LOOP_SECONDS = 10.0
LOOP_BYTES = 100e6
DATA_PATIENCE = 6  # times as long on the user's data, which is less likely to make a loop endless

# Up to these sizes a model gets every kind of input.
CHEAP_BYTES = 1 << 22
CHEAP_ELEMENTS = 1 << 15
# So many more for QONNX: a threshold that is a little off shows only when a value falls beside it.
THRESHOLD_RUNS = 24

MOST_ELEMENTS = 1 << 28  # in the generated inputs of one run


class Reference:
    """The model that results are held against. It starts to run in the background when it is made."""

    def __init__(self, subject: Subject, data: Path | None, seed: int) -> None:
        self.subject, self.file = subject, open_file(subject)
        self.streams = range(len(self.file.draws))
        inputs = self.file.inputs
        constants = {same_name(name, inputs) or name: value for name, value in subject.constants.items()}
        self.pinned = {name: _fitted(value, inputs.get(name)) for name, value in constants.items()}
        shapes = {same_name(name, inputs): shape for name, shape in (subject.inputs or {}).items()}
        self._ports = {
            name: port if shapes.get(name) is None else replace(port, shape=shapes[name])
            for name, port in inputs.items()
            if name not in self.pinned
        }
        self._loop_seconds = LOOP_SECONDS * (1 + self.file.size / LOOP_BYTES) * (DATA_PATIENCE if data else 1)
        self._steering = steering_in(self.file).inputs - self.pinned.keys()
        #: Whether the values of its inputs decide how long a run takes.
        self.open_ended = self.file.loops or bool(self._steering)
        seconds = self._loop_seconds if self.open_ended else LONGEST_WAIT
        self._program = self.file.program(self.streams)
        self._guarded: Program | None = None
        if data is None:
            make_runs = self._plan(seed)
        else:
            make_runs = functools.partial(Search.given, feeds=read_data(data, self._ports, self.pinned))
        self._session = Session(self._guarded or self._program, seconds)
        self._search = Search(self._session, self.pinned, self.open_ended)
        self._runs: Future[list[Run]] = Future()
        threading.Thread(target=self._collect, args=[make_runs, data is None], daemon=True).start()

    def runs(self) -> list[Run]:
        """The runs that can serve. Raises `Unverifiable` if there are none."""
        return self._runs.result()

    @property
    def dropped(self) -> int:
        """How many inputs could not serve."""
        return self._search.dropped

    def show(self, feed: Tensors, shown: Collection[str]) -> Tensors:
        """One more run, with these tensors shown: see `ModelFile.program`."""
        with Session(self.file.program(self.streams, shown)) as session:
            return session.run(feed)

    def patience(self) -> float:
        """How many seconds a run of another form of this model may take, if it is open-ended."""
        return max(2 * self._loop_seconds, SLOWDOWN * max(run.seconds for run in self.runs()))

    def is_done(self) -> bool:
        """Whether `runs` would answer at once."""
        return self._runs.done()

    def close(self) -> None:
        """Stop running, if it is still at it."""
        if not self._runs.done():
            self._session.abort()

    @functools.cached_property
    def twin(self) -> OnnxFile | None:
        """The reference as ONNX, if that can be had."""
        if isinstance(self.file, OnnxFile):
            return self.file
        try:
            return OnnxFile(path) if (path := self.subject.twin and self.subject.twin()) else None
        except Unverifiable:
            return None

    @functools.cached_property
    def squashed(self) -> dict[str, Squash]:
        """See `outline.squashed`."""
        return squashed(self.file)

    @functools.cached_property
    def _nodes(self) -> int:
        return len(self.file.steps())

    def magnitude(self, run: Run, output: str) -> float:
        """What a difference in an output is relative to."""
        array = run.outputs[output]
        return 1.0 if output in self.squashed and array.dtype.kind == "f" else magnitude(array)

    def allowance(self, run: Run) -> dict[str, Gap]:
        """For each output, the spread that is granted without measuring it."""
        return {
            name: granted_spread(array.dtype, self.magnitude(run, name), self._nodes)
            for name, array in run.outputs.items()
        }

    def default(self, name: str) -> Array:
        """The stored value of an optional input."""
        assert isinstance(self.file, OnnxFile), "only ONNX has such inputs"
        return self.file.default(name)

    def _plan(self, seed: int) -> Callable[[Search], list[Run]]:
        """Look at the model now, in the caller's thread, and leave the runs for later."""
        required = {name: port for name, port in self._ports.items() if not port.optional}
        hints = Hints()
        if not all(map(_is_plain, required.values())) and self.twin:
            hints = hints_from(self.twin, list(required))
        if hints.windows and type(self.file) is OnnxFile and not all(map(_is_static, required.values())):
            self._guarded = self.file.program(self.streams, guards=hints.windows)
        varied = self._ports if self.subject.overridable is None else self.subject.overridable
        defaults = {
            name: self.default(name) for name in self._ports if name in varied and name not in required
        }
        maker = InputMaker(required, hints, self.subject.values, defaults, seed)
        always, further = maker.recipes()
        elements = sum(map(math.prod, maker.guesses[0][0].values()))
        if elements > MOST_ELEMENTS:
            raise Unverifiable(f"its inputs have {elements:,} elements, too many to make up; pass --data")
        cheap = self.file.size <= CHEAP_BYTES and elements <= CHEAP_ELEMENTS
        if not required and not defaults:
            wanted = 1
        elif cheap:
            wanted = len(always) + len(further)
        else:
            wanted = len(always) + (1 if self.file.branches else 0)
        recipes = [replace(recipe, mild=self._steering) for recipe in always]
        # A cheap model can afford to find out what other values do.
        recipes += further if cheap else [replace(recipe, mild=self._steering) for recipe in further]
        if cheap and self.subject.codes:
            recipes += [replace(recipes[0], number=len(recipes) + n) for n in range(THRESHOLD_RUNS)]
            wanted += THRESHOLD_RUNS
        return functools.partial(Search.generated, maker=maker, recipes=recipes, wanted=wanted)

    def _collect(self, make_runs: Callable[[Search], list[Run]], generated: bool) -> None:
        try:
            runs = self._search_for(make_runs)
        except RunFailure as failure:
            self._runs.set_exception(Unverifiable(f"{self.subject.label} does not load: {failure}"))
        except Exception as error:  # a bug, for the thread that waits
            self._runs.set_exception(error)
        else:
            if runs:
                self._runs.set_result(runs)
            else:
                self._runs.set_exception(self._no_usable_run(generated))

    def _search_for(self, make_runs: Callable[[Search], list[Run]]) -> list[Run]:
        if self._guarded:
            with contextlib.suppress(Rejected), self._session:
                if (runs := make_runs(self._search)) or self._search.broke_down:
                    return runs
            # A window that fits at no size is how the model is meant.
            self._session.program = self._program
            self._search = Search(self._session, self.pinned, self.open_ended)
        with self._session:
            return make_runs(self._search)

    def _no_usable_run(self, generated: bool) -> Unverifiable:
        inputs = "generated inputs" if generated else "the given data"
        error = Unverifiable(
            f"{self.subject.label} gave no usable answer on {inputs} ({self._search.problem})"
        )
        error.final = self._search.endless
        needs = [f"{name!r} ({port.dtype})" for name, port in self._ports.items() if not port.optional]
        if generated and needs:
            error.advice = f"; pass --data FILE.npz with real values for {', '.join(needs)}"
        return error


def _is_static(port: Port) -> bool:
    return port.shape is not None and all(isinstance(size, int) for size in port.shape)


def _is_plain(port: Port) -> bool:
    """Whether an input takes any numbers in one known shape."""
    return _is_static(port) and bool(port.grid or np.dtype(port.dtype).kind == "f")


def _fitted(value: Array, port: Port | None) -> Array:
    """A pinned value in its input's type and shape. One number fills a tensor."""
    if port is None or port.shape is None:
        return value.astype(port.dtype) if port else value
    sizes = [size if isinstance(size, int) else -1 for size in port.shape]
    if value.size == 1 and -1 not in sizes:
        return np.full(sizes, value.item(), port.dtype)
    if value.ndim != len(sizes) and sizes.count(-1) <= 1:
        value = value.reshape(sizes)
    return value.astype(port.dtype)
