"""Cases whose batch size is changed. The source's samples are put among others, and picked from the results again."""

from dataclasses import dataclass

import numpy as np

#: A symbolic batch holds so many times the samples of the source.
RUNS = 3


@dataclass(frozen=True)
class Rebatching:
    #: The inputs that grow, all along their first axis.
    names: frozenset
    is_symbolic: bool
    #: Which of the `RUNS` has the source's samples.
    position: int

    def shapes(self, tensors):
        """What `--input` asks for."""

        def shape(tensor):
            old, *rest = (
                dim.dim_param or dim.dim_value for dim in tensor.info(named=True).type.tensor_type.shape.dim
            )
            return ("batch" if self.is_symbolic else RUNS * old, *rest)

        return {tensor.name: shape(tensor) for tensor in tensors if tensor.name in self.names}

    def among_others(self, feed):
        numbers = np.random.default_rng(0)

        def other(array):
            """Integers may be indices, so they only change places."""
            shuffled = numbers.permutation(array.ravel()).reshape(array.shape)
            return (
                shuffled * numbers.uniform(0.3, 1, array.shape).astype(array.dtype)
                if array.dtype.kind == "f"
                else shuffled
            )

        def batch(array):
            return np.concatenate([array if at == self.position else other(array) for at in range(RUNS)])

        return {name: batch(array) if name in self.names else array for name, array in feed.items()}

    def picked(self, got, expected):
        """The source's share of an output, along the axis that has grown or is new."""
        if got.shape == (RUNS, *expected.shape):
            return np.asarray(got[self.position])
        for axis, size in enumerate(expected.shape):
            if size and got.shape == (*expected.shape[:axis], RUNS * size, *expected.shape[axis + 1 :]):
                return np.split(got, RUNS, axis)[self.position]
        return got


def rebatching(g, inputs, nodes):
    """For the first input and most that begin with the same size. `None` if that size is not fixed."""
    leading = [tensor.sizes[0] if tensor.rank and tensor.is_filled else None for tensor in inputs]
    if not leading or not isinstance(leading[0], int):
        return None
    chosen = (t for t, size in zip(inputs, leading, strict=True) if size == leading[0])
    names = frozenset(tensor.name for tensor in chosen if tensor is inputs[0] or g.chance(0.8))
    # A plain number is taken for a length where a layer runs along the axis, and only the word rules that out.
    may_be_a_length = leading[0] > 1 or any(
        node.op_type in ("GRU", "LSTM", "RNN", "Loop", "If") for node in nodes
    )
    return Rebatching(names, may_be_a_length or g.chance(0.5), g.randrange(RUNS))
