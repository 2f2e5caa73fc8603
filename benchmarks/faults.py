"""Small faults, and how to plant one in what a real rule builds. `verifier.py` measures with them."""

import collections
import contextlib
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import numpy as np

from graphport.graph.traversal import upstream
from graphport.ops import constant
from graphport.rewrite import Editor, Step
from graphport.targets.tflite.builtins import READS

PAIRS = """Add:Sub Mul:Div Max:Min Sigmoid:Tanh ReduceMean:ReduceSum Floor:Ceil Less:Greater ADD:SUB MUL:DIV
    MAXIMUM:MINIMUM LOGISTIC:TANH MEAN:SUM RELU:RELU6 MAX_POOL_2D:AVERAGE_POOL_2D"""
LOOKALIKES = dict(pair.split(":") for pair in PAIRS.split())
HAVE_A_BIAS = {"Conv", "ConvTranspose", "Gemm", "LayerNormalization", "FULLY_CONNECTED"}
MOST_PLANTS = 3  # in one conversion; a spoiled rule may otherwise match its own result forever


def constant_fault(kinds, change):
    """A fault in the last constant of one of these NumPy kinds that a node reads."""

    def plant(node):
        for place, value in reversed(list(enumerate(node.inputs))):
            if value is not None and value.is_stored and value.array.dtype.kind in kinds and value.array.size:
                changed = np.asarray(change(np.array(value.array)), value.array.dtype)
                if not np.array_equal(changed, value.array):
                    node.inputs[place] = constant(changed)
                    node.inputs[place].notes = value.notes
                    return True
        return False

    return plant


def quantizer_fault(place, change):
    """A fault in one parameter of a QuantizeLinear or DequantizeLinear."""

    def plant(node):
        value = node.optional(place) if node.op_type in ("QuantizeLinear", "DequantizeLinear") else None
        if value is None or not value.is_stored:
            return False
        node.inputs[place] = constant(np.asarray(change(value.array), value.array.dtype))
        return True

    return plant


def attribute_fault(wanted, change):
    """A fault in the attribute of this name, or in the first of this type, that `change` changes."""

    def plant(node):
        for name, value in node.attributes.items():
            if wanted in (name, type(value)) and (changed := change(value)) != value:
                node.attributes = {**node.attributes, name: changed}
                return True
        return False

    return plant


def last_element_off(array):
    array.flat[-1] += 0.05 * np.abs(array[np.isfinite(array)]).max(initial=0)
    return array


def drop_the_bias(node):
    return node.op_type in HAVE_A_BIAS and len(node.inputs) == 3 and bool(node.inputs.pop())


def swap_the_operands(node):
    if node.op_type.upper() not in ("SUB", "DIV", "CONCAT", "CONCATENATION") or len(node.inputs) < 2:
        return False
    node.inputs[0], node.inputs[1] = node.inputs[1], node.inputs[0]
    return True


def take_a_lookalike(node):
    if other := LOOKALIKES.get(node.op_type):
        node.kind, node.op_type = node.kind.removesuffix(node.op_type) + other, other
    return bool(other)


def coarser(scales):
    return scales and replace(scales, steps=tuple(1.005 * step for step in scales.steps))


#: Each changes a node, and says whether it could.
FAULTS = {
    "a constant 0.1% too large": constant_fault("f", lambda array: array * 1.001),
    "one element of a constant off": constant_fault("f", last_element_off),
    "a constant in reverse order": constant_fault("fi", np.flip),
    "a bias dropped": drop_the_bias,
    "operands swapped": swap_the_operands,
    "a similar operator": take_a_lookalike,
    "a float attribute doubled": attribute_fault(float, lambda value: 2 * value),
    "two axes swapped": attribute_fault("perm", lambda perm: (*perm[:-2], *perm[:-3:-1])),
    "padding on the other side": attribute_fault("pads", lambda pads: pads[::-1]),
    "the axis before": attribute_fault("axis", lambda axis: axis - 1),
    "another fused activation": attribute_fault(str, lambda n: {"RELU": "RELU6", "RELU6": "RELU"}.get(n, n)),
    "the weights' scale 0.5% too large": attribute_fault(READS, lambda r: (r[0], *map(coarser, r[1:]))),
    "a quantizer's scale 0.5% too large": quantizer_fault(1, lambda scale: scale * 1.005),
    "a quantizer's zero point off by one": quantizer_fault(
        2, lambda zero: np.where(zero > 0, zero - 1, zero + 1)
    ),
}


class Planted(NamedTuple):
    step: Step
    fault: str


@contextlib.contextmanager
def spoiled(faults_for):
    """Spoil the first edit that can take one of `faults_for(step)`, and that step's later edits in the same way.

    Yields a list, which then holds what was planted.
    """
    commit, planted, counts = Editor._commit, [], collections.Counter()

    def spoiling(editor, replacements, effect):
        faults = faults_for(editor.step)
        if planted:
            faults = [planted[0].fault] if editor.step is planted[0].step else []
        if faults and counts[editor] < MOST_PLANTS:
            added = upstream(replacements.values(), lambda node: not editor.is_live(node))
            if fault := next((fault for fault in faults if any(map(FAULTS[fault], added))), None):
                planted.append(Planted(editor.step, fault))
                counts[editor] += 1
        commit(editor, replacements, effect)

    with mock.patch.object(Editor, "_commit", spoiling):
        yield planted
