"""Computing each tensor of symbolic sizes once, and in few nodes.

Inference knows the elements of such a tensor as polynomials, whatever chain of Shape, Gather, Unsqueeze,
Cast and Concat made it. So one that equals an earlier one can be dropped, and a new one can often be had
from earlier ones in one to three nodes. The editor's cost check decides whether that beats the chain.
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from graphport.graph import Graph, Size, Symbolic, Value, sizes
from graphport.graph.traversal import upstream
from graphport.ops import cast, constant, op
from graphport.rewrite import Editor, graph_pass

#: How many tensors with the same size in them are tried, which keeps the pass linear.
MAX_CANDIDATES = 8


@graph_pass(exact=True)
def share_size_arithmetic(editor: Editor) -> None:
    """Tensors of symbolic sizes are computed once, from the sizes at hand"""
    stock = _Stock(editor)
    for node in editor.nodes():
        for value in node.outputs:
            if value.facts.sizes is not None and editor.use_count(value):
                stock.scopes = editor.scopes(node.graph)
                ways = stock.ways_to(value)
                stock.add(next((way for way in ways if editor.replace({value: way})), value))


class _Stock:
    """The tensors of sizes that stand before the current node, and that its graph can see."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._tensors: dict[Hashable, list[Value]] = {}
        self._vectors: dict[Size, list[Value]] = {}
        self._known: set[Value] = set()
        self.scopes: Sequence[Graph] = ()

    def add(self, newest: Value) -> None:
        for node in upstream(
            [newest], lambda node: node.output.facts.sizes is not None and node.output not in self._known
        ):
            for value in node.outputs:
                self._register(value)
        self._register(newest)

    def _register(self, value: Value) -> None:
        if value in self._known or value.facts.sizes is None:
            return
        self._known.add(value)
        self._tensors.setdefault((value.dtype, value.shape, value.elements), []).append(value)
        if value.dtype == np.int64 and value.rank == 1:
            for size in set(value.elements):
                if isinstance(size, Symbolic):
                    self._vectors.setdefault(size, []).append(value)

    def _usable(self, candidates: list[Value]) -> Iterator[Value]:
        live = (
            value for value in candidates[:MAX_CANDIDATES] if value.node and self._editor.is_live(value.node)
        )
        return (value for value in live if value.node and value.node.graph in self.scopes)

    def _find(
        self, dtype: np.dtype[np.generic], shape: tuple[int, ...], elements: Sequence[Size]
    ) -> Value | None:
        candidates = self._tensors.get((dtype, shape, tuple(elements)), [])
        candidates[:] = [value for value in candidates if value.node and self._editor.is_live(value.node)]
        return next(self._usable(candidates), None)

    def ways_to(self, value: Value) -> Iterator[Value]:
        """Other ways to compute a tensor, cheapest first."""
        if (same := self._find(value.dtype, value.static_shape, value.elements)) is not None:
            yield same
        elif value.rank <= 1:
            for build in (self._picked, self._linear, self._joined):
                if (
                    way := build(value.elements, value.static_shape)
                ) is not None and way.shape == value.shape:
                    yield cast(way, value.dtype)

    def _picked(self, elements: Sequence[Size], shape: tuple[int, ...]) -> Value | None:
        """As it is in stock, or gathered from one vector."""
        if (same := self._find(np.dtype(np.int64), shape, elements)) is not None:
            return same
        first = next(size for size in elements if isinstance(size, Symbolic))
        for vector in self._usable(self._vectors.get(first, [])):
            if set(elements) <= set(vector.elements):
                return op(
                    "Gather",
                    vector,
                    np.array([vector.elements.index(size) for size in elements]).reshape(shape),
                )
        return None

    def _linear(self, elements: Sequence[Size], shape: tuple[int, ...]) -> Value | None:
        """As factors times sizes plus offsets."""
        filler = next(sizes.linear_parts(size)[1] for size in elements if isinstance(size, Symbolic))
        parts = [
            (0, filler, size) if isinstance(size, int) else sizes.linear_parts(size) for size in elements
        ]
        factors, bases, offsets = zip(*parts, strict=True)
        if max(map(abs, factors + offsets)) >= 2**63:
            return None
        result = self._picked(bases, shape)
        if len(set(bases)) == 1 and (lone := self._find(np.dtype(np.int64), (1,) * len(shape), bases[:1])):
            result = lone
        if result is not None and set(factors) != {1}:
            result = op("Mul", result, np.array(factors, np.int64).reshape(shape))
        if result is not None and any(offsets):
            result = op("Add", result, np.array(offsets, np.int64).reshape(shape))
        return result

    def _joined(self, elements: Sequence[Size], shape: tuple[int, ...]) -> Value | None:
        """As a Concat of numbers and of sizes."""
        pieces: list[Value | None] = []
        singles: dict[Size, Value | None] = {}
        for is_number, group in itertools.groupby(elements, lambda size: isinstance(size, int)):
            run = list(group)
            if is_number:
                pieces.append(constant(np.array(run, np.int64)))
            elif len(run) > 1 and (whole := self._picked(run, (len(run),))) is not None:
                pieces.append(whole)
            else:
                pieces += [singles.setdefault(size, self._linear([size], (1,))) for size in run]
        return op("Concat", *pieces, axis=0) if len(pieces) > 1 and None not in pieces else None
