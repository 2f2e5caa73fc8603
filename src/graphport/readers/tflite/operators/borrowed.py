"""Builtins that are TensorFlow's operators under another name, and are read by its handlers."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from graphport.readers.tflite.operator import Operator, builtin


def borrow(table: str | Mapping[str, str], family: str, *, copies: bool = False) -> None:
    """Register builtins, as `KIND` if TensorFlow writes that `Kind`, or else with what follows `KIND=`.

    In a mapping, the value lists TensorFlow's attributes likewise: as `the_name` for the option `theName`,
    or as `the_name=option`.
    """
    rows = dict.fromkeys(table.split(), "") if isinstance(table, str) else table
    for names, listed in rows.items():
        kind, _, theirs = names.partition("=")
        pairs = (word.partition("=") for word in listed.split())
        options = {attribute: option or _camel(attribute) for attribute, _, option in pairs}
        builtin(kind, family=family, copies=copies)(partial(_borrowed, theirs or _pascal(kind), options))


def _borrowed(kind: str, options: Mapping[str, str], operator: Operator) -> Any:
    attributes = {attribute: operator.option(option) for attribute, option in options.items()}
    result = operator.tensorflow(kind, operator.items, **attributes)
    return operator.activated(result) if operator.option("fusedActivationFunction") else result


def _pascal(name: str) -> str:
    return name.title().replace("_", "")


def _camel(name: str) -> str:
    return name[0] + _pascal(name)[1:]
