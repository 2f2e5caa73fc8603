"""An order of axes, as a Transpose's `perm` gives it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Permutation(tuple[int, ...]):
    """Axis `i` of the result is axis `self[i]` of the original."""

    __slots__ = ()

    @staticmethod
    def identity(rank: int) -> Permutation:
        return Permutation(range(rank))

    @staticmethod
    def channels_last(rank: int) -> Permutation:
        """From N, C, spatial axes to N, spatial axes, C."""
        return Permutation((0, *range(2, rank), 1))

    @staticmethod
    def channels_first(rank: int) -> Permutation:
        return Permutation.channels_last(rank).inverse

    @staticmethod
    def swapping(rank: int, a: int, b: int) -> Permutation:
        axes = list(range(rank))
        axes[a], axes[b] = axes[b], axes[a]
        return Permutation(axes)

    @property
    def inverse(self) -> Permutation:
        return Permutation(sorted(range(len(self)), key=self.__getitem__))

    @property
    def is_identity(self) -> bool:
        return all(place == axis for place, axis in enumerate(self))

    def then(self, second: Sequence[int]) -> Permutation:
        """The one permutation that does `self` and then `second`."""
        return Permutation(self[axis] for axis in second)

    def apply(self, items: Sequence[T]) -> tuple[T, ...]:
        """What is given per axis of the original, such as its shape, per axis of the result."""
        return tuple(items[axis] for axis in self)
