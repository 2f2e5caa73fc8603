"""What `graphport inspect` tells of a model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from graphport.graph import Model, Size, Value, protos, schemas
from graphport.graph.traversal import stored
from graphport.ops.cost import multiply_adds
from graphport.ops.traits import KNOWN_PURE
from graphport.report.summary import figures_of
from graphport.report.text import in_units, table


@dataclass(frozen=True)
class End:
    name: str
    type: str
    #: A word is a symbolic size and `?` an unknown one. `None` if not even the rank is known.
    shape: Sequence[int | str] | None

    def __str__(self) -> str:
        return f"{self.type}{'' if self.shape is None else '[' + ','.join(map(str, self.shape)) + ']'}"


@dataclass(frozen=True)
class Inspection:
    """The operators are ONNX's, as the literal import has them. A model that cannot be read has only `blockers`."""

    source: str
    format: str
    #: For `onnx` and `tflite`: why a conversion would be refused, or nothing.
    blockers: Mapping[str, str]
    signatures: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)
    opset: int | None = None
    inputs: Sequence[End] = ()
    outputs: Sequence[End] = ()
    operators: Mapping[str, int] = field(default_factory=dict)
    #: Those that graphport does not know. They pass through to ONNX untouched.
    unknown_operators: Sequence[str] = ()
    parameters: int = 0
    weight_bytes: int = 0
    #: A formula if sizes are symbolic. The body of a loop counts once.
    multiply_adds: int | str | None = None

    def with_contents(self, model: Model) -> "Inspection":
        nodes, figures = model.nodes(), figures_of(model)
        counts = [multiply_adds(node) for node in nodes]
        total = None if None in counts else sum(count or 0 for count in counts)
        arrays = [*(value.array for value in stored(nodes)), *model.defaults.values()]
        unknown = {n.kind for n in nodes if n.kind not in KNOWN_PURE and schemas.schema(n.kind) is None}
        return replace(
            self,
            opset=model.opsets.get(""),
            inputs=[end_of(value.name or "", value) for value in model.graph.inputs],
            outputs=[end_of(*pair) for pair in zip(model.output_names, model.graph.outputs, strict=True)],
            operators=figures.operators,
            unknown_operators=sorted(unknown),
            parameters=sum(array.size for array in arrays),
            weight_bytes=figures.weight_bytes,
            multiply_adds=None if total is None or "?" in str(total) else _plain(total),
        )


def end_of(name: str, value: Value) -> End:
    dtype, shape = value.facts.dtype, value.facts.shape
    if container := value.facts.container:
        return End(name, str(container.WhichOneof("value")).removesuffix("_type"), None)
    kind = "unknown" if dtype is None else "string" if protos.type_name(dtype) == "string" else dtype.name
    return End(name, kind, None if shape is None else [_plain(size) for size in shape])


def _plain(size: Size) -> int | str:
    return size if isinstance(size, int) else "?" if "?" in str(size) else str(size)


def inspection_lines(found: Inspection) -> Iterator[str]:
    yield f"{found.source}: {found.format}" + (f", opset {found.opset}" if found.opset else "")
    sections: dict[str, list[Sequence[str]]] = {
        "Signatures": [
            (key, f"{', '.join(ends['inputs'])} -> {', '.join(ends['outputs'])}")
            for key, ends in found.signatures.items()
        ],
        "Inputs": [(end.name, str(end)) for end in found.inputs],
        "Outputs": [(end.name, str(end)) for end in found.outputs],
        f"Operators ({sum(found.operators.values()):,} nodes)": [
            (name, f"{n:,}") for name, n in found.operators.items()
        ],
        "Unknown operators, which pass through to ONNX": [(kind,) for kind in found.unknown_operators],
    }
    for heading, rows in sections.items():
        if rows:
            yield f"{heading}:"
            yield from table(rows, numbers=heading.startswith("Operators"))
    if found.outputs:
        count = found.multiply_adds
        yield f"Parameters: {found.parameters:,} ({in_units(found.weight_bytes)})"
        yield "Multiply-adds: " + (
            f"{count:,}" if isinstance(count, int) else count or "depend on sizes; set them with --input"
        )
    if len(set(found.blockers.values())) == 1 and found.blockers["onnx"]:
        yield f"To any format: {found.blockers['onnx']}"
    else:
        yield from (
            f"To .{target}: {reason or 'nothing blocks it'}" for target, reason in found.blockers.items()
        )
