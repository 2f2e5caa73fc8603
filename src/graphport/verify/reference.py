"""Run the reference, once, on inputs that it accepts, and keep its answers."""

import dataclasses
import functools
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphport.runtimes.process import LONGEST_WAIT, Rejected, RunFailure, Session, TimedOut
from graphport.verify import sizes
from graphport.verify.data import read_data
from graphport.verify.files import open_file
from graphport.verify.hints import Hints, hints_from
from graphport.verify.inputs import ZEROS, InputMaker, Recipe
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.outline import Port, same_name
from graphport.verify.subject import Array, Subject, Tensors, Unverifiable

LOOP_SECONDS = (
    10.0  # for the first run of a model with a loop; doubled by each further `LOOP_BYTES` of weights
)
LOOP_BYTES = 100e6
SLOWDOWN = 100  # a run that takes this many times as long as an earlier one counts as endless
MOST_BREAKDOWNS = 2  # crashes and time-outs
MOST_REJECTIONS = 150

# Up to these sizes a model gets every kind of input.
CHEAP_BYTES = 1 << 22
CHEAP_ELEMENTS = 1 << 15


@dataclass(frozen=True)
class Run:
    """One input with the reference's answer."""

    label: str
    feed: Tensors
    outputs: Tensors
    seconds: float


