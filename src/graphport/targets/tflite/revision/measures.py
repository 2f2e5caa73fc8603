"""What makes one list of operators worse than another."""

from collections.abc import Callable, Sequence

from graphport.targets.tflite.revision.linked import Operator, Tensor, type_of

#: A result may be larger than its source by this share or by this many bytes, whichever is more.
MAX_GROWTH, SPARE_BYTES = 0.02, 1000


def most_bytes(source: int) -> float:
    return source + max(MAX_GROWTH * source, SPARE_BYTES)


def _has_floats(tensors: Sequence[Tensor]) -> bool:
    return any("FLOAT" in type_of(tensor) for tensor in tensors)


def is_sparse(operator: Operator) -> bool:
    return any(tensor.sparsity is not None for tensor in operator.given)


_COUNTED: Sequence[tuple[str, Callable[[Operator], bool]]] = (
    ("operators", lambda operator: True),
    ("float operators", lambda operator: _has_floats(operator.tensors)),
    ("operators with a float result", lambda operator: _has_floats(operator.outputs)),
)


def how_worse(new: Sequence[Operator], old: Sequence[Operator]) -> str | None:
    """It completes "the result would have"."""
    for what, counts in _COUNTED:
        if (after := sum(map(counts, new))) > (before := sum(map(counts, old))):
            return f"{after} {what} in place of {before}"
    if sum(map(is_sparse, new)) < sum(map(is_sparse, old)):
        return "dense weights in place of sparse ones"
    return None


def stored_bytes(operators: Sequence[Operator]) -> int:
    """Tensors of one file that share a buffer count once."""
    arrays = {id(t.data): t.data for each in operators for t in each.tensors if t.data is not None}
    return sum(array.nbytes for array in arrays.values())
