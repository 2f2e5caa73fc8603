"""Brevitas's QuantLSTMCell, which despite its name is a whole layer in one direction.

With a quantizer Q of its own at each place, and the cell state's used three times, a step is

    i, f, o = Q(sigmoid(Q(x W' + h R' + b))),    g = Q(tanh(Q(x W' + h R' + b)))
    c = Q(Q(f c) + Q(i g)),                      h = Q(o Q(tanh(c)))

The inputs are x, h and c; W, R and b for the gates i, f, g and o; and a scale, a zero point and a bit width
for each quantizer. The outputs are every h, in the order of x, and the last h and c.
"""

from collections.abc import Sequence

from graphport.errors import InputError
from graphport.graph import Facts, Node, Value
from graphport.ops import constant, loop, op, transpose
from graphport.ops.lengths import flipped
from graphport.ops.qonnx import kinds
from graphport.ops.qonnx.staircase import ROUNDINGS
from graphport.ops.shapes.registry import infers, like

#: In the order of their inputs. Each name also begins those of the quantizer's attributes.
QUANTIZERS = (
    "output",
    "cell_state",
    "input_acc",
    "forget_acc",
    "cell_acc",
    "output_acc",
    "input_sigmoid",
    "forget_sigmoid",
    "cell_tanh",
    "output_sigmoid",
    "hidden_state_tanh",
)
#: In the order of their weights, each with its activation.
GATES = {"input": "Sigmoid", "forget": "Sigmoid", "cell": "Tanh", "output": "Sigmoid"}
_KERNELS, _RECURRENT, _BIASES, _PARAMETERS = 3, 7, 11, 15
#: The opset from which a Slice can go backward.
REVERSE_SINCE = 10
INPUT_COUNT = _PARAMETERS + 3 * len(QUANTIZERS)


def time_axis(node: Node) -> int:
    return 1 if node.attr("batch_first", 0) else 0


def _attributes(node: Node, quantizer: str) -> dict[str, int | str]:
    """Those of the Quant that a quantizer stands for."""
    # Brevitas writes `narrow_range` for the output gate's sigmoid, and `narrow` for all others.
    narrow = node.attr(f"{quantizer}_narrow", node.attr(f"{quantizer}_narrow_range"))
    signed, mode = node.attr(f"{quantizer}_signed"), node.attr(f"{quantizer}_rounding_mode", "ROUND")
    for name, value in (("narrow", narrow), ("signed", signed)):
        if value not in (0, 1):
            raise InputError(f"{_label(node)} needs the attribute {quantizer}_{name}, as 0 or 1")
    if str(mode).upper() not in ROUNDINGS:
        raise InputError(
            f"{_label(node)} has the {quantizer}_rounding_mode {mode!r}, which is none of {', '.join(ROUNDINGS)}"
        )
    return {"narrow": narrow, "signed": signed, "rounding_mode": mode}


def _label(node: Node) -> str:
    return f"the QuantLSTMCell of {node.given[0].label}" if node.given else "a QuantLSTMCell"


@infers(kinds.QUANT_LSTM)
def quant_lstm(node: Node) -> list[Facts]:
    if not len(node.given) == len(node.inputs) == INPUT_COUNT:
        raise InputError(f"{_label(node)} has {len(node.given)} inputs, and needs {INPUT_COUNT}")
    for quantizer in QUANTIZERS:
        _attributes(node, quantizer)
    x, recurrent = node.input(0), node.input(_RECURRENT)
    if x.facts.shape is None or recurrent.facts.shape is None:
        return [Facts(x.facts.dtype)] * len(node.outputs)
    if x.rank != 3 or recurrent.rank != 2:
        raise InputError(f"{_label(node)} needs a sequence of 3 axes, and matrices as its weights")
    batch, units = x.shape[1 - time_axis(node)], recurrent.shape[0]
    wanted = [(batch, units)] * 2 + [(units, x.shape[2])] * 4 + [(units, units)] * 4
    for index, (value, shape) in enumerate(zip(node.given[1:_BIASES], wanted, strict=True), 1):
        given = shape if value.facts.shape is None else value.shape
        pairs = zip(given, shape, strict=False)
        if len(given) != 2 or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
            raise InputError(
                f"{_label(node)} needs the shape {list(shape)} at input {index}, not {list(given)}"
            )
    return [like(x, (*x.shape[:2], units)), *[like(x, (batch, units))] * 2][: len(node.outputs)]


