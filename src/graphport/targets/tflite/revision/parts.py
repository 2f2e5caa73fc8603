"""Divide a subgraph into the operators that stay as they are, and the parts between them that are rewritten.

An operator joins the earliest part that has all its inputs. Those that stay keep their order, so state is read
and written as before. Operators that only prepare constants belong to every part that needs them.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass

from graphport.readers.tflite.operators import entry_for
from graphport.readers.tflite.tensors import numbers
from graphport.targets.tflite.builtins import BUILTINS as WRITABLE
from graphport.targets.tflite.revision.linked import (
    File,
    Operator,
    Subgraph,
    Tensor,
    is_custom,
    scales_of,
    type_of,
)

#: The writer has no use for these, but they are forms of what it has, or vanish into their neighbours.
_PLAIN = frozenset(
    "BATCH_TO_SPACE_ND DENSIFY PACK RANK SELECT SPACE_TO_BATCH_ND SQUARED_DIFFERENCE UNPACK ZEROS_LIKE".split()
)
#: The writer has these, but reading takes them apart or loses their seeds.
_FUSED = frozenset(
    "DYNAMIC_UPDATE_SLICE IF NON_MAX_SUPPRESSION_V4 RANDOM_STANDARD_NORMAL RANDOM_UNIFORM RFFT2D WHILE".split()
) | {"SEGMENT_SUM", *(f"UNSORTED_SEGMENT_{name}" for name in ("MAX", "MIN", "PROD", "SUM"))}
_NOT_REAL = frozenset({"", "COMPLEX64", "COMPLEX128", "RESOURCE", "STRING", "VARIANT"})
#: The values of their inputs can decide the sizes of their results.
_SIZED_BY_DATA = frozenset({"IF", "READ_VARIABLE", "UNIQUE", "WHERE", "WHILE"})


def always_stays(operator: Operator) -> bool:
    """Fused, stateful, custom and unknown operators, and those with tensors that the graph cannot hold."""
    kind = operator.kind
    if (
        is_custom(operator)
        or kind in _FUSED
        or not entry_for(kind)
        or not (kind in WRITABLE or kind in _PLAIN)
    ):
        return True
    if _has_no_equal(operator):
        return True
    return not (operator.given and operator.outputs) or any(
        tensor.isVariable
        or type_of(tensor) in _NOT_REAL
        or getattr(tensor, "externalBuffer", 0)
        or (tensor.sparsity is not None and kind != "DENSIFY")
        for tensor in operator.tensors
    )


def _has_no_equal(operator: Operator) -> bool:
    """Forms of a builtin that the writer can only make with more operators, or with another kernel."""
    operands = operator.given
    if operator.kind == "SLICE":  # ONNX has ends in place of sizes
        return any(tensor.data is None for tensor in operands[1:])
    # The old dynamic-range kernels: for weights that are declared unsigned, and for a convolution with one scale.
    types = [type_of(tensor) for tensor in operands[:2]]
    if operator.kind == "CONV_2D" and types == ["FLOAT32", "INT8"]:
        return len((scales_of(operands[1]) or [()])[0]) == 1
    return types == ["FLOAT32", "UINT8"]


@dataclass(eq=False)
class Part(Subgraph):
    """It has the source's own tensors and operators, with those that prepare its constants first."""

    #: The inputs whose sizes of 1 may stand for any size.
    loose: Collection[Tensor] = ()

    def as_file(self) -> File:
        """A model of its own. Its inputs and outputs have names that differ."""
        twins = {tensor: copy.copy(tensor) for tensor in self.tensors}
        taken = set()
        for number, (tensor, twin) in enumerate(twins.items()):
            twin.companions = {name: twins[other] for name, other in tensor.companions.items()}
            twin.stored_name = tensor.name if tensor.name not in taken else f"{tensor.name}#{number}"
            taken.add(twin.stored_name)
            if tensor in self.loose:
                twin.shapeSignature = [-1 if size == 1 else size for size in numbers(tensor.shape)]
        operators = [replaced(operator, twins) for operator in self.operators]
        return File([Subgraph([twins[t] for t in self.inputs], [twins[t] for t in self.outputs], operators)])


def replaced(operator: Operator, tensors: dict[Tensor, Tensor]) -> Operator:
    """The operator with other tensors."""
    lists = (operator.inputs, operator.outputs, operator.intermediates)
    return Operator(
        operator.kind, operator.table, operator.code, *([tensors.get(t, t) for t in ts] for ts in lists)
    )


