"""Checking and changing shapes that may hold symbolic sizes. Where sizes are numbers, constants result."""

from collections.abc import Sequence

from graphport.errors import InputError
from graphport.graph import Array, Size, Value, sizes
from graphport.ops import op
from graphport.ops.build import reshape_target
from graphport.ops.lengths import joined, lengths, unsqueezed


def differ(a: Sequence[Size], b: Sequence[Size]) -> bool:
    """Whether two shapes cannot be equal, whatever their symbolic sizes are."""
    return len(a) != len(b) or any(isinstance(m - n, int) and m != n for m, n in zip(a, b, strict=True))


def require_shape(what: str, x: Value, shape: Sequence[Size]) -> None:
    if differ(x.shape, shape):
        raise InputError(f"its {what} has shape {x.shape}, but must have {tuple(shape)}.")


def outside(count: int, least: int, most: int | None) -> str:
    """The range in words, if `count` lies outside it."""
    if count >= least and (most is None or count <= most):
        return ""
    if most is None:
        return f"at least {least}"
    return str(least) if least == most else f"{least} to {most}"


def require_rank(x: Value, least: int, most: int | None = None) -> Value:
    if wanted := outside(x.rank, least, most):
        raise InputError(f"it needs a bottom with {wanted} axes, but gets one of shape {x.shape}.")
    return x


def image(x: Value) -> Value:
    return require_rank(x, 4, 4)


def regroup(x: Value, start: int, end: int, middle: Sequence[int]) -> Value:
    """Reshape the axes from `start` up to `end` into `middle`, where one -1 takes what is left."""
    count, given = sizes.product(x.shape[start:end]), sizes.product(size for size in middle if size != -1)
    if isinstance(count, int) and (count % given if -1 in middle else count != given):
        raise InputError(f"it cannot reshape the part {x.shape[start:end]} of {x.shape} to {tuple(middle)}.")
    shape = (*x.shape[:start], *(count // given if size == -1 else size for size in middle), *x.shape[end:])
    if shape == x.shape:
        return x
    target = reshape_target(x.shape, shape, nonempty=True)
    if target is None:
        return op("Reshape", x, joined(lengths(x, 0, start), *middle, lengths(x, end)))
    return op("Reshape", x, target)


def rows(x: Value, axis: int = 1) -> Value:
    """`x` with all axes from `axis` on as one."""
    return op("Flatten", x, axis=1) if axis == 1 and x.rank != 2 else regroup(x, axis, x.rank, [-1])


def with_rank(x: Value, rank: int) -> Value:
    """`x` with trailing axes of size 1 added."""
    return unsqueezed(x, *range(x.rank, rank))


def along(blob: Array, axis: int, x: Value) -> Array:
    """Shape a blob so that it broadcasts against `x` with its first axis at `axis`, not its last at the end."""
    return blob.reshape(blob.shape + (1,) * (x.rank - axis - blob.ndim)) if blob.ndim else blob
