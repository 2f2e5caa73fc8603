"""LSTM and RNN layers. A plain LSTM becomes ONNX's; one that this cannot express becomes a Loop over its cell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphport.errors import InputError
from graphport.graph import Array, Value
from graphport.ops import multi, op, transpose
from graphport.ops.evaluation import evaluated
from graphport.ops.lengths import flipped, joined, length, reshaped
from graphport.ops.quantization import Quantization
from graphport.readers import recurrence
from graphport.readers.tflite.operator import ACTIVATIONS, Operator, builtin
from graphport.readers.tflite.tensors import quantization_of

_NORM_EPSILON = 1e-8
_ONNX_ACTIVATIONS = {"RELU": "Relu", "TANH": "Tanh"}
_TIME_FIRST = (1, 0, 2)

# Places among the inputs. The weights of a cell are listed by `Cell.of`, from the first on.
_LSTM_WEIGHTS, _LSTM_STATES, _LSTM_NORMS = 1, (18, 19), 20
_BACKWARD_WEIGHTS, _FORWARD_STATES, _BACKWARD_STATES, _AUXILIARY_INPUT = 18, (35, 36), (37, 38), 39
_RNN_STATE = 4

#: By gate: input, forget, cell and output. A gate without a tensor is left out.
Gates = dict[str, Array]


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
    #: An integer LSTM rounds and saturates its two states in every step.
    grids: tuple[Quantization | None, Quantization | None] = (None, None)

    @staticmethod
    def of(operator: Operator, first: int, states: Sequence[int], norms: int | None = None) -> Cell:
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
            grids=(operator.quantization(states[0]), operator.quantization(states[1])),
        )

    def step(self, x: Value, hidden: Value, cell: Value) -> list[Value]:
        def stacked(gates: Gates) -> Array:
            return np.concatenate([gates[name] for name in self.kernels]).T

        sums = op(
            "Add", op("MatMul", x, stacked(self.kernels)), op("MatMul", hidden, stacked(self.recurrent))
        )
        sums = sums if self.norms else op("Add", sums, stacked(self.biases))
        count = len(self.kernels)
        totals = dict(zip(self.kernels, multi("Split", count, sums, axis=1, num_outputs=count), strict=True))

        def gate(name: str, cell: Value) -> Value:
            total = totals[name]
            if name in self.peepholes:
                total = op("Add", total, op("Mul", cell, self.peepholes[name]))
            if self.norms:
                total = op("LayerNormalization", total, self.norms[name], epsilon=_NORM_EPSILON)
                total = op("Add", total, self.biases[name])
            return total

        squash = ACTIVATIONS[self.activation]
        forget = op("Sigmoid", gate("f", cell))
        admit = op("Sigmoid", gate("i", cell)) if "i" in self.kernels else op("Sub", 1, forget)
        cell = op("Add", op("Mul", forget, cell), op("Mul", admit, squash(gate("c", cell))))
        cell = _saturated(_clipped(cell, self.cell_clip), self.grids[1])
        output = op("Mul", op("Sigmoid", gate("o", cell)), squash(cell))
        if self.projection is not None:
            output = op("MatMul", output, self.projection.T)
            output = output if self.projection_bias is None else op("Add", output, self.projection_bias)
            output = _clipped(output, self.projection_clip)
        return [_rounded(output, self.grids[0]), cell]

    def fused(self, x: Value, states: Sequence[Value], *, backward: bool) -> list[Value]:
        def stacked(gates: Gates, order: str = "iofc") -> Array:
            return np.concatenate([gates[name] for name in order])

        peepholes = stacked(self.peepholes, "iof") if self.peepholes else None
        gates = recurrence.Gates(
            stacked(self.kernels), stacked(self.recurrent), stacked(self.biases), peepholes
        )
        initial = [None if _is_zero(state) else op("Unsqueeze", state, [0]) for state in states]
        squash = _ONNX_ACTIVATIONS[self.activation]
        activations = None if squash == "Tanh" else ["Sigmoid", squash, squash]
        direction = "reverse" if backward else None
        y, *last = recurrence.fused("LSTM", x, gates, initial, direction=direction, activations=activations)
        return [y, *(op("Squeeze", state, [0]) for state in last)]

    def looped(self, x: Value, states: Sequence[Value], *, backward: bool) -> list[Value]:
        y, *last = recurrence.scanned(self.step, [flipped(x, 0) if backward else x], states)
        return [flipped(y, 0) if backward else y, *last]


@builtin("LSTM", family="Recurrent")
def lstm_step(operator: Operator) -> Value:
    x, cell = operator.input(0), Cell.of(operator, _LSTM_WEIGHTS, _LSTM_STATES, _LSTM_NORMS)
    states = cell.step(x, *(_state(operator, index, x, 0) for index in _LSTM_STATES))
    _keep(operator, _LSTM_STATES, states)
    return states[0]


@builtin("UNIDIRECTIONAL_SEQUENCE_LSTM", family="Recurrent")
def lstm(operator: Operator) -> Value:
    return _lstm(
        operator, Cell.of(operator, _LSTM_WEIGHTS, _LSTM_STATES, _LSTM_NORMS), _LSTM_STATES, backward=False
    )


@builtin("BIDIRECTIONAL_SEQUENCE_LSTM", family="Recurrent")
def bidirectional_lstm(operator: Operator) -> list[Value]:
    if operator.tensor(_AUXILIARY_INPUT) is not None:
        raise InputError("an auxiliary input is not supported")
    both = [
        _lstm(operator, Cell.of(operator, _LSTM_WEIGHTS, _FORWARD_STATES), _FORWARD_STATES, backward=False),
        _lstm(
            operator, Cell.of(operator, _BACKWARD_WEIGHTS, _BACKWARD_STATES), _BACKWARD_STATES, backward=True
        ),
    ]
    return [op("Concat", *both, axis=2)] if operator.option("mergeOutputs") else both


@builtin("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", family="Recurrent")
def rnn(operator: Operator) -> Value:
    def step(x: Value, hidden: Value) -> list[Value]:
        total = op("Gemm", x, operator.input(1), operator.input(3), transB=1)
        return [ACTIVATIONS[operator.activation](op("Gemm", hidden, operator.input(2), total, transB=1))]

    if operator.kind == "RNN":
        (y,) = states = step(operator.input(0), _state(operator, _RNN_STATE, operator.input(0), 0))
    else:
        x = _in_time(operator, operator.input(0))
        y, *states = recurrence.scanned(step, [x], [_state(operator, _RNN_STATE, x, 1)])
        y = _in_time(operator, y)
    _keep(operator, [_RNN_STATE], states)
    return y


@builtin("SVDF", family="Recurrent")
def svdf(operator: Operator) -> Value:
    """Each filter remembers its latest features and weighs them over time. `rank` filters add up to a unit."""
    x, (features, times, bias) = operator.input(0), (_parameter(operator, index) for index in (1, 2, 3))
    if features is None or times is None or operator.option("rank") < 1:
        raise InputError("it lacks its weights or its rank")
    (filters, memory), grid = times.shape, operator.quantization(_RNN_STATE)
    past = reshaped(_state(operator, _RNN_STATE, x, 0), -1, filters, memory)
    newest = op("Unsqueeze", _rounded(op("MatMul", x, features.T), grid), [2])
    state = op("Concat", op("Slice", past, [1], [memory], [2]), newest, axis=2)
    _keep(operator, [_RNN_STATE], [reshaped(state, -1, filters * memory)])
    units = reshaped(
        op("Mul", state, times), -1, filters // operator.option("rank"), operator.option("rank") * memory
    )
    y = op("ReduceSum", units, [2], keepdims=0)
    y = y if bias is None else op("Add", y, bias)
    return y if grid else ACTIVATIONS[operator.activation](y)  # the integer kernel applies none


def _lstm(operator: Operator, cell: Cell, indices: Sequence[int], *, backward: bool) -> Value:
    x = _in_time(operator, operator.input(0))
    states = [_state(operator, index, x, 1) for index in indices]
    is_plain = "i" in cell.kernels and cell.projection is None and not cell.norms and not any(cell.grids)
    fuses = is_plain and cell.activation in _ONNX_ACTIVATIONS and _never_clips(cell, x, states[1])
    y, *states = (cell.fused if fuses else cell.looped)(x, states, backward=backward)
    _keep(operator, indices, states)
    return _in_time(operator, y)


def _never_clips(cell: Cell, x: Value, start: Value) -> bool:
    """ONNX's LSTM cannot clip its cell. With Tanh, the cell moves by less than 1 a step."""
    steps = x.shape[0]
    is_short = isinstance(steps, int) and steps <= cell.cell_clip
    return not cell.cell_clip > 0 or (cell.activation == "TANH" and _is_zero(start) and is_short)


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


def _rounded(x: Value, grid: Quantization | None) -> Value:
    """Steps of 16 bits are too fine to matter, and ONNX has them only from opset 21."""
    return grid.dequantize(grid.quantize(x)) if grid and grid.dtype.itemsize == 1 else _saturated(x, grid)


def _saturated(x: Value, grid: Quantization | None) -> Value:
    if grid is None:
        return x
    limits = np.iinfo(grid.dtype)
    return op("Clip", x, *(float((code - grid.zero) * grid.step) for code in (limits.min, limits.max)))
