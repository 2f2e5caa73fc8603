"""`x * scale + shift` with constants, whichever operator computes it."""

from typing import NamedTuple

import numpy as np

from graphport.graph import Array, Node, Value
from graphport.ops import traits

KINDS = ("Mul", "Add", "Sub", "Div", "Neg", "BatchNormalization")
ONE, ZERO = np.ones(()), np.zeros(())


class Line(NamedTuple):
    """The constants are float64, and need not be finite."""

    x: Value
    scale: Array
    shift: Array


def line_of(node: Node) -> Line | None:
    """What a node computes, if that is a scale and an offset of its one varying input."""
    kind = traits.meaning(node)
    if kind not in KINDS:
        return None
    with np.errstate(all="ignore"):
        return _batch_norm(node) if kind == "BatchNormalization" else _arithmetic(node, kind)


def _arithmetic(node: Node, kind: str) -> Line | None:
    if kind == "Neg":
        return Line(node.input(0), -ONE, ZERO)
    a, b = node.given
    if (a.constant is None) == (b.constant is None):
        return None
    x, other = (a, b) if a.constant is None else (b, a)
    if kind == "Div" and x is b:
        return None
    contents = other.array.astype(np.float64)
    if kind in ("Mul", "Div"):
        return Line(x, contents if kind == "Mul" else np.asarray(1 / contents), ZERO)
    if kind == "Add":
        return Line(x, ONE, contents)
    return Line(x, ONE, np.asarray(-contents)) if x is a else Line(x, -ONE, contents)


def _batch_norm(node: Node) -> Line | None:
    x, *parameters = node.given
    if node.attr("training_mode") or len(x.facts.shape or ()) < 2:
        return None
    if any(value.constant is None or value.shape != x.shape[1:2] for value in parameters):
        return None
    gamma, beta, mean, variance = (
        p.array.astype(np.float64).reshape(-1, *[1] * (x.rank - 2)) for p in parameters
    )
    scale = gamma / np.sqrt(variance + node.attr("epsilon"))
    return Line(x, scale, beta - mean * scale)
