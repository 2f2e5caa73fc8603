"""Products with a lone 0. XNNPACK takes their results for that one number, and so a MAXIMUM of them for a clamp."""

import numpy as np

from graphport.graph import Node
from graphport.ops import constant
from graphport.rewrite import NO_MATCH, Outcome, rule
from graphport.targets.tflite.builtins import builtin, kinds, rebuild_builtin


@rule(*kinds("DIV", "MUL"), exact=True, required=True)
def spread_zero_factor(node: Node) -> Outcome:
    """x * 0 and 0 / x get a 0 for each entry of an axis, or else x - x for it, so that XNNPACK keeps their shape"""
    y = node.output
    for place, zero in enumerate(node.given[: 2 if node.op_type == "MUL" else 1]):
        if y.dtype != np.float32 or zero.constant is None or zero.array.size != 1 or zero.array.any():
            continue
        x = node.input(1 - place)
        fixed = [(size, axis) for axis, size in enumerate(y.shape) if isinstance(size, int) and size > 1]
        if fixed:
            size, axis = min(fixed)
            zeros = constant(np.full([size if at == axis else 1 for at in range(y.rank)], zero.array.flat[0]))
        else:
            finite = builtin("TANH", x, facts=x.facts.without_contents())  # an infinity less itself is NaN
            zeros = builtin("SUB", finite, finite, facts=finite.facts)
            if x.rank < y.rank:  # the 0 gave the result its rank
                continue
        return rebuild_builtin(node, [zeros, x])
    return NO_MATCH
