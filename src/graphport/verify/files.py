"""Open a subject's file, whatever its format."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence

from graphport.runtimes.process import Program, RunFailure, Session
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.outline import NOTHING, ModelFile, same_name, sizes_agree
from graphport.verify.subject import Array, Subject, Unverifiable
from graphport.verify.tflite_file import TfliteFile


class TensorFlowFile(OnnxFile):
    """A TensorFlow model, which runs in TensorFlow but is looked into through its ONNX twin."""

    def __init__(self, subject: Subject) -> None:
        if not (twin := subject.twin and subject.twin()):
            raise Unverifiable("it has no form in ONNX that would tell its inputs")
        super().__init__(twin, subject.outputs)
        self._subject = subject
        if self.draws:
            raise Unverifiable("TensorFlow's random operators cannot be given fixed draws")
        self.inputs = {name: dataclasses.replace(port, optional=False) for name, port in self.inputs.items()}

    def program(
        self,
        streams: Sequence[int],
        shown: Collection[str] = (),
        fed: Mapping[str, Array] = NOTHING,
        shaken: bool = False,
    ) -> Program:
        """See `ModelFile`."""
        if shown or shaken:
            return super().program(streams, shown, fed, shaken)
        path, signature = str(self._subject.path.absolute()), self._subject.signature
        ends = {"inputs": [*self.inputs, *self._subject.constants], "outputs": list(self.outputs)}
        return Program("tensorflow", {"path": path, "signature": signature, **ends})


def open_file(subject: Subject) -> ModelFile:
    """The outline of a subject's file. Raises `Unverifiable` unless it has the ends that the subject asks for."""
    file: ModelFile
    if subject.format == "tensorflow":
        return TensorFlowFile(subject)
    if subject.format == "tflite":
        file = TfliteFile(subject.path, subject.signature, subject.outputs)
    else:
        file = OnnxFile(subject.path, subject.outputs, subject.codes)
    if subject.inputs is not None:
        fed = {same_name(name, file.inputs) for name in (*subject.inputs, *subject.constants)}
        needed = {name for name, port in file.inputs.items() if not port.optional}
        if None in fed or not needed <= fed or not all(same_name(n, file.outputs) for n in subject.outputs):
            raise Unverifiable("the graph was cut")
        for name, shape in subject.inputs.items():
            if not sizes_agree(shape, file.inputs[same_name(name, file.inputs) or name].shape, strictly=True):
                raise Unverifiable(f"input {name!r} was given another shape")
    return file


def fits(subject: Subject) -> bool:
    """Whether a subject's file has the ends that the subject asks for."""
    try:
        open_file(subject)
    except Unverifiable:
        return False
    return True


def is_loadable(subject: Subject) -> bool:
    """Whether LiteRT takes a TFLite file. It checks the structure, so that the file is then safe to parse."""
    arguments: dict[str, object] = {
        "path": str(subject.path.absolute()),
        "content": None,
        "inputs": {},
        "outputs": {},
    }
    try:
        with Session(Program("tflite", arguments)):
            return True
    except RunFailure:
        return False
