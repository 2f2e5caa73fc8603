"""Watch the decisions of an ONNX model: its branches, thresholds, selections and clips.

Each decision hangs on one tensor, such as the difference between the operands of a comparison. The model gets one
more output, the *readings*, which holds the largest value and the negated smallest value of each such tensor. A
reading therefore tells whether a side was reached, and how far away it still is.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper

from graphport.verify.bounds import ANY, bounds_in
from graphport.verify.onnx_edits import WITH_BODIES, Chain, attribute, subgraphs
from graphport.verify.onnx_file import OnnxFile
from graphport.verify.onnx_index import COMPARISONS
from graphport.verify.outline import SHAPE_OPERATORS
from graphport.verify.subject import Array

READINGS = "graphport.readings"
Decision: TypeAlias = Literal["branch", "threshold", "selection", "clip"]

#: These decide at 0, which almost any input passes in both directions.
RECTIFIERS = frozenset("Abs Celu Elu LeakyRelu PRelu Relu Selu".split())
SQUASHING = frozenset({"Sigmoid", "Tanh"})
TAIL = 3.0  # beyond it, these hide most of what goes into them
FILTERS = frozenset({"Compress", "NonMaxSuppression", "NonZero"})
DECIDING = (
    COMPARISONS
    | RECTIFIERS
    | SQUASHING
    | FILTERS
    | frozenset(
        "ArgMax ArgMin Clip HardSigmoid HardSwish If IsInf IsNaN Max Min Sign ThresholdedRelu TopK Where".split()
    )
)
NO_BOUND = 1e30  # exporters write the largest float for a bound that is missing
HARD_SWISH_BOUND = 3.0
FLOAT = TensorProto.FLOAT


@dataclass(frozen=True)
class Side:
    """One way in which a decision can fall."""

    decision: Decision
    text: str
    place: int  # among the readings
    bound: float | None  # which the reading must pass; None if the tensor only has to vary
    inclusive: bool = False

    def margin(self, readings: Array) -> float:
        """By how much the bound is passed."""
        if self.bound is None:
            return float(readings[self.place] + readings[self.place + 1])
        return float(readings[self.place] - self.bound)

    def is_reached(self, readings: Array) -> bool:
        """`readings` may be the largest of several runs."""
        margin = self.margin(readings)
        return margin > 0 or (self.inclusive and margin == 0)


class Probes:
    """Adds the readings to a copy of a model, and then knows its `sides`."""

    def __init__(self, file: OnnxFile, watched: frozenset[str]) -> None:
        """The operators in `watched` are among `DECIDING`."""
        self._watched = watched
        self._index = file.index
        self._known = bounds_in(file.model.graph.node, file.index)
        self._inputs = [name for name, port in file.inputs.items() if not port.optional]
        self.sides: list[Side] = []
        self._count = 0

    def __call__(self, model: ModelProto) -> None:
        self.sides, self._count = [], 0
        if readings := self._watch(model.graph, set(self._inputs)):
            model.graph.node.append(helper.make_node("Identity", [readings], [READINGS]))
            model.graph.output.append(ValueInfoProto(name=READINGS))

    def _watch(self, graph: GraphProto, live: set[str]) -> str:
        """Gives the name of a row with the readings of a graph, if it has any. `live` tensors vary with the data."""
        rows, added = [], 0
        for place, node in enumerate(list(graph.node)):
            operator = node.op_type
            varies = not live.isdisjoint(node.input) and operator not in SHAPE_OPERATORS
            if not node.output or not (varies or operator in WITH_BODIES):
                continue
            live.update(filter(None, node.output))
            if operator not in self._watched and operator != "Loop":
                continue
            ahead: list[NodeProto] = []
            behind: list[NodeProto] = []
            chain = Chain(behind, f"{node.output[0]}/probe")
            if tensor := self._decided_by(chain, node, live):
                top, bottom = (
                    chain.add("Cast", chain.add(reduction, tensor), to=FLOAT)
                    for reduction in ("ReduceMax", "ReduceMin")
                )
                rows += [chain.add("Flatten", name, axis=0) for name in (top, chain.add("Neg", bottom))]
                self._count += 2
            if operator == "If":
                rows += self._watch_branches(chain, node, live)
            elif operator == "Loop":
                rows += self._watch_body(Chain(ahead, chain.name()), node, live)
            # Nodes may hold weights, so they stay where they are.
            for offset, new in enumerate([*ahead, None, *behind]):
                if new is not None:
                    graph.node.insert(place + added + offset, new)
            added += len(ahead) + len(behind)
        if not rows:
            return ""
        graph.node.append(helper.make_node("Concat", rows, [f"{rows[0]}/row"], axis=1))
        return f"{rows[0]}/row"

    def _watch_branches(self, chain: Chain, node: NodeProto, live: set[str]) -> Iterator[str]:
        """The readings of a branch become one more result. The other branch gives blanks for them."""
        bodies = subgraphs(node)
        for body, other in zip(bodies, reversed(bodies), strict=True):
            before = self._count
            if row := self._watch(body, set(live)):
                blanks: list[NodeProto] = []
                other.output.append(_row(_blank(Chain(blanks, row), self._count - before)))
                other.node.extend(blanks)
                body.output.append(_row(row))
                node.output.append(chain.name())
                yield node.output[-1]

    def _watch_body(self, chain: Chain, node: NodeProto, live: set[str]) -> Iterator[str]:
        """The largest readings so far become one more value that the loop carries."""
        body, before = subgraphs(node)[0], self._count
        carried = len(body.input) - 2
        states = zip(body.input[2:], node.input[2:], strict=False)
        if row := self._watch(body, live | {value.name for value, start in states if start in live}):
            so_far, now = chain.name(), chain.name()
            body.input.append(_row(so_far))
            body.node.append(helper.make_node("Max", [so_far, row], [now]))
            body.output.insert(1 + carried, _row(now))
            node.input.extend([""] * (2 - len(node.input)))
            node.input.append(_blank(chain, self._count - before))
            node.output.insert(carried, chain.name())
            yield node.output[carried]

    def _decided_by(self, chain: Chain, node: NodeProto, live: set[str]) -> str:
        """Note a node's sides, and give the tensor that they hang on."""
        operator, name = node.op_type, f"{node.op_type} {node.name or node.output[0]!r}"

        def side(
            decision: Decision, text: str, above: bool, bound: float | None, inclusive: bool = False
        ) -> None:
            signed = bound if above or bound is None else -bound
            self.sides.append(
                Side(decision, f"{text} of {name}", self._count + (not above), signed, inclusive)
            )

        def cast(tensor: str) -> str:
            return chain.add("Cast", tensor, to=FLOAT)

        if operator in ("If", "Where", "IsInf", "IsNaN"):
            truth = node.input[0] if operator in ("If", "Where") else node.output[0]
            if (operator == "Where" and truth not in live) or truth in self._index.constants:
                return ""
            decision: Decision = "threshold" if operator.startswith("Is") else "branch"
            noun = "branch" if operator == "If" else "side"
            side(decision, f"the true {noun}", True, 0.5)
            side(decision, f"the false {noun}", False, 0.5)
            return cast(truth)
        if operator in COMPARISONS and not any(map(self._is_text, node.input)):
            difference = chain.add("Sub", *map(cast, node.input[:: -1 if "Less" in operator else 1]))
            ties = "Equal" in operator
            side("threshold", "the true side", operator != "Equal", 0, inclusive=ties)
            side("threshold", "the false side", operator == "Equal", 0, inclusive=not ties)
            return chain.add("Abs", difference) if operator == "Equal" else difference
        if operator in ("ArgMax", "ArgMin", "TopK"):
            side("selection", "another choice", True, None)
            if operator != "TopK":
                return cast(node.output[0])
            first = chain.constant([0], TensorProto.INT64)
            return chain.add("Gather", cast(node.output[1]), first, axis=attribute(node, "axis", -1))
        if operator in FILTERS:
            side("selection", "any result", True, 0)
            return cast(chain.add("Size", node.output[0]))
        if operator in SQUASHING:
            side("clip", "values off the lower tail", True, -TAIL)
            side("clip", "values off the upper tail", False, TAIL)
            return str(node.input[0])
        tensor, bounds = self._bounds(node)
        low, high, before = *self._known.get(tensor, ANY), len(self.sides)
        for word, bound in bounds.items():
            if low < bound < high:
                side("clip", f"values above {word}", True, bound)
                side("clip", f"values below {word}", False, bound)
        if len(self.sides) == before:
            return ""
        return cast(tensor) if operator in ("Abs", "Clip", "Max", "Min") else tensor  # these take any type

    def _is_text(self, tensor: str) -> bool:
        stored = self._index.constants.get(tensor)
        return stored is not None and stored.data_type == TensorProto.STRING

    def _bounds(self, node: NodeProto) -> tuple[str, dict[str, float]]:
        """The tensor that a node clips or bends, and where."""
        operator, tensor = node.op_type, node.input[0] if node.input else ""
        numbers: list[float] = []
        if operator in RECTIFIERS or operator == "Sign":
            numbers = [0]
        elif operator == "ThresholdedRelu":
            numbers = [attribute(node, "alpha", 1)]
        elif operator == "HardSwish":
            numbers = [-HARD_SWISH_BOUND, HARD_SWISH_BOUND]
        elif operator == "HardSigmoid" and (slope := attribute(node, "alpha", 0.2)):
            numbers = [(end - attribute(node, "beta", 0.5)) / slope for end in (0, 1)]
        elif operator in ("Clip", "Max", "Min"):
            tensor = next((name for name in node.input if name and name not in self._index.constants), tensor)
            numbers = [entry.f for entry in node.attribute]
            numbers += [own[0] for name in node.input if len(own := self._index.numbers(name)) == 1]
        return tensor, {f"the bound {number:g}": number for number in numbers if abs(number) < NO_BOUND}


def _row(name: str) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, FLOAT, None)


def _blank(chain: Chain, count: int) -> str:
    return chain.constant(np.full((1, count), -math.inf), FLOAT)
