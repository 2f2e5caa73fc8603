"""The table from an operator of ONNX Runtime to its definition."""

import inspect
from collections.abc import Callable, Sequence
from typing import TypeVar

from graphport.graph import Facts, Node, Value
from graphport.ops.shapes.registry import HANDLERS, infers

DOMAIN = "com.microsoft"
Definition = Callable[..., Value | Sequence[Value | None]]
D = TypeVar("D", bound=Definition)

DEFINITIONS: dict[str, Definition] = {}


class Undefined(ValueError):
    """Why a node's definition does not cover it."""


def defines(*names: str, domain: str = DOMAIN) -> Callable[[D], D]:
    """Register a function that takes a node's inputs in order, and its attributes by keyword.

    An input or attribute that the function does not name is refused, since it may change the meaning.
    """

    def register(function: D) -> D:
        for kind in (f"{domain}.{name}".lstrip(".") for name in names):
            DEFINITIONS[kind] = function
            if kind not in HANDLERS:
                infers(kind)(_facts)
        return function

    return register


def definition(node: Node) -> list[Value | None]:
    """The node's outputs in standard operators. Raises `Undefined`, or `NotKnown`."""
    function = DEFINITIONS[node.kind]
    parameters = inspect.signature(function).parameters
    for name, parameter, value in zip(parameters, parameters.values(), node.inputs, strict=False):
        if value is None and parameter.annotation is Value and parameter.kind != parameter.VAR_POSITIONAL:
            raise Undefined(f"it lacks its input {name!r}")
    try:
        answer = function(*node.inputs, **node.attributes)
    except Undefined:
        raise
    except (TypeError, ValueError, LookupError, ArithmeticError) as error:
        raise Undefined(f"its inputs or attributes are not supported ({error})") from error
    results = [answer] if isinstance(answer, Value) else list(answer)
    return (results + [None] * len(node.outputs))[: len(node.outputs)]


def refuse_unless(is_supported: object, what: str) -> None:
    if not is_supported:
        raise Undefined(f"{what} is not supported")


def _facts(node: Node) -> list[Facts]:
    return [value.facts.without_contents() if value else Facts() for value in definition(node)]
