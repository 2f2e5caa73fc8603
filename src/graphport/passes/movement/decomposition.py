"""Between nodes and movements: what a node does, and the fewest nodes that do a movement.

The hard part is a Reshape with symbolic sizes. Its constant target can copy a size (0) or leave one open (-1),
and the two together fail on an empty tensor. A decomposition must hold at every size, so there may be none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from graphport.graph import Facts, Node, NotKnown, Permutation, Shape, Size, Value, sizes
from graphport.ops import op, traits
from graphport.ops.build import reshape_target
from graphport.ops.parameters import permutation
from graphport.ops.shapes.zeros import serves_too
from graphport.passes.movement.algebra import REMEMBERED, Movement

BLOCK_OPERATORS = frozenset({"DepthToSpace", "SpaceToDepth"})
KINDS = traits.RESHAPES | BLOCK_OPERATORS | {"Transpose"}
#: A movement takes up to three nodes.
LONGEST_RUN = 3


class MovementStep(NamedTuple):
    """One node, before it is built. `operand` is its second input."""

    movement: Movement
    kind: str
    operand: Value | tuple[int, ...] | None = None
    attributes: tuple[tuple[str, Any], ...] = ()

    @property
    def is_computed(self) -> bool:
        return isinstance(self.operand, Value)

    def apply(self, x: Value) -> Value:
        result = op(self.kind, x, self.operand, **dict(self.attributes))
        result.facts = Facts(shape=self.movement.target).refined(result.facts)
        return result


Steps = tuple[MovementStep, ...]


class Latitude(NamedTuple):
    """What a decomposition may use."""

    #: DepthToSpace and SpaceToDepth.
    block_operators: bool = False
    #: Symbolic sizes at which the source fails if they are 0.
    nonzero: frozenset[Size] = frozenset()
    #: A Reshape whose computed target may serve another input.
    computed: MovementStep | None = None


def step_of(node: Node) -> MovementStep | None:
    """What a node does, if it only moves data and the ranks are known."""
    if node.kind not in KINDS or node.input(0).facts.shape is None or node.output.facts.shape is None:
        return None
    source, target = node.input(0).shape, node.output.shape
    movement: Movement | None
    if node.kind == "Transpose":
        _, blocks, order, _ = Movement.transpose(source, permutation(node))
        movement = Movement(source, blocks, order, target)
    elif node.kind in BLOCK_OPERATORS:
        movement = _block_movement(node.kind, node.attr("blocksize"), node.attr("mode"), source, target)
    else:
        movement = Movement.reshape(source, target)
    second = node.optional(1)
    operand = second.ints if second is not None and second.constant is not None else second
    return movement and MovementStep(movement, node.kind, operand, tuple(node.attributes.items()))


def runs_to(value: Value, starts_at: Callable[[Value], object] = bool) -> Iterator[tuple[Value, Movement]]:
    """The values a little further upstream that `value` is a movement of, nearest first.

    Movement is composed only as far as the last value that `starts_at` accepts.
    """
    run: list[Node] = []
    while len(run) < LONGEST_RUN and (node := value.node) and node.kind in KINDS:
        run.append(node)
        value = node.input(0)
    while run and not starts_at(run[-1].input(0)):
        run.pop()
    whole: Movement | None = None
    for node in run:
        step = step_of(node)
        whole = step and (step.movement.then(whole) if whole else step.movement)
        if whole is None:
            return
        if starts_at(node.input(0)):
            yield node.input(0), whole


def nonzero_sizes(steps: Iterable[MovementStep]) -> frozenset[Size]:
    """The symbolic sizes that stand beside a -1 in these Reshapes."""
    found: set[Size] = set()
    for step in steps:
        if step.kind == "Reshape" and -1 in (asked := _asked(step) or ()):
            found.update(size for size, word in zip(step.movement.target, asked, strict=False) if word != -1)
    return frozenset(size for size in found if not isinstance(size, int))


def decompose(movement: Movement, latitude: Latitude) -> Steps | None:
    """The fewest nodes that do `movement` at every size, and of those the Transpose of the lowest rank."""
    # Remembering a computed target would keep its whole model in memory.
    return (_decompose if latitude.computed else _remembered_decompose)(movement, latitude)


def _decompose(movement: Movement, latitude: Latitude) -> Steps | None:
    if not movement.blocks:
        return _reshape(movement.source, movement.target, latitude)
    if latitude.block_operators and (single := _block_operator(movement)):
        return single
    found = []
    for shape, order in _transposes(movement):
        before = _reshape(movement.source, shape, latitude)
        after = _reshape(order.apply(shape), movement.target, latitude)
        if before is not None and after is not None:
            step = MovementStep(
                Movement.transpose(shape, order), "Transpose", None, (("perm", tuple(order)),)
            )
            if not before and not after:
                return (step,)
            found.append(((len(before) + 1 + len(after), len(shape)), (*before, step, *after)))
    return min(found, key=itemgetter(0))[1] if found else None


_remembered_decompose = lru_cache(REMEMBERED)(_decompose)


def _transposes(movement: Movement) -> Iterator[tuple[Shape, Permutation]]:
    """The shapes in which one Transpose does the reordering, with its permutation."""
    if (order := _order_of_axes(movement)) is not None:
        yield movement.source, order
    if (back := _order_of_axes(movement.inverse)) is not None:
        yield back.apply(movement.target), back.inverse
    yield movement.blocks, movement.order
    if all(isinstance(size, int) for size in movement.source + movement.target):
        return
    # Joined blocks may hide symbolic sizes that a Reshape could have copied.
    finer = movement
    for _ in range(2):
        if cut := finer.cut(finer.source):
            finer = finer._replace(blocks=tuple(piece.size for piece in cut[0]), order=cut[1])
        finer = finer.inverse
    yield finer.blocks, finer.order


def _order_of_axes(movement: Movement) -> Permutation | None:
    """The reordering as one of the source's own axes, with those of size 1 where the target has its own."""
    source, target = movement.source, movement.target
    ones = [axis for axis, size in enumerate(source) if size == 1]
    cut = movement.cut(source)
    if cut is None or len(cut[0]) + len(ones) != len(source):
        return None
    order = [piece.left for piece in cut[1].apply(cut[0])]
    fits = len(source) == len(target) and [source[axis] for axis in order] == _without_ones(target)
    places = [axis for axis, size in enumerate(target) if size == 1] if fits else ones
    for place, axis in zip(places, ones, strict=True):
        order.insert(place, axis)
    return Permutation(order)


