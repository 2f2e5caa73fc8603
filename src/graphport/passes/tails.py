"""ONNX Runtime's Sigmoid is within 1e-7 of a small result, where the other runtimes keep its digits.

That shows once a logarithm is taken. The pass runs after all optimization, which would make it a Sigmoid again.
"""

import numpy as np

from graphport.graph.traversal import upstream
from graphport.ops import op, traits
from graphport.rewrite import Editor, graph_pass

#: These keep a small number small.
_BETWEEN = traits.RESHAPES | traits.kinds(
    "Add Clip Concat Gather Max Min Mul Pow Slice Split Transpose Where"
)


@graph_pass(exact=False, required=True)
def keep_tail_of_sigmoid(editor: Editor) -> None:
    """From another format, a Sigmoid whose logarithm is taken = 1 / (1 + exp(-x))"""
    if editor.model.header is not None:
        return
    arguments = [node.input(0) for node in editor.nodes() if node.kind == "Log"]
    arguments += [x for node in upstream(arguments, lambda node: node.kind in _BETWEEN) for x in node.given]
    for y in dict.fromkeys(arguments):
        if (sigmoid := y.made_by("Sigmoid")) and y.facts.dtype == np.float32:
            editor.replace({y: op("Reciprocal", op("Add", op("Exp", op("Neg", sigmoid.input(0))), 1))})
