"""The phases of the lowering, and the folding that runs in all of them.

Each required phase ends because a rule only ever makes operators that stand lower than its root: a
composite becomes primitives, a primitive becomes a plainer one, and the plainest becomes a builtin.
"""

import math
from functools import partial

from graphport.graph import Node, Value
from graphport.ops import Operand, constant, kernels, op
from graphport.ops.tflite import DOMAIN
from graphport.rewrite import ANY, NO_MATCH, Outcome, Phase, rule

#: Runs beside each of the others.
CONSTANTS = Phase("tflite constants", priced=False, required=True)
#: Before layouts are chosen: whatever is bound to channels-first in ONNX.
LAYERS = Phase("tflite layers", priced=False, required=True)
#: If and Loop, whose bodies are copied and so should be lowered afterwards.
CONTROL = Phase("tflite control flow", priced=False, required=True)
#: After layouts are chosen: standard operators into the standard forms that one builtin can take.
PRIMITIVES = Phase("tflite primitives", priced=False, required=True)
#: Standard operators into builtins.
SELECTION = Phase("tflite selection", priced=False, required=True)
#: Float builtins between quantizers into integer builtins.
INTEGERS = Phase("tflite int8", priced=False, required=True)
#: Steps that run on their own, each at its place.
SINGLE = Phase("tflite passes", priced=False, required=True)
#: Optional: forms that run faster, and fewer builtins for the same work.
FORMS = Phase("tflite forms", priced=False)
FUSION = Phase("tflite fusion")

layer = partial(rule, exact=False, phase=LAYERS)
primitive = partial(rule, exact=False, phase=PRIMITIVES)
selection = partial(rule, exact=True, phase=SELECTION)

#: A fold may make this many elements, or as many as it reads.
FOLDED_ELEMENTS = 4096


@rule(ANY, exact=True, phase=CONSTANTS)
def fold_while_lowering(node: Node) -> Outcome:
    """op(constants) = a constant, unless that is much larger"""
    if node.domain == DOMAIN:
        return NO_MATCH
    if all(value.constant is not None for value in node.outputs):
        return [constant(value.array) for value in node.outputs]
    if any(value.constant is None for value in node.given) or not all(v.is_static for v in node.outputs):
        return NO_MATCH
    shapes, arrays = [value.static_shape for value in node.outputs], [value.array for value in node.given]
    if sum(map(math.prod, shapes)) > max(FOLDED_ELEMENTS, sum(value.array.size for value in set(node.given))):
        return NO_MATCH
    results = kernels.run_kernel(node, shapes, arrays)
    return [constant(array) for array in results] if results else NO_MATCH


def computed(kind: str, /, *inputs: Operand, **attributes: object) -> Value:
    """Like `op`, but a constant at once if the inputs are."""
    value = op(kind, *inputs, **attributes)
    assert value.node is not None
    folded = fold_while_lowering(value.node)
    return (folded[0] if isinstance(folded, list) else None) or value