class Reference:
    """The model that results are held against. It starts to run in the background when it is made."""

    def __init__(self, subject: Subject, data: Path | None, seed: int) -> None:
        self.subject, self.file = subject, open_file(subject)
        self.streams = range(len(self.file.draws))
        self.dropped = 0
        inputs = self.file.inputs
        constants = {same_name(name, inputs) or name: value for name, value in subject.constants.items()}
        self.pinned = {name: _fitted(value, inputs.get(name)) for name, value in constants.items()}
        shapes = {same_name(name, inputs): shape for name, shape in (subject.inputs or {}).items()}
        self._ports = {
            name: port if shapes.get(name) is None else dataclasses.replace(port, shape=shapes[name])
            for name, port in inputs.items()
            if name not in self.pinned
        }
        self._problem = ""  # the first reason for which a run was dropped
        self._breakdowns = self._rejections = 0
        self._endless = False

        self._first_wait = (
            LOOP_SECONDS * (1 + self.file.size / LOOP_BYTES) if self.file.loops else LONGEST_WAIT
        )
        self._session = Session(self.file.program(self.streams), self._first_wait)
        plan = self._given(read_data(data, self._ports, self.pinned)) if data else self._generated(seed)
        self._runs: Future[list[Run]] = Future()
        threading.Thread(target=self._collect, args=[plan], daemon=True).start()

    def runs(self) -> list[Run]:
        """The runs that can serve. Raises `Unverifiable` if there are none."""
        return self._runs.result()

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

    def default(self, name: str) -> Tensors:
        """The stored value of an optional input, under its name."""
        return {name: self.file.default(name)} if isinstance(self.file, OnnxFile) else {}

    def _collect(self, plan: Iterator[Run]) -> None:
        try:
            try:
                with self._session:
                    runs = list(plan)
            except RunFailure as failure:
                raise Unverifiable(f"{self.subject.label} does not load: {failure}") from failure
        except Exception as error:  # for the thread that waits
            if isinstance(error, Unverifiable):
                error.final = self._endless
            self._runs.set_exception(error)
        else:
            self._runs.set_result(runs)

    def _given(self, feeds: list[Tensors]) -> Iterator[Run]:
        for number, feed in enumerate(feeds):
            if run := self._try(f"row {number} of the given data" if feeds[1:] else "the given data", feed):
                yield run
            else:
                self.dropped += 1
        if self.dropped == len(feeds):
            raise Unverifiable(f"{self.subject.label} fails on the given data: {self._problem}")

    def _generated(self, seed: int) -> Iterator[Run]:
        """Look at the model now, and return the runs still to be made."""
        required = {name: port for name, port in self._ports.items() if not port.optional}
        declared = {name: port.shape for name, port in required.items()}
        static = all(
            shape is not None and all(isinstance(n, int) for n in shape) for shape in declared.values()
        )
        plain = static and all(port.grid or np.dtype(port.dtype).kind == "f" for port in required.values())
        hints = Hints() if plain or self.twin is None else hints_from(self.twin.model.graph, list(required))
        whole = {
            n: v for n, v in hints.values.items() if np.dtype(required[n].dtype).kind in "iu" or not v.choices
        }
        maker = InputMaker(required, whole | dict(self.subject.values), seed)
        varied = self._ports if self.subject.overridable is None else self.subject.overridable
        defaults = {
            name: self.default(name)[name] for name in self._ports if name in varied and name not in required
        }
        return self._search(
            maker, [sizes.guesses(declared, hints, second) for second in (False, True)], defaults
        )

    def _search(
        self, maker: InputMaker, guesses: list[list[sizes.Shapes]], defaults: Tensors
    ) -> Iterator[Run]:
        def attempt(number: int, recipe: Recipe) -> Run | None:
            candidates = guesses[recipe.kind.second_size]
            for shapes in candidates:
                if self._rejections > MOST_REJECTIONS and shapes is not candidates[0]:
                    break
                breakdowns = self._breakdowns
                if run := self._try(
                    f"{recipe.kind.name} input", maker.feed(number, recipe, shapes, defaults)
                ):
                    candidates.insert(0, candidates.pop(candidates.index(shapes)))
                    return run
                if self._breakdowns > breakdowns:
                    break
            return None

        always, further = maker.recipes()
        elements = sum(np.prod(shape) for shape in guesses[0][0].values())
        cheap = self.file.size <= CHEAP_BYTES and elements <= CHEAP_ELEMENTS
        wanted = len(always) + (len(further) if cheap else self.file.branches)
        good: list[tuple[Recipe, Run]] = []
        doubtful = []
        for number, recipe in enumerate(always + further if guesses[0][0] or defaults else always[:1]):
            if len(good) == wanted:
                break
            run = attempt(number, recipe)
            if run and (flaw := _flaw(run.outputs)):
                self._problem = self._problem or flaw
                doubtful += [run] * any(_finite(array).any() for array in run.outputs.values())
            elif run:
                good.append((recipe, run))
                continue
            self.dropped += 1
        yield from (run for _, run in good)
        if all(recipe.kind is ZEROS for recipe, _ in good):
            if not doubtful:
                raise Unverifiable(self._advice(guesses[0][0]))
            self.dropped -= len(doubtful)  # the model is never finite throughout, so this is how it is meant
            yield from doubtful

    def _try(self, label: str, feed: Tensors) -> Run | None:
        if self._breakdowns >= MOST_BREAKDOWNS:
            return None
        start, feed = time.monotonic(), feed | self.pinned
        try:
            outputs = self._session.run(feed)
        except RunFailure as failure:
            self._rejections += 1
            if not isinstance(failure, Rejected):
                self._breakdowns += 1
                self._problem = ""  # this says more than a rejection
            if isinstance(failure, TimedOut):
                self._endless, self._session.seconds = True, self._first_wait / 4
            self._problem = self._problem or str(failure)
            return None
        seconds = time.monotonic() - start
        if self.file.loops:
            self._session.seconds = max(self._first_wait / 4, SLOWDOWN * seconds)
        return Run(label, feed, outputs, seconds)

    def _advice(self, shapes: sizes.Shapes) -> str:
        ports = [self._ports[name] for name in shapes]
        needs = ", ".join(f"{port.name!r} ({port.dtype})" for port in ports)
        way_out = f"; pass --data FILE.npz with a real {needs}" if needs else ""
        return f"{self.subject.label} gave no usable answer on generated inputs ({self._problem}){way_out}"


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


def _finite(array: Array) -> Array:
    return np.isfinite(array) if array.dtype.kind in "fc" else np.ones(array.shape, bool)


def _flaw(outputs: Tensors) -> str:
    """Why a run proves little. Runtimes do not agree on what Max, Relu or a cast make of a NaN."""
    if not any(array.size for array in outputs.values()):
        return "every output is empty"
    return next((f"output {name!r} is not finite" for name, a in outputs.items() if not _finite(a).all()), "")
