"""QuantLSTMCell, which Brevitas writes but neither QONNX's executor nor FINN nor hls4ml runs."""

from graphport.errors import InputError
from graphport.graph import Node, NotKnown
from graphport.ops.qonnx import kinds, lstm
from graphport.rewrite import Context, Decline, Outcome, rule

#: Each step is some 40 nodes.
MAX_UNROLLED_STEPS = 64


@rule(kinds.QUANT_LSTM, exact=True, checks_cost=False)
def unroll_quant_lstm(node: Node) -> Outcome:
    """QuantLSTMCell = its steps in Quant and standard operators, which QONNX's tools run"""
    steps = node.input(0).shape[lstm.time_axis(node)]
    if not isinstance(steps, int) or not 0 < steps <= MAX_UNROLLED_STEPS:
        return Decline(
            f"only a fixed length of 1 to {MAX_UNROLLED_STEPS} steps is unrolled, and it has {steps}"
        )
    return lstm.unrolled(node)


@rule(kinds.QUANT_LSTM, exact=True, required=True)
def expand_quant_lstm(node: Node, context: Context) -> Outcome:
    """QuantLSTMCell = a Loop over its step"""
    try:
        return lstm.as_loop(node, context.opset)
    except NotKnown as missing:
        raise InputError(f"{node.label} cannot be written in standard operators, since {missing}.") from None
