"""What is known about a tensor before the model runs. A fact holds in every run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from graphport.graph import sizes
from graphport.graph.sizes import Size

if TYPE_CHECKING:
    import onnx

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[Size, ...]


class Facts(NamedTuple):
    """`None` means not known. A shape of known rank has a `Size` for every axis."""

    dtype: DType | None = None
    shape: Shape | None = None
    #: The contents: of every stored constant, and of small tensors that are computed from constants.
    data: Array | None = None
    #: The contents of a small integer tensor that holds symbolic sizes, as an object array.
    sizes: Array | None = None
    #: The type of a sequence, map or optional. These have no `dtype` and no `shape`.
    container: onnx.TypeProto | None = None

    @staticmethod
    def of(array: Array) -> Facts:
        return Facts(array.dtype, array.shape, array)

    def without_contents(self) -> Facts:
        return Facts(self.dtype, self.shape, container=self.container)

    def refined(self, other: Facts) -> Facts:
        """Two sets of facts about one tensor, joined. Where both say as much, `self` stands."""
        is_bare = other.data is None and other.sizes is None and other.container is None
        if is_bare and self.dtype is not None and other.shape in (None, self.shape):
            return self
        shape = other.shape if self.shape is None else self.shape
        if shape and other.shape and shape != other.shape and len(shape) == len(other.shape):
            shape = tuple(min(pair, key=_vagueness) for pair in zip(shape, other.shape, strict=True))
        data = other.data if self.data is None else self.data
        symbolic = other.sizes if self.sizes is None else self.sizes
        refined = Facts(
            other.dtype if self.dtype is None else self.dtype,
            shape,
            data,
            symbolic if data is None else None,
            self.container or other.container,
        )
        return self if self._says_the_same(refined) else refined

    def either(self, other: Facts) -> Facts:
        """What holds for a tensor that is one of two, as the result of a branch is."""
        shape = None
        if self.shape is not None and other.shape is not None and len(self.shape) == len(other.shape):
            shape = tuple(
                a if a == b else sizes.unknown() for a, b in zip(self.shape, other.shape, strict=True)
            )
        dtype = other.dtype if self.dtype is None else self.dtype
        return Facts(dtype, shape, container=self.container or other.container)

    def _says_the_same(self, other: Facts) -> bool:
        return self.shape == other.shape and all(self[i] is other[i] for i in (0, 2, 3, 4))


def _vagueness(size: Size) -> int:
    return 0 if isinstance(size, int) else 1 + sizes.is_vague(size)
