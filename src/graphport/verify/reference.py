"""Run the reference, once, and keep its answers."""

import functools
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphport.runtimes.process import LONGEST_WAIT, RunFailure, Session
from graphport.verify import coverage, schedule
from graphport.verify.bounds import is_constant
from graphport.verify.data import DataInterface, Sample, read_data, require_promised
from graphport.verify.files import open_file
from graphport.verify.hints import Hints, hints_from
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.outline import (
    NOTHING,
    Port,
    Squash,
    fed_as,
    same_name,
    sizes_agree,
    squashed,
)
from graphport.verify.probes import Side
from graphport.verify.recorder import Recorder, Task
from graphport.verify.schedule import Schedule
from graphport.verify.search import SLOWDOWN, Run
from graphport.verify.steering import steering_in
from graphport.verify.subject import Array, Subject, Tensors, Unverifiable
from graphport.verify.tolerance import magnitude

# A model that may not end in good time gets so long for a run, and as long again for each so many bytes of weights.
LOOP_SECONDS = 10.0
LOOP_BYTES = 100e6
DATA_PATIENCE = 6  # times as long on the user's data, which is less likely to make a loop endless


class Reference:
    """The model that results are held against. It starts to run in the background when it is made."""

    def __init__(self, subject: Subject, data: Path | None, seed: int) -> None:
        self.subject, self.file = subject, open_file(subject)
        self.streams = range(len(self.file.draws))
        inputs = self.file.inputs
        constants = {same_name(name, inputs) or name: value for name, value in subject.constants.items()}
        self.pinned = {name: _fitted(value, inputs.get(name)) for name, value in constants.items()}
        shapes = {same_name(name, inputs): shape for name, shape in (subject.inputs or {}).items()}
        self.ports = {
            name: port if shapes.get(name) is None else replace(port, shape=shapes[name])
            for name, port in inputs.items()
            if name not in self.pinned
        }
        self._loop_seconds = LOOP_SECONDS * (1 + self.file.size / LOOP_BYTES) * (DATA_PATIENCE if data else 1)
        steering = steering_in(self.file)
        #: Whether the values of its inputs decide how long a run takes.
        self.open_ended = self.file.loops or bool(steering.inputs - self.pinned.keys())

        # Look at the model now, in the caller's thread, and leave the runs for later.
        required = {name: port for name, port in self.ports.items() if not port.optional}
        self.hints = hints_from(self.twin, required, steering.tensors) if self.twin else Hints()
        self.samples: list[Sample] = []
        self._schedule: Schedule | None = None
        if data is None:
            varied = self.ports if subject.overridable is None else subject.overridable
            defaults = {
                name: self.default(name) for name in self.ports if name in varied and name not in required
            }
            steered = steering.inputs - self.pinned.keys()
            self._schedule = Schedule(
                subject, self.file, self.twin, required, self.hints, defaults, steered, seed
            )
        else:
            self.samples = read_data(
                data, DataInterface(self.ports, self.file.outputs, self.pinned, subject.data_names)
            )
            require_promised(self.samples, subject.values)
        #: The outputs that depend on the values of the inputs.
        self.live = coverage.live_outputs(self.file, required)
        #: Whether it does not load, so that the user's answers stand in for its own.
        self.only_answers = False
        seconds = self._loop_seconds if self.open_ended else LONGEST_WAIT
        self._recorder = Recorder(
            Task(
                self.file,
                self.twin,
                self._schedule or self.samples,
                self.pinned,
                self.live,
                self.hints.windows,
                self.in_full,
                self.open_ended,
                seconds,
                seed,
            )
        )
        self._runs: Future[list[Run]] = Future()
        threading.Thread(target=self._collect, daemon=True).start()

    def runs(self) -> list[Run]:
        """The runs that can serve. Raises `Unverifiable` if there are none."""
        return self._runs.result()

    def add(self, label: str, feeds: Iterable[Tensors]) -> None:
        """Make further runs, on those of these inputs that the model accepts."""
        ports = self.ports
        fitting = [f for f in feeds if all(sizes_agree(f[n].shape, ports[n].shape) for n in f if n in ports)]
        self.runs().extend(self._recorder.answered(label, fitting))

    @property
    def dropped(self) -> int:
        """How many inputs could not serve."""
        return self._recorder.dropped

    @property
    def unreached(self) -> list[Side]:
        """The sides of its decisions that no run reached."""
        return self._recorder.unreached

    @property
    def unwatched(self) -> bool:
        """Whether it may make decisions of which that is not known."""
        return self._recorder.unwatched and not self.file.quantized

    @property
    def in_full(self) -> bool:
        """Whether the model is small enough for every check, or they were asked for."""
        return self._schedule.in_full if self._schedule else self.file.size <= schedule.CHEAP_BYTES

    def show(self, feed: Tensors, shown: Collection[str], fed: Mapping[str, Array] = NOTHING) -> Tensors:
        """One more run, with these tensors shown: see `ModelFile.program`."""
        with self.loaded(shown, fed) as session:
            return session.run(feed | {fed_as(name): array for name, array in fed.items()})

    def loaded(
        self, shown: Collection[str] = (), fed: Mapping[str, Array] = NOTHING, *, defaults: bool = False
    ) -> Session:
        """A session for more runs: see `ModelFile.program`."""
        seconds = self.patience() if self.open_ended else LONGEST_WAIT
        return Session(self.file.program(self.streams, shown, fed, defaults=defaults), seconds)

    def patience(self) -> float:
        """How many seconds a run of another form of this model may take, if it is open-ended."""
        return max(2 * self._loop_seconds, SLOWDOWN * max(run.seconds for run in self.runs()))

    def is_done(self) -> bool:
        """Whether `runs` would answer at once."""
        return self._runs.done()

    def close(self) -> None:
        """Stop running, if it is still at it."""
        if not self._runs.done():
            self._recorder.abort()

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

    def magnitude(self, run: Run, output: str) -> float:
        """What a difference in an output is relative to."""
        array = run.outputs[output]
        return 1.0 if output in self.squashed and array.dtype.kind == "f" else magnitude(array)

    def idle_outputs(self, runs: Sequence[Run]) -> list[str]:
        """Those that these runs did not exercise, although other inputs might."""
        idle = []
        for name in self.live:
            arrays = [run.outputs[name] for run in runs]
            if not coverage.is_exercised(arrays):
                empty = not any(array.size for array in arrays)
                if not (self.twin and is_constant(self.twin, name, empty, random=not self.samples)):
                    idle.append(name)
        return idle

    def default(self, name: str) -> Array:
        """The stored value of an optional input."""
        assert isinstance(self.file, OnnxFile), "only ONNX has such inputs"
        return self.file.default(name)

    def _collect(self) -> None:
        try:
            runs = self._recorder.runs()
        except RunFailure as failure:
            if self.samples and all(s.answers.keys() == self.file.outputs.keys() for s in self.samples):
                self.only_answers = True
                self._runs.set_result(
                    [Run(s.label, s.feed | self.pinned, s.answers, 0) for s in self.samples]
                )
            else:
                self._runs.set_exception(Unverifiable(f"{self.subject.label} does not load: {failure}"))
        except Exception as error:  # a bug, for the thread that waits
            self._runs.set_exception(error)
        else:
            if runs:
                self._runs.set_result(runs)
            else:
                self._runs.set_exception(self._no_usable_run())

    def _no_usable_run(self) -> Unverifiable:
        inputs = "generated inputs" if self._schedule else "the given data"
        error = Unverifiable(
            f"{self.subject.label} gave no usable answer on {inputs} ({self._recorder.search.problem})"
        )
        error.final = self._recorder.search.endless
        needs = [f"{name!r} ({port.dtype})" for name, port in self.ports.items() if not port.optional]
        if self._schedule and needs and not self._recorder.search.lacks_kernel:
            if self._schedule.sizer.too_large:
                error.advice = "; larger sizes were not tried, since a run would take too much memory or time"
            error.advice += f"; pass --data FILE.npz with real values for {', '.join(needs)}"
        return error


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