class _Layer:
    """A node's step in Quant and standard operators."""

    def __init__(self, node: Node) -> None:
        self._node = node
        # Coupled gates have no forget gate of their own: its inputs repeat those of the input gate.
        self._gates = {
            gate: place for place, gate in enumerate(GATES) if gate != "forget" or not node.attr("cifg", 0)
        }
        self._recurrent = [self._matrix(_RECURRENT + place) for place in self._gates.values()]
        #: x W' of each gate, for all steps at once.
        self.projections = [
            op("MatMul", node.input(0), self._matrix(_KERNELS + place)) for place in self._gates.values()
        ]

    def _matrix(self, index: int) -> Value:
        return transpose(self._node.input(index), [1, 0])

    def _quantized(self, x: Value, quantizer: str) -> Value:
        first = _PARAMETERS + 3 * QUANTIZERS.index(quantizer)
        return op(kinds.QUANT, x, *self._node.given[first : first + 3], **_attributes(self._node, quantizer))

    def step(self, projected: Sequence[Value], hidden: Value, cell: Value) -> tuple[Value, Value]:
        """The next states, from one step of each projection."""
        quantized, gates = self._quantized, {}
        for (gate, place), term, matrix in zip(self._gates.items(), projected, self._recurrent, strict=True):
            total = op(
                "Add", op("Add", term, op("MatMul", hidden, matrix)), self._node.input(_BIASES + place)
            )
            activated = op(GATES[gate], quantized(total, f"{gate}_acc"))
            gates[gate] = quantized(activated, f"{gate}_{GATES[gate].lower()}")
        if "forget" not in gates:
            one = quantized(constant(1, hidden.dtype), "input_sigmoid")
            gates["forget"] = op("Sub", one, gates["input"])
        kept = quantized(op("Mul", gates["forget"], cell), "cell_state")
        added = quantized(op("Mul", gates["input"], gates["cell"]), "cell_state")
        cell = quantized(op("Add", kept, added), "cell_state")
        squashed = quantized(op("Tanh", cell), "hidden_state_tanh")
        return quantized(op("Mul", gates["output"], squashed), "output"), cell


def as_loop(node: Node, opset: int) -> list[Value]:
    """The node's outputs by a Loop over Quant and standard operators, for a sequence of any length."""
    layer, axis, is_reversed = _Layer(node), time_axis(node), node.attr("reverse_input", 0)
    count = op("Gather", op("Shape", node.input(0)), axis)
    last = op("Sub", count, 1)

    def body(step: Value, condition: Value, hidden: Value, cell: Value) -> list[Value]:
        time = op("Sub", last, step) if is_reversed else step
        hidden, cell = layer.step([op("Gather", p, time, axis=axis) for p in layer.projections], hidden, cell)
        return [condition, hidden, cell, hidden, *([time] if is_reversed and opset < REVERSE_SINCE else [])]

    hidden, cell, y, *times = loop(count, None, node.given[1:3], body)
    if is_reversed:
        y = op("Gather", y, *times) if times else flipped(y, 0)
    return [transpose(y, [1, 0, 2]) if axis else y, hidden, cell][: len(node.outputs)]


def unrolled(node: Node) -> list[Value]:
    """The same with a copy of the step for each time, for a sequence of a known length of at least 1."""
    layer, axis = _Layer(node), time_axis(node)
    times = range(node.input(0).size(axis))
    hidden, cell = node.given[1:3]
    rows = {}
    for time in reversed(times) if node.attr("reverse_input", 0) else times:
        hidden, cell = layer.step([op("Gather", p, time, axis=axis) for p in layer.projections], hidden, cell)
        rows[time] = op("Unsqueeze", hidden, [axis])
    return [op("Concat", *(rows[time] for time in times), axis=axis), hidden, cell][: len(node.outputs)]