def _reshape(source: Shape, target: Shape, latitude: Latitude) -> Steps | None:
    if source == target:
        return ()
    movement = Movement.reshape(source, target)
    copied = (
        a for a, b in zip(source, target, strict=False) if a == b and (a == 0 or not isinstance(a, int))
    )
    asked = reshape_target(source, target, nonempty=latitude.nonzero.issuperset(copied))
    if asked is not None:
        return (MovementStep(movement, "Reshape", asked),)
    if (numbers := tuple(size for size in target if isinstance(size, int))) == target:  # one of them is 0
        return (MovementStep(movement, "Reshape", numbers, (("allowzero", 1),)),)
    if (axes := _extra_ones(source, target)) is not None:
        return (MovementStep(movement, "Squeeze", axes),)
    if (axes := _extra_ones(target, source)) is not None:
        return (MovementStep(movement, "Unsqueeze", axes),)
    for axis in range(len(source) + 1):
        if target == (sizes.product(source[:axis]), sizes.product(source[axis:])):
            return (MovementStep(movement, "Flatten", None, (("axis", axis),)),)
    if latitude.computed and _serves(latitude.computed, movement):
        return (latitude.computed._replace(movement=movement),)
    if (bare := tuple(_without_ones(source))) == tuple(_without_ones(target)):
        return (*(_reshape(source, bare, latitude) or ()), *(_reshape(bare, target, latitude) or ()))
    return None


def _extra_ones(longer: Shape, shorter: Shape) -> tuple[int, ...] | None:
    """The axes of size 1 without which `longer` is `shorter`."""
    extra: list[int] = []
    for axis, size in enumerate(longer):
        place = axis - len(extra)
        if place >= len(shorter) or shorter[place] != size:
            if size != 1:
                return None
            extra.append(axis)
    return tuple(extra) if len(longer) - len(extra) == len(shorter) else None


def _serves(computed: MovementStep, movement: Movement) -> bool:
    """Whether a computed target means the same for another input. An element that turns out 0 copies a size."""
    old, new, asked = computed.movement.source, movement.source, _asked(computed)
    if computed.movement.target != movement.target:
        return False
    if dict(computed.attributes).get("allowzero"):
        return True
    owns = ([*source, *[None] * len(movement.target)] for source in (old, new))
    return asked is not None and all(map(serves_too, asked, movement.target, *owns))


def _asked(reshape: MovementStep) -> tuple[Size, ...] | None:
    try:
        return reshape.operand.elements if isinstance(reshape.operand, Value) else reshape.operand
    except NotKnown:
        return None


def _block_operator(movement: Movement) -> Steps | None:
    source, target = movement.source, movement.target
    if not len(source) == len(target) == 4 or source[0] != target[0]:
        return None
    for kind, small, large, modes in (
        ("DepthToSpace", source, target, ("DCR", "CRD")),
        ("SpaceToDepth", target, source, (None,)),
    ):
        block = sizes.exact_quotient(large[2], small[2])
        if isinstance(block, int) and (small[1], large[3]) == (large[1] * block**2, small[3] * block):
            for mode in modes:
                if _block_movement(kind, block, mode, source, target) == movement:
                    given = (("blocksize", block), ("mode", "CRD" if mode == "CRD" else None))
                    return (MovementStep(movement, kind, None, given),)
    return None


def _block_movement(kind: str, block: int, mode: str | None, source: Shape, target: Shape) -> Movement | None:
    if kind == "SpaceToDepth":
        back = _block_movement("DepthToSpace", block, mode, target, source)
        return back and back.inverse
    if len(source) != 4 or len(target) != 4:
        return None
    (batch, _, height, width), channels = source, target[1]
    if mode == "CRD":
        return Movement.of(source, (batch, channels, block, block, height, width), (0, 1, 4, 2, 5, 3), target)
    return Movement.of(source, (batch, block, block, channels, height, width), (0, 3, 4, 1, 5, 2), target)


def _without_ones(shape: Shape) -> list[Size]:
    return [size for size in shape if size != 1]
