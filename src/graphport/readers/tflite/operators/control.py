"""Operators that run subgraphs."""

from collections.abc import Sequence
from typing import Any

from graphport.graph import Value
from graphport.ops import branch, cast, loop
from graphport.ops.lengths import scalar
from graphport.readers.tflite.operator import Operator, builtin


def _arguments(operator: Operator) -> list[Any]:
    return [operator.raw(index) for index in range(len(operator.source.inputs))]


@builtin("IF", family="Control flow")
def choose(operator: Operator) -> Sequence[Value]:
    condition, *arguments = _arguments(operator)
    call = operator.scope.importer.call
    return branch(
        scalar(condition),
        lambda: call(operator.source.options.thenSubgraphIndex, arguments),
        lambda: call(operator.source.options.elseSubgraphIndex, arguments),
    )


@builtin("WHILE", family="Control flow")
def repeat(operator: Operator) -> Sequence[Value]:
    """A Loop tests after its body, so the test is built twice: before the loop, and at the body's end."""
    call = operator.scope.importer.call

    def holds(states: Sequence[Value]) -> Value:
        return scalar(cast(call(operator.source.options.condSubgraphIndex, states)[0], bool))

    def body(_step: Value, _condition: Value, *states: Value) -> list[Value]:
        following = call(operator.source.options.bodySubgraphIndex, states)
        if len(following) != len(states):
            raise ValueError(f"its body gives {len(following)} values for {len(states)}")
        return [holds(following), *following]

    states = _arguments(operator)
    return loop(None, holds(states), states, body)


@builtin("STABLEHLO_COMPOSITE", family="Control flow")
def composite(operator: Operator) -> list[Any]:
    """A named operator, such as a group norm, with a subgraph that spells it out."""
    return operator.scope.importer.call(
        operator.source.options.decompositionSubgraphIndex, _arguments(operator)
    )
