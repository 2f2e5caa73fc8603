"""LSTM and RNN layers. A plain LSTM becomes ONNX's; one that this cannot express becomes a Loop over its cell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from graphport.errors import InputError
from graphport.graph import Array, Value
from graphport.ops import loop, multi, op, transpose
from graphport.ops.evaluation import evaluated
from graphport.readers.tensorflow.operators.lengths import joined, length, scalar
from graphport.readers.tflite.operator import ACTIVATIONS, Operator, builtin
from graphport.readers.tflite.tensors import quantization_of

#: TensorFlow's converter clips the cell of every Keras LSTM here, which Keras itself does not.
CONVERTER_CELL_CLIP = 10
_NORM_EPSILON = 1e-8
_ONNX_ACTIVATIONS = {"RELU": "Relu", "TANH": "Tanh"}
_TIME_FIRST = (1, 0, 2)

#: By gate: input, forget, cell and output. A gate without a tensor is left out.
Gates = dict[str, Array]
#: From an input and the states to the next states, of which the first is the output.
Step = Callable[..., Sequence[Value]]


@dataclass
class Cell:
    """The weights of an LSTM. Without an input gate, that is one minus the forget gate."""

    kernels: Gates
    recurrent: Gates
    peepholes: Gates
    biases: Gates
    norms: Gates
    projection: Array | None
    projection_bias: Array | None
    activation: str
    cell_clip: float
    projection_clip: float

    @staticmethod
    def of(operator: Operator, first: int, norms: int | None = None) -> Cell:
        def gates(start: int, names: str) -> Gates:
            found = {name: _parameter(operator, start + place) for place, name in enumerate(names)}
            return {name: array for name, array in found.items() if array is not None}

        if operator.option("diagonalRecurrentTensors") or operator.option("kernelType"):
            raise InputError("only the full LSTM cell with matrices is supported")
        return Cell(
            kernels=gates(first, "ifco"),
            recurrent=gates(first + 4, "ifco"),
            peepholes=gates(first + 8, "ifo"),
            biases=gates(first + 11, "ifco"),
            norms=gates(norms, "ifco") if norms else {},
            projection=_parameter(operator, first + 15),
            projection_bias=_parameter(operator, first + 16),
            activation=operator.activation,
            cell_clip=operator.option("cellClip"),
            projection_clip=operator.option("projClip"),
        )

    def step(self, x: Value, hidden: Value, cell: Value) -> list[Value]:
        def gate(name: str, cell: Value) -> Value:
            total = op(
                "Add", op("MatMul", x, self.kernels[name].T), op("MatMul", hidden, self.recurrent[name].T)
            )
            if name in self.peepholes:
                total = op("Add", total, op("Mul", cell, self.peepholes[name]))
            if self.norms:
                total = op("LayerNormalization", total, self.norms[name], epsilon=_NORM_EPSILON)
            return op("Add", total, self.biases[name])

        squash = ACTIVATIONS[self.activation]
        forget = op("Sigmoid", gate("f", cell))
        admit = op("Sigmoid", gate("i", cell)) if "i" in self.kernels else op("Sub", 1, forget)
        cell = op("Add", op("Mul", forget, cell), op("Mul", admit, squash(gate("c", cell))))
        cell = _clipped(cell, self.cell_clip)
        output = op("Mul", op("Sigmoid", gate("o", cell)), squash(cell))
        if self.projection is not None:
            output = op("MatMul", output, self.projection.T)
            output = output if self.projection_bias is None else op("Add", output, self.projection_bias)
            output = _clipped(output, self.projection_clip)
        return [output, cell]

    def fused(self, x: Value, states: Sequence[Value], *, backward: bool) -> list[Value]:
        def stacked(gates: Gates, order: str = "iofc") -> Array:
            return np.concatenate([gates[name] for name in order])[None]

        bias, squash = stacked(self.biases), _ONNX_ACTIVATIONS[self.activation]
        y, *last = multi(
            "LSTM",
            3,
            x,
            stacked(self.kernels),
            stacked(self.recurrent),
            np.concatenate([bias, np.zeros_like(bias)], axis=1),
            None,
            *(None if _is_zero(state) else op("Unsqueeze", state, [0]) for state in states),
            stacked(self.peepholes, "iof") if self.peepholes else None,
            hidden_size=len(self.biases["f"]),
            direction="reverse" if backward else None,
            activations=None if squash == "Tanh" else ["Sigmoid", squash, squash],
        )
        return [op("Squeeze", y, [1]), *(op("Squeeze", state, [0]) for state in last)]


@builtin("LSTM", family="Recurrent")
def lstm_step(operator: Operator) -> Value:
    x = operator.input(0)
    states = Cell.of(operator, 1, norms=20).step(x, *(_state(operator, index, x, 0) for index in (18, 19)))
    _keep(operator, (18, 19), states)
    return states[0]


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM", family="Recurrent")
def lstm(operator: Operator) -> Value:
    return _lstm(operator, Cell.of(operator, 1, norms=20), (18, 19), backward=False)


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM", family="Recurrent")
def bidirectional_lstm(operator: Operator) -> list[Value]:
    if operator.tensor(39) is not None:
        raise InputError("an auxiliary input is not supported")
    both = [
        _lstm(operator, Cell.of(operator, first), states, backward=first > 1)
        for first, states in ((1, (35, 36)), (18, (37, 38)))
    ]
    return [op("Concat", *both, axis=2)] if operator.option("mergeOutputs") else both


@builtin("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", family="Recurrent")
def rnn(operator: Operator) -> Value:
    def step(x: Value, hidden: Value) -> list[Value]:
        total = op("Gemm", x, operator.input(1), operator.input(3), transB=1)
        return [ACTIVATIONS[operator.activation](op("Gemm", hidden, operator.input(2), total, transB=1))]

    if operator.kind == "RNN":
        (y,) = states = step(operator.input(0), _state(operator, 4, operator.input(0), 0))
    else:
        x = _in_time(operator, operator.input(0))
        y, *states = _scanned(step, x, [_state(operator, 4, x, 1)], backward=False)
        y = _in_time(operator, y)
    _keep(operator, [4], states)
    return y


def _lstm(operator: Operator, cell: Cell, indices: Sequence[int], *, backward: bool) -> Value:
    x = _in_time(operator, operator.input(0))
    states = [_state(operator, index, x, 1) for index in indices]
    plain = (
        "i" in cell.kernels
        and cell.projection is None
        and not cell.norms
        and cell.activation in _ONNX_ACTIVATIONS
    )
    # With Tanh, a cell that starts at zero moves by less than 1 a step.
    steps = x.shape[0]
    bounded = (
        cell.activation == "TANH"
        and _is_zero(states[1])
        and isinstance(steps, int)
        and steps <= cell.cell_clip
    )
    if plain and cell.cell_clip > 0 and not bounded:
        plain = (
            cell.cell_clip >= CONVERTER_CELL_CLIP
            and cell.activation == "TANH"
            and not operator.scope.importer.options.exact
        )
        if plain:
            operator.warn(
                f"LiteRT clips an LSTM's cell at {cell.cell_clip:g} and ONNX, like Keras, does not, so results "
                "differ once a cell has been that large. --exact keeps the clip, in a slower Loop."
            )
    y, *states = (
        cell.fused(x, states, backward=backward)
        if plain
        else _scanned(cell.step, x, states, backward=backward)
    )
    _keep(operator, indices, states)
    return _in_time(operator, y)


def _scanned(step: Step, x: Value, states: Sequence[Value], *, backward: bool) -> list[Value]:
    """The outputs of all steps, then the last states."""

    def flipped(sequence: Value) -> Value:
        return op("Slice", sequence, [-1], [np.iinfo(np.int64).min], [0], [-1]) if backward else sequence

    def body(time: Value, condition: Value, *states: Value) -> list[Value]:
        following = step(op("Gather", inputs, time), *states)
        return [condition, *following, following[0]]

    inputs = flipped(x)
    *last, y = loop(scalar(length(x, 0)), None, states, body)
    return [flipped(y), *last]


def _in_time(operator: Operator, sequence: Value) -> Value:
    """Between the operator's own layout and time, batch, features."""
    return sequence if operator.option("timeMajor") else transpose(sequence, _TIME_FIRST)


