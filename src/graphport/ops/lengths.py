"""Arithmetic on sizes as tensors. A length is an int64 vector of one element, a constant where it can be."""

import numpy as np

from graphport.graph import Facts, Value, sizes
from graphport.ops.build import cast, constant, op

#: A bound of a Slice that lies beyond every axis.
BEYOND = 2**63 - 1


def int64(x: Value) -> Value:
    """ONNX wants sizes and axes as int64. A constant stays one."""
    return cast(x, np.int64) if x.constant is None else constant(x.constant, np.int64)


def flat(x: Value) -> Value:
    """An integer tensor of any rank as an int64 vector."""
    if x.constant is not None:
        return constant(x.constant.ravel(), np.int64)
    return int64(x) if x.facts.shape is not None and x.rank == 1 else op("Reshape", int64(x), [-1])


def lengths(x: Value, start: int = 0, end: int | None = None) -> Value:
    """The sizes of a run of axes."""
    known = None if x.facts.shape is None else x.shape[start:end]
    if known is not None and all(isinstance(size, int) for size in known):
        return constant(np.array(known, np.int64))
    return op("Shape", x, start=start or None, end=end)


def length(x: Value, axis: int) -> Value:
    return lengths(x, axis, axis + 1 or None)


def element(vector: Value, index: int) -> Value:
    """One entry of an integer vector, as a length."""
    taken = op("Slice", int64(vector), [index], [index + 1 or BEYOND])
    return taken if taken.constant is None else constant(taken.constant)


def joined(*parts: Value | int) -> Value:
    """Numbers and int64 vectors, one after the other."""
    vectors = [part if isinstance(part, Value) else constant([part], np.int64) for part in parts]
    if all(vector.constant is not None for vector in vectors):
        return constant([number for vector in vectors for number in vector.ints], np.int64)
    vectors = [vector for vector in vectors if vector.facts.shape != (0,)]
    return vectors[0] if len(vectors) == 1 else op("Concat", *vectors, axis=0)


def reshaped(x: Value, *parts: Value | int) -> Value:
    """`x` in the shape that these parts make up. A 0 is a size and copies nothing."""
    target = joined(*parts)
    may_be_zero = target.constant is None or not target.constant.all()
    return op("Reshape", x, target, allowzero=may_be_zero or None)


def scalar(x: Value) -> Value:
    """A tensor of one element, without its axes."""
    return x if x.facts.shape == () else op("Reshape", x, np.zeros(0, np.int64))


def positions(count: Value) -> Value:
    """0, 1, ... up to a length."""
    return op("Range", np.int64(0), scalar(int64(count)), np.int64(1))


def filled(shape: Value, value: Value) -> Value:
    """A tensor that holds one scalar everywhere."""
    if value.constant is not None and not value.dtype.hasobject:
        return op("ConstantOfShape", flat(shape), value=value.constant.reshape(1))
    return op("Expand", value, flat(shape))


def zeros(shape: Value, like: Value) -> Value:
    return filled(shape, constant(0, like.dtype))


def of_rank(x: Value, rank: int) -> Value:
    """`x`, whose rank inference could not find."""
    x.facts = x.facts.refined(Facts(shape=tuple(sizes.unknown() for _ in range(rank))))
    return x


def unsqueezed(x: Value, *axes: int) -> Value:
    return op("Unsqueeze", x, axes) if axes else x


def flipped(x: Value, axis: int) -> Value:
    """`x` in reverse order along one axis."""
    return op("Slice", x, [-1], [-BEYOND], [axis], [-1])
