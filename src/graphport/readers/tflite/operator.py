"""What a handler sees of one operator, and the table of handlers.

A handler works on real numbers: quantized inputs reach it through a DequantizeLinear, and its results pass
the fused activation and a QuantizeLinear afterwards.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphport.errors import InputError
from graphport.formats.tensorflow.graph import NodeDef
from graphport.formats.tflite import enum_names
from graphport.graph import Value
from graphport.ops import op
from graphport.ops.quantization import Quantization
from graphport.readers.tensorflow.call import Item
from graphport.readers.tflite.file import OMITTED
from graphport.readers.tflite.tensors import quantization_of

if TYPE_CHECKING:
    from graphport.readers.tflite.importer import Scope

Handler = Callable[["Operator"], Any]


class Entry(NamedTuple):
    handler: Handler
    family: str
    #: It only copies elements, so it can do that to quantized ones as they are.
    copies: bool


BUILTINS: dict[str, Entry] = {}

ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "NONE": lambda x: x,
    "RELU": lambda x: op("Relu", x),
    "RELU_N1_TO_1": lambda x: op("Clip", x, -1, 1),
    "RELU6": lambda x: op("Clip", x, 0, 6),
    "TANH": lambda x: op("Tanh", x),
}


def builtin(*kinds: str, family: str, copies: bool = False) -> Callable[[Handler], Handler]:
    """Register a handler. It returns one item, or a list or tuple with one per output."""

    def register(handler: Handler) -> Handler:
        BUILTINS.update(dict.fromkeys(kinds, Entry(handler, family, copies)))
        return handler

    return register


class Operator:
    def __init__(self, scope: Scope, source: Any, *, copies: bool) -> None:
        self.scope = scope
        self.source = source
        self.kind: str = source.kind
        self.name: str = self.result().name if source.outputs else self.kind
        #: Whether quantized tensors go in and come out as they are.
        self.is_raw = copies and self._has_one_quantization()

    def tensor(self, index: int) -> Any:
        """The file's description of an input, or `None` if it is left out."""
        inputs = self.source.inputs
        is_given = index < len(inputs) and inputs[index] != OMITTED
        return self.scope.graph.tensors[inputs[index]] if is_given else None

    def result(self, index: int = 0) -> Any:
        """The file's description of an output."""
        return self.scope.graph.tensors[self.source.outputs[index]]

    def raw(self, index: int) -> Item:
        """An input as the file has it."""
        if self.tensor(index) is None:
            raise InputError(f"it lacks input {index}")
        return self.scope.value(self.source.inputs[index])

    def item(self, index: int) -> Item:
        """An input in real numbers. It may be something other than a tensor, such as a pair of them."""
        raw, quantization = self.raw(index), self.quantization(index)
        return raw if quantization is None or self.is_raw else quantization.dequantize(raw)

    def input(self, index: int) -> Value:
        item = self.item(index)
        if not isinstance(item, Value):
            raise InputError(f"input {index} is not a tensor of real numbers")
        return item

    def optional(self, index: int) -> Value | None:
        return None if self.tensor(index) is None else self.input(index)

    @property
    def items(self) -> list[Item]:
        return [
            self.item(index) for index in range(len(self.source.inputs)) if self.tensor(index) is not None
        ]

    def quantization(self, index: int) -> Quantization | None:
        return None if self.tensor(index) is None else activation_quantization(self.tensor(index))

    def option(self, name: str) -> Any:
        """As in LiteRT, the options are all zero if the file has none."""
        return getattr(self.source.options, name, 0)

    def word(self, name: str, enum: str) -> str:
        """An option that is a member of an enumeration."""
        return enum_names(enum).get(self.option(name), str(self.option(name)))

    @property
    def activation(self) -> str:
        name = self.word("fusedActivationFunction", "ActivationFunctionType")
        if name not in ACTIVATIONS:
            raise InputError(f"the activation {name} is not supported")
        return name

    def activated(self, x: Value) -> Value:
        """After the fused activation. Outside recurrent cells, LiteRT's kernels only know those that clamp."""
        if self.activation == "TANH":
            raise InputError("it has a fused TANH, which LiteRT itself does not apply")
        return ACTIVATIONS[self.activation](x)

    def tensorflow(self, kind: str, items: Sequence[Item], **attributes: Any) -> Any:
        """What TensorFlow's operator `kind` makes of `items`."""
        node = NodeDef(self.name, kind, attributes=attributes)
        return self.scope.importer.tensorflow.build(node, items, len(self.source.outputs))

    def warn(self, message: str) -> None:
        """Tell the user something, once however many operators it is true of."""
        self.scope.importer.warnings[message] = None

    def _has_one_quantization(self) -> bool:
        tensors = [
            self.scope.graph.tensors[i] for i in self.source.inputs + self.source.outputs if i != OMITTED
        ]
        found = [quantization for quantization in map(activation_quantization, tensors) if quantization]
        return all(each.is_per_tensor and each == found[0] for each in found)


def activation_quantization(tensor: Any) -> Quantization | None:
    """Some converters give indices a scale too. Of the wide integers only a bias is quantized."""
    found = quantization_of(tensor)
    return found if found and found.dtype.itemsize < np.dtype(np.int32).itemsize else None
