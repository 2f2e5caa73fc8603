"""Open a subject's file, whatever its format."""

import dataclasses
from collections.abc import Collection, Sequence

from graphport.verify.onnx_file import OnnxFile
from graphport.verify.outline import ModelFile
from graphport.verify.process import Program
from graphport.verify.subject import Subject, Unverifiable
from graphport.verify.tflite_file import TfliteFile


class TensorFlowFile(OnnxFile):
    """A TensorFlow model, which runs in TensorFlow but is looked into through its ONNX twin."""

    def __init__(self, subject: Subject) -> None:
        assert subject.twin is not None
        super().__init__(subject.twin(), subject.outputs)
        self._subject = subject
        if self.draws:
            raise Unverifiable("TensorFlow's random operators cannot be given fixed draws")
        self.inputs = {name: dataclasses.replace(port, optional=False) for name, port in self.inputs.items()}

    def program(
        self,
        streams: Sequence[int],
        shown: Collection[str] = (),
        fed: Collection[str] = (),
        shaken: bool = False,
    ) -> Program:
        """See `ModelFile`."""
        if shown or shaken:
            return super().program(streams, shown, fed, shaken)
        path, signature = str(self._subject.path.absolute()), self._subject.signature
        ends = {"inputs": list(self.inputs), "outputs": list(self.outputs)}
        return Program("tensorflow", {"path": path, "signature": signature, **ends})


def open_file(subject: Subject) -> ModelFile:
    """The outline of a subject's file."""
    if subject.format == "tflite":
        return TfliteFile(subject.path, subject.signature, subject.outputs)
    if subject.format == "tensorflow":
        return TensorFlowFile(subject)
    return OnnxFile(subject.path, subject.outputs, subject.codes)
