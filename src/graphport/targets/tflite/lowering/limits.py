"""How large a symbolic size can be in LiteRT, which counts a tensor's elements in 32 bits.

A size that divides the element count of a tensor is at most 2**31 over that tensor's fixed sizes. This holds
whatever the inputs are, unless that tensor is empty.
"""

import math
from functools import cache

from graphport.graph import Model, Node, Size, sizes
from graphport.graph.sizes import Symbolic
from graphport.ops.ranges import Range, Ranges
from graphport.targets.tflite.lowering.extents import INT32_MAX

INT32_RANGE = Range(-INT32_MAX - 1, INT32_MAX, integer=True)


def ranges_in_litert(model: Model, nodes: list[Node]) -> Ranges:
    """The analysis of ranges, with the bounds that the tensors of this model put on its sizes."""
    always_made = [value for node in nodes if node.graph is model.graph for value in node.outputs]
    fixed: dict[Size, int] = {}
    for shape in {value.facts.shape for value in (*model.graph.inputs, *always_made)}:
        varying = sizes.product(size for size in shape or () if not isinstance(size, int))
        numbers = math.prod(size for size in shape or () if isinstance(size, int))
        fixed[varying] = max(fixed.get(varying, 1), numbers)

    @cache
    def as_a_factor(size: Size) -> float:
        counts = (n for varying, n in fixed.items() if sizes.exact_quotient(varying, size) is not None)
        return INT32_MAX // count if (count := max(counts, default=0)) else math.inf

    def largest(size: Size) -> float:
        assert isinstance(size, Symbolic)
        terms = (abs(n) * (as_a_factor(Symbolic({part: 1})) if part else 1) for part, n in size.terms.items())
        return min(as_a_factor(size), sum(terms))

    ranges = Ranges(largest, most_elements=INT32_MAX)
    for node in nodes:
        if node.op_type == "WHILE":  # a step is taken only while the counter is below a 32-bit number
            ranges.assume(node.attr("body").inputs[0], Range(0, INT32_MAX - 1, integer=True))
    return ranges