class Division:
    """One subgraph, to be divided. The sizes of its inputs are `declared` unless it is the body of an operator."""

    def __init__(self, graph: Subgraph, named: Iterable[Tensor], *, declared: bool) -> None:
        self.graph = graph
        #: A signature may name tensors that the subgraph does not list.
        self.outputs = [*graph.outputs, *named]
        self._declared = set(graph.inputs if declared else ())
        self._loose = _loosely_shaped(graph, declared)
        #: The operators that only prepare constants, by their results.
        self.constants: dict[Tensor, Operator] = {}
        fed = set(graph.inputs)
        for operator in graph.operators:
            known = (t in self.constants or (t.data is not None and t not in fed) for t in operator.given)
            if not always_stays(operator) and all(known):
                self.constants.update(dict.fromkeys(operator.outputs, operator))
        self._order = {operator: place for place, operator in enumerate(graph.operators)}
        self._readers: dict[Tensor, list[Operator | None]] = defaultdict(list)
        for tensor in self.outputs:
            self._readers[tensor].append(None)
        for operator in graph.operators:
            for tensor in operator.given:
                self._readers[tensor].append(operator)

    def steps(self, staying: Container[Operator]) -> list[Part | Operator]:
        """In an order in which they can run. `staying` are left alone, besides those that always are."""
        ready: dict[Tensor, int] = {}  # the first part that may read a tensor
        parts: dict[int, list[Operator]] = defaultdict(list)
        after: dict[int, list[Operator]] = defaultdict(list)
        maker: dict[Tensor, int] = {}
        last = 0
        for operator in self.graph.operators:
            if operator.outputs and operator.outputs[0] in self.constants:
                continue
            level = max((ready.get(tensor, 0) for tensor in operator.given), default=0)
            lacks_rank = any(maker.get(t) != level and not self._has_rank(t) for t in operator.given)
            if lacks_rank or operator in staying or always_stays(operator):
                last = max([last, *(maker.get(tensor, 0) for tensor in operator.given)])
                after[last].append(operator)
                ready.update(dict.fromkeys(operator.outputs, last + 1))
            else:
                parts[level].append(operator)
                ready.update(dict.fromkeys(operator.outputs, level))
                maker.update(dict.fromkeys(operator.outputs, level))
        steps: list[Part | Operator] = []
        for level in sorted({*parts, *after}):
            if parts[level] and (part := self.part(parts[level])).outputs:
                steps.append(part)
            steps += after[level]
        return steps

    def part(self, operators: Sequence[Operator]) -> Part:
        inside = set(operators)
        outputs = [t for each in operators for t in each.outputs if not inside.issuperset(self._readers[t])]
        members = [*self.preparing(t for each in operators for t in each.given), *operators]
        made, fed = {t for each in members for t in each.outputs}, set(self.graph.inputs)
        read = dict.fromkeys(t for each in members for t in each.given if t not in made)
        inputs = [t for t in read if t in fed or (t.data is None and 0 not in numbers(t.shape))]
        return Part(inputs, outputs, members, loose=self._loose.intersection(inputs))

    def preparing(self, tensors: Iterable[Tensor]) -> list[Operator]:
        """The operators that make the constants among these tensors, in order."""
        pending, found = list(tensors), set()
        while pending:
            if (operator := self.constants.get(pending.pop())) and operator not in found:
                found.add(operator)
                pending += operator.given
        return sorted(found, key=self._order.__getitem__)

    def can_stand_alone(self, operator: Operator) -> bool:
        return all(map(self._has_rank, operator.given))

    def _has_rank(self, tensor: Tensor) -> bool:
        """Old files have an empty shape for a scalar and for an unknown rank alike."""
        is_constant = tensor.data is not None or tensor in self.constants
        return bool(is_constant or tensor in self._declared or tensor.hasRank or numbers(tensor.shape))


def _loosely_shaped(graph: Subgraph, declared: bool) -> set[Tensor]:
    """The tensors whose sizes may change from run to run, although the file does not say so.

    Converters that set `hasRank` mark each open size. Older ones write a 1, and so do tools that open
    a size of an input and leave the rest of the file as it is.
    """

    def is_open(tensor: Tensor) -> bool:
        return -1 in numbers(tensor.shapeSignature)

    resized = {tensor for tensor in graph.inputs if is_open(tensor)}
    varying = set() if declared else set(graph.inputs)
    for operator in graph.operators:
        reads_sizes = any(t.data is None and type_of(t) in ("INT32", "INT64") for t in operator.given)
        decides = reads_sizes or is_custom(operator) or operator.kind in _SIZED_BY_DATA
        if decides or not varying.isdisjoint(operator.given):
            varying.update(operator.outputs)
        if not resized.isdisjoint(operator.given):
            resized.update(operator.outputs)
    return {t for t in resized | {t for t in varying if not t.hasRank} if not is_open(t)}
