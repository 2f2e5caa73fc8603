"""Call a result as if it were the reference, although its ends may have other names, layouts or types."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from graphport.runtimes.process import LONGEST_WAIT, Session
from graphport.verify.codes import UNSIGNED_OFFSET
from graphport.verify.files import open_file
from graphport.verify.onnx_edits import opset_of
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.outline import NOTHING, Port, fed_as, same_name, streams_for
from graphport.verify.reference import Reference
from graphport.verify.subject import Array, Subject, Tensors


class Mismatch(Exception):
    """The result is wrong. The message says how."""


class Candidate:
    """A result, seen through the reference's inputs and outputs."""

    def __init__(self, subject: Subject, reference: Reference) -> None:
        self.subject, self.file, self._reference = subject, open_file(subject), reference
        self._inputs = self._counterparts(reference.file.inputs, self.file.inputs)
        self.outputs = self._counterparts(reference.file.outputs, self.file.outputs)
        if missing := [name for name in reference.file.outputs if name not in self.outputs]:
            raise Mismatch(f"{subject.label} has no output {missing[0]!r}")
        self._defaults: Tensors = {}
        for name, port in reference.file.inputs.items():
            if name not in self._inputs and not port.optional and name not in reference.pinned:
                raise Mismatch(f"{subject.label} has no input {name!r}")
            if name in self._inputs and port.optional and not self._inputs[name].optional:
                self._defaults[name] = reference.default(name)
        for port in self.file.inputs.values():
            if not port.optional and port not in self._inputs.values():
                raise Mismatch(f"{subject.label} needs the further input {port.name!r}")

    @contextlib.contextmanager
    def loaded(
        self, shown: Collection[str] = (), fed: Mapping[str, Array] = NOTHING
    ) -> Iterator[Callable[[Tensors], Tensors]]:
        """A function from inputs to outputs in the reference's terms. Probes pass through as they are."""
        open_ended = self.file.loops or self._reference.open_ended
        seconds = self._reference.patience() if open_ended else LONGEST_WAIT
        streams = streams_for(self.file.draws, self._reference.file.draws)
        with Session(self.file.program(streams, shown, fed), seconds) as session:
            yield lambda feed: self._from_result(session.run(self._to_result(feed)))

    def show(self, feed: Tensors, shown: Collection[str], fed: Mapping[str, Array] = NOTHING) -> Tensors:
        """One run with probes: see `ModelFile.program`."""
        with self.loaded(shown, fed) as result:
            return result(feed | {fed_as(name): array for name, array in fed.items()})

    def has_the_same_runtime(self) -> bool:
        """Whether both models are ONNX of one opset, so that they have the same kernels to choose from."""
        ours, theirs = self.file, self._reference.file
        if type(ours) is not OnnxFile or type(theirs) is not OnnxFile:
            return False
        return opset_of(ours.model) == opset_of(theirs.model)

    def _counterparts(self, wanted: dict[str, Port], offered: dict[str, Port]) -> dict[str, Port]:
        names = {name: same_name(self.subject.names.get(name, name), offered) for name in wanted}
        return {name: offered[other] for name, other in names.items() if other is not None}

    def _to_result(self, feed: Tensors) -> Tensors:
        ports = self._reference.file.inputs
        converted = {name: array for name, array in feed.items() if name not in ports}
        for name, array in (self._defaults | feed).items():
            if port := self._inputs.get(name):
                array = _retyped(array, ports[name], port) if self.subject.retyped else array
                order = self.subject.permutations.get(name, range(array.ndim))
                converted[port.name] = np.array(array.transpose(*order), order="C")
        return converted

    def _from_result(self, outputs: Tensors) -> Tensors:
        converted = {name: array for name, array in outputs.items() if name not in self.file.outputs}
        for name, port in self.outputs.items():
            array = outputs[port.name]
            if len(order := self.subject.permutations.get(name, ())) == array.ndim > 0:
                array = array.transpose(np.argsort(order))
            if self.subject.retyped:
                array = _retyped(array, port, self._reference.file.outputs[name])
            converted[name] = array
        return converted


def _retyped(array: Array, old: Port, new: Port) -> Array:
    """The same real values in another type, on another grid, or on none."""
    if old.dtype is None or new.dtype is None or old.dtype == new.dtype:
        return array
    values: Any = array
    if old.grid and (new.grid or new.dtype.kind == "f"):
        values = (array.astype(np.float32) - old.grid.zero) * np.float32(old.grid.step)
    if new.grid and values.dtype.kind == "f":
        limits = np.iinfo(new.dtype)
        values = np.clip(np.round(values / np.float32(new.grid.step)) + new.grid.zero, limits.min, limits.max)
    elif {old.dtype.name, new.dtype.name} == {"int8", "uint8"}:
        values = array.view(np.uint8) ^ UNSIGNED_OFFSET
    return np.asarray(values).astype(new.dtype)