def _state(operator: Operator, index: int, x: Value, batch_axis: int) -> Value:
    """A state that starts at zero has one row for each of the input's, however many the file declares."""
    state, tensor = operator.input(index), operator.tensor(index)
    if operator.source.inputs[index] not in operator.scope.values and tensor.isVariable:
        operator.warn(
            "LiteRT keeps the state of recurrent layers between calls unless it is reset. The result starts "
            "from zero each time. To carry a state on, name its tensor with both --input and --output."
        )
        zero = np.zeros(1, np.float32)
        return op("ConstantOfShape", joined(length(x, batch_axis), state.size(-1)), value=zero)
    return state


def _is_zero(state: Value) -> bool:
    filling = state.made_by("ConstantOfShape")
    return filling is not None and not np.any(filling.attr("value", 0))


def _keep(operator: Operator, indices: Sequence[int], states: Sequence[Value]) -> None:
    for index, state in zip(indices, states, strict=True):
        if operator.tensor(index).isVariable:
            operator.scope.store(operator.source.inputs[index], state)


def _parameter(operator: Operator, index: int) -> Array | None:
    """In real numbers, since ONNX has no quantized recurrent operators."""
    if (tensor := operator.tensor(index)) is None:
        return None
    if (array := evaluated(operator.raw(index))) is None:
        raise InputError(f"its weights {tensor.name!r} are not constant")
    quantization = quantization_of(tensor)
    return None if not array.size else quantization.real(array) if quantization else array


def _clipped(x: Value, bound: float) -> Value:
    return op("Clip", x, -bound, bound) if bound > 0 else x
