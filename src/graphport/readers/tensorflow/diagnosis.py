"""One message for all the operators that cannot be converted, with the cuts that would avoid them."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator

from graphport.formats.tensorflow.graph import ARGUMENT, FunctionDef, NodeDef, Ref
from graphport.readers.faults import abridged
from graphport.readers.tensorflow.interface import PLACEHOLDERS
from graphport.readers.tensorflow.library import Library
from graphport.readers.tensorflow.planning import downstream, flattened, needed, upstream, writers_of
from graphport.readers.tensorflow.registry import STRUCTURE, has_handler

_MOST_SHOWN = 6


def unsupported_message(function: FunctionDef, library: Library) -> str:
    """`function` is the flattened main graph."""
    nodes = {node.name: node for node in _needed(function, library)}
    culprits: dict[str, list[str]] = defaultdict(list)
    seen: dict[FunctionDef, bool] = {}

    def is_bad(node: NodeDef) -> bool:
        if not has_handler(node) and node.op not in STRUCTURE and node.op != ARGUMENT:
            culprits[node.op].append(node.name)
            return True
        inner = list(library.functions_of(node))
        for each in inner:
            if each not in seen:
                seen[each] = sum(map(is_bad, _needed(flattened(each, library), library))) > 0
        return any(seen[each] for each in inner)

    bad = [name for name, node in nodes.items() if is_bad(node)]
    lines = ["The outputs need operators that are not supported:"]
    for op, names in sorted(culprits.items()):
        lines.append(f"  {op}: node{'s' * (len(names) > 1)} {', '.join(map(repr, names))}")
    lines += _cuts(function, nodes, bad)
    return "\n".join([*lines, "A plug-in can add an operator: see --plugin in docs/tensorflow.md."])


def _needed(function: FunctionDef, library: Library) -> list[NodeDef]:
    ports, _ = needed(function, range(len(function.results)), writers_of(function, library))
    return [node for node in function.nodes.values() if node.name in ports]


def _cuts(function: FunctionDef, nodes: dict[str, NodeDef], bad: list[str]) -> Iterator[str]:
    tainted = downstream(nodes, bad)
    region = tainted & upstream(nodes, bad)  # the bad nodes, and those between them
    after = [
        ref for name, node in nodes.items() if name not in region for ref in node.inputs if ref.node in region
    ]
    if after and not any(ref.node in region for ref in function.results):
        yield f"To convert what comes after them: {_flags('--input', after)}"
    entries = [name for name, node in nodes.items() if node.op in PLACEHOLDERS]
    entries += [ref.node for ref in function.arguments]
    computed = downstream(nodes, entries) - tainted - set(entries)
    read = [ref for name, node in nodes.items() if name in tainted for ref in node.inputs]
    if before := [ref for ref in [*function.results, *read] if ref.node in computed]:
        yield f"To convert what comes before them: {_flags('--output', before)}"


def _flags(flag: str, refs: Iterable[Ref]) -> str:
    names = sorted({str(ref) for ref in refs})
    return abridged([f"{flag} {shlex.quote(name)}" for name in names], _MOST_SHOWN, " ")
