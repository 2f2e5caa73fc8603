"""The normal form of data movement: reshape into blocks, reorder the blocks, reshape again.

Every Transpose, Reshape, Flatten, Squeeze, Unsqueeze, DepthToSpace and SpaceToDepth is such a movement. Two in
a row are one again if the blocks that the first leaves and those that the second takes can be cut into common
pieces. The form is unique: no block has size 1, and blocks that stay neighbours are joined. So movements that
do the same are equal, and one that moves nothing has no blocks.

Sizes may be symbolic. They are only cut where the division is exact in every run.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from graphport.graph import Permutation, Shape, Size
from graphport.graph.sizes import exact_quotient, product

#: The same few movements come up again and again, so this many results of each kind are kept.
REMEMBERED = 4096


class Piece(NamedTuple):
    """A factor that two shapes of one tensor have in common, and its axis in each."""

    size: Size
    left: int
    right: int


class Group(NamedTuple):
    """Axes of a source that a movement mixes only among themselves, and the axes that they become."""

    source: frozenset[int]
    target: frozenset[int]
    pieces: frozenset[int]

    @property
    def is_whole(self) -> bool:
        """Whether it is one axis that stays one."""
        return len(self.pieces) == len(self.target) == 1


class Movement(NamedTuple):
    """`x.reshape(blocks).transpose(order).reshape(target)` for an `x` of shape `source`."""

    source: Shape
    blocks: Shape
    order: Permutation
    target: Shape

    @staticmethod
    def of(source: Shape, blocks: Sequence[Size], order: Sequence[int], target: Shape) -> Movement:
        """The normal form of any reshape, transpose and reshape."""
        place = {block: rank for rank, block in enumerate(b for b, size in enumerate(blocks) if size != 1)}
        runs: list[list[int]] = []
        for block in filter(place.__contains__, order):
            if runs and place[runs[-1][-1]] + 1 == place[block]:
                runs[-1].append(block)
            else:
                runs.append([block])
        if len(runs) < 2 or 0 in blocks:
            return Movement.reshape(source, target)
        back = _sorting([run[0] for run in runs])
        joined = tuple(product(blocks[block] for block in run) for run in back.apply(runs))
        return Movement(source, joined, back.inverse, target)

    @staticmethod
    def reshape(source: Shape, target: Shape) -> Movement:
        return Movement(source, (), Permutation(), target)

    @staticmethod
    @lru_cache(REMEMBERED)
    def transpose(source: Shape, order: Permutation) -> Movement:
        return Movement.of(source, source, order, order.apply(source))

    @property
    def is_identity(self) -> bool:
        return not self.blocks and self.source == self.target

    @property
    def is_transpose(self) -> bool:
        return bool(self.blocks) and Counter(self.source) == Counter(self.target)

    @property
    def inverse(self) -> Movement:
        return Movement(self.target, self.order.apply(self.blocks), self.order.inverse, self.source)

    @lru_cache(REMEMBERED)  # noqa: B019
    def then(self, second: Movement) -> Movement | None:
        """The one movement that does `self` and then `second`, if there is one."""
        if not second.blocks:
            return Movement(self.source, self.blocks, self.order, second.target)
        if not self.blocks:
            return Movement(self.source, second.blocks, second.order, second.target)
        pieces = common_pieces(self.order.apply(self.blocks), second.blocks)
        if pieces is None:
            return None
        before = _sorting([self.order[piece.left] for piece in pieces])
        blocks = [piece.size for piece in before.apply(pieces)]
        return Movement.of(self.source, blocks, before.inverse.then(second._order_of(pieces)), second.target)

    def cut(self, shape: Shape) -> tuple[list[Piece], Permutation] | None:
        """The blocks cut further wherever `shape` has an axis (`Piece.left`), and the order of these pieces."""
        if not self.blocks:
            pieces = [Piece(size, axis, 0) for axis, size in enumerate(shape) if size != 1]
            return pieces, Permutation.identity(len(pieces))
        common = common_pieces(shape, self.blocks)
        return None if common is None else (common, self._order_of(common))

    def _order_of(self, pieces: Sequence[Piece]) -> Permutation:
        """How it reorders pieces of its blocks (`Piece.right`)."""
        return _sorting([self.order.index(piece.right) for piece in pieces])

    @lru_cache(REMEMBERED)  # noqa: B019
    def axis(self, axis: int) -> int | None:
        """Where an axis of the source ends up, if it stays whole and alone. One of size 1 has no place."""
        for group in self._groups():
            if group.is_whole and axis in group.source:
                return min(group.target)
        return None

    @lru_cache(REMEMBERED)  # noqa: B019
    def resized(self, source: Shape) -> Movement | None:
        """The same rearrangement of axes for a tensor of equal rank but other sizes.

        An axis that stays whole may take any size. Axes that are mixed keep theirs, or all shrink to 1.
        """
        changed = {axis for axis, size in enumerate(source) if size != self.source[axis]}
        if not changed:
            return self
        if (cut := self.cut(self.source)) is None:
            return None
        blocks, target = [piece.size for piece in cut[0]], list(self.target)
        for group in self._groups():
            if changed.isdisjoint(group.source):
                continue
            size = source[min(group.source)]
            if not group.is_whole and any(source[axis] != 1 for axis in group.source):
                return None
            for piece in group.pieces:
                blocks[piece] = size
            for axis in group.target:
                target[axis] = size
            changed -= group.source
        return None if changed else Movement.of(source, blocks, cut[1], tuple(target))

    @lru_cache(REMEMBERED)  # noqa: B019
    def _groups(self) -> list[Group]:
        # Equal numbers of elements say nothing about the axes of an empty tensor.
        if 0 in self.source or (cut := self.cut(self.source)) is None:
            return []
        pieces, order = cut
        groups: list[Group] = []
        for places, axes in _equal_spans([piece.size for piece in order.apply(pieces)], self.target):
            members = frozenset(order[place] for place in places)
            group = Group(frozenset(pieces[i].left for i in members), frozenset(axes), members)
            for other in [other for other in groups if other.source & group.source]:
                groups.remove(other)
                group = Group(*(mine | theirs for mine, theirs in zip(group, other, strict=True)))
            groups.append(group)
        return groups


def common_pieces(left: Shape, right: Shape) -> list[Piece] | None:
    """The coarsest shape that both `left` and `right` arise from by joining neighbours, if there is one."""
    lefts, rights = (
        [(axis, size) for axis, size in enumerate(shape) if size != 1][::-1] for shape in (left, right)
    )
    pieces = []
    while lefts and rights:
        (i, a), (j, b) = lefts.pop(), rights.pop()
        if a == b:
            pieces.append(Piece(a, i, j))
        elif (rest := exact_quotient(a, b)) is not None:
            pieces.append(Piece(b, i, j))
            lefts.append((i, rest))
        elif (rest := exact_quotient(b, a)) is not None:
            pieces.append(Piece(a, i, j))
            rights.append((j, rest))
        else:
            return None
    return None if lefts or rights else pieces


def numbers(shape: Sequence[Size]) -> list[int]:
    """The sizes that are not symbolic."""
    return [size for size in shape if isinstance(size, int)]


def _sorting(keys: Sequence[int]) -> Permutation:
    """The permutation that sorts `keys`, and leaves equal ones in their order."""
    return Permutation(sorted(range(len(keys)), key=keys.__getitem__))


def _equal_spans(left: Sequence[Size], right: Shape) -> Iterator[tuple[list[int], list[int]]]:
    """Pair off the shortest runs of axes that hold equally many elements, from both ends of two shapes."""
    lefts, rights = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (left, right))
    # The second round, from the end, gets past sizes in the middle that cannot be compared.
    for _ in range(2):
        while lefts and rights:
            ends = {product(right[axis] for axis in rights[:j]): j for j in range(len(rights), 0, -1)}
            totals = (product(left[axis] for axis in lefts[:i]) for i in range(1, len(lefts) + 1))
            i, j = next(((i, ends[total]) for i, total in enumerate(totals, 1) if total in ends), (0, 0))
            if not i:
                break
            yield lefts[:i], rights[:j]
            del lefts[:i], rights[:j]
        lefts.reverse()
        rights.reverse()
    if lefts or rights:
        yield lefts, rights
