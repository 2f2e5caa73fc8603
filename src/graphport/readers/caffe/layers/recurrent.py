"""LSTM and RNN.

Before each step, Caffe multiplies the state of every stream by that step's `cont`, so a 0 restarts the
stream. ONNX's recurrent operators cannot do that. They serve if `cont` is known to be 1 after the first
step; otherwise the layer becomes a Loop.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from graphport.errors import InputError
from graphport.graph import Array, Size, Value
from graphport.ops import constant, multi, op
from graphport.ops.evaluation import evaluated
from graphport.ops.lengths import joined, lengths
from graphport.readers.caffe.registry import Layer, layer
from graphport.readers.caffe.shapes import require_rank, require_shape, rows
from graphport.readers.recurrence import Gates, fused, scanned

#: From the gates before their activation, and the states after `h`, to all new states.
_Cell = Callable[..., Sequence[Value]]


class _Recurrence(NamedTuple):
    x: Value  # (time, stream, features)
    cont: Value  # (time, stream)
    static: Value | None  # (stream, features)
    states: list[Value]  # each (1, stream, units); none unless they are exposed
    input_weights: Array
    bias: Array
    static_weights: Array | None
    state_weights: Array


@layer("LSTM", block="recurrent_param", bottoms=(2, 5))
def lstm(layer: Layer) -> list[Value]:
    """With `cont` resets, a static input and `expose_hidden`. One LSTM node if `cont` is constant 1 after step 0."""
    net, _ = _read(layer, gates=4, state_count=2)

    def cell(gates: Value, c: Value) -> list[Value]:
        units = net.state_weights.shape[1]
        openings, candidate = multi("Split", 2, gates, [3 * units, units], axis=1)
        i, f, o = multi("Split", 3, op("Sigmoid", openings), [units] * 3, axis=1)
        c = op("Add", op("Mul", f, c), op("Mul", i, op("Tanh", candidate)))
        return [op("Mul", o, op("Tanh", c)), c]

    # Caffe stores the gates as i, f, o, g and ONNX as i, o, f, g.
    return _fused(net, "LSTM", gate_order=[0, 2, 1, 3]) or _looped(net, cell, state_count=2)


@layer("RNN", block="recurrent_param", bottoms=(2, 4))
def rnn(layer: Layer) -> list[Value]:
    """The same options as LSTM. The top is a second tanh layer on the state."""
    units = layer.parameters.integer("num_output", least=1)
    net, (weights, bias) = _read(layer, gates=1, state_count=1, more_blobs=[(units, units), (units,)])

    def cell(gate: Value) -> list[Value]:
        return [op("Tanh", gate)]

    states, *last = _fused(net, "RNN", gate_order=[0]) or _looped(net, cell, state_count=1)
    return [op("Tanh", op("Add", op("MatMul", states, weights.T), bias)), *last]


def _read(
    layer: Layer, gates: int, state_count: int, more_blobs: Sequence[tuple[Size, ...]] = ()
) -> tuple[_Recurrence, list[Array]]:
    units = layer.parameters.integer("num_output", least=1)
    exposed = state_count if layer.parameters.flag("expose_hidden", False) else 0
    sequence, cont, *others = layer.bottoms
    if len(others) - exposed not in (0, 1):
        raise InputError(f"it needs {2 + exposed} bottoms, or {3 + exposed} with a static input.")
    x = rows(require_rank(sequence, 2), 2)
    require_shape("cont", cont, x.shape[:2])
    static = rows(require_rank(others.pop(0), 1)) if len(others) > exposed else None
    for state in others:
        require_shape("initial state", state, (1, x.shape[1], units))
    width = gates * units
    shapes: list[tuple[Size, ...]] = [(width, x.shape[2]), (width,), (width, units), *more_blobs]
    if static:
        require_shape("static input", static, (x.shape[1], static.shape[1]))
        shapes.insert(2, (width, static.shape[1]))
    input_weights, bias, *blobs = layer.blobs(*shapes)
    static_weights = blobs.pop(0) if static else None
    return _Recurrence(x, cont, static, others, input_weights, bias, static_weights, blobs[0]), blobs[1:]


def _fused(net: _Recurrence, kind: str, gate_order: list[int]) -> list[Value] | None:
    cont = evaluated(net.cont)
    if cont is None or (cont[1:] != 1).any():
        return None

    def reordered(blob: Array) -> Array:
        return blob.reshape(len(gate_order), -1)[gate_order].reshape(blob.shape)

    x, weights = net.x, net.input_weights
    if net.static and net.static_weights is not None:
        x = op("Concat", x, op("Expand", net.static, joined(lengths(x, 0, 1), 1, 1)), axis=2)
        weights = np.hstack([weights, net.static_weights])
    gates = Gates(reordered(weights), reordered(net.state_weights), reordered(net.bias))
    return fused(kind, x, gates, [op("Mul", state, cont[0, :, None]) for state in net.states])


def _looped(net: _Recurrence, cell: _Cell, state_count: int) -> list[Value]:
    # What does not depend on the state is computed for all steps at once.
    drive = op("Add", op("MatMul", net.x, net.input_weights.T), net.bias)
    if net.static:
        drive = op("Add", drive, op("Gemm", net.static, net.static_weights, transB=1))
    cont, state_weights = op("Unsqueeze", net.cont, [2]), constant(net.state_weights)

    def step(drive: Value, keep: Value, *states: Value) -> Sequence[Value]:
        h, *rest = (op("Mul", state, keep) for state in states)
        return cell(op("Gemm", h, state_weights, drive, transB=1), *rest)

    zeros = op("ConstantOfShape", joined(lengths(net.x, 1, 2), state_weights.size(1)))
    initial = [op("Squeeze", state, [0]) for state in net.states] or [zeros] * state_count
    y, *last = scanned(step, [drive, cont], initial)
    return [y, *(op("Unsqueeze", state, [0]) for state in last if net.states)]
