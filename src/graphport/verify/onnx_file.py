"""An ONNX file as the verifier sees it."""

import copy
import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from graphport.formats import wire
from graphport.runtimes.process import Program
from graphport.verify import onnx_dynamic, onnx_edits, onnx_exact
from graphport.verify.onnx_edits import Edit, all_graphs, subgraphs
from graphport.verify.onnx_index import Index
from graphport.verify.outline import NOTHING, Draw, NodeOutline, Port, fed_as, same_name, shown_as, varying
from graphport.verify.subject import Array

OVERRIDABLE_SINCE = 4  # below this IR version, an initializer that is listed as an input is a constant
LARGEST_INLINE = 1 << 16  # bytes of a weight that are parsed; a larger one stays in the file

QUANTIZERS = frozenset(
    """DynamicQuantizeLinear QGemm QLinearAdd QLinearAveragePool QLinearConcat QLinearConv QLinearGlobalAveragePool
    QLinearLeakyRelu QLinearMatMul QLinearMul QLinearSigmoid QLinearSoftmax QLinearWhere QuantizeLinear""".split()
)
STEPPED = frozenset({"Round", "Floor", "Ceil", "Sign", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
# A quantizer may stand before one of these in one model, and behind it in the other.
SELECTING = frozenset({"MaxPool", "DepthToSpace", "SpaceToDepth", "Resize"})

_GRAPH = ModelProto.DESCRIPTOR.fields_by_name["graph"].number
_INITIALIZER = GraphProto.DESCRIPTOR.fields_by_name["initializer"].number
_RAW_DATA = TensorProto.DESCRIPTOR.fields_by_name["raw_data"].number


class OnnxFile:
    """The graph of an ONNX file, with its large weights left on disk."""

    def __init__(self, path: Path, outputs: Sequence[str] = (), codes: Collection[str] = ()) -> None:
        self.path = path.absolute()
        self.model = _without_weights(self.path)
        # The file beside which the weights of `model` are looked for.
        self._anchor = _follow_links(self.model, self.path) if self.path.is_symlink() else self.path
        self._given_codes = codes
        graph = self.model.graph
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        constant = self._stored if self.model.ir_version < OVERRIDABLE_SINCE else ()
        self.inputs = {
            v.name: _port(v, v.name in self._stored) for v in graph.input if v.name not in constant
        }
        self.outputs = {v.name: _port(v) for v in graph.output if not outputs or same_name(v.name, outputs)}
        self.operators = {node.op_type for body in all_graphs(graph) for node in body.node}
        self.operators |= {node.op_type for function in self.model.functions for node in function.node}
        self.loops, self.branches = "Loop" in self.operators, "If" in self.operators
        self.quantized = bool(codes) or not self.operators.isdisjoint(QUANTIZERS)
        self.size = max(path.stat().st_size, sum(math.prod(tensor.dims) for tensor in graph.initializer))
        self._widened: bool | None = None
        self.draws = []
        if not self.operators.isdisjoint(onnx_edits.RANDOM):
            self.model = onnx_edits.flattened(self.model)
            self.draws = [Draw(node.output[0], node.name) for node in self._live_random_nodes()]

    def default(self, name: str) -> Array:
        """The stored value of an optional input."""
        tensor = copy.deepcopy(self._stored[name])  # reading loads its data into it
        return numpy_helper.to_array(tensor, str(self._anchor.parent))

    def steps(self) -> list[NodeOutline]:
        """See `ModelFile`."""
        return self._steps

    @functools.cached_property
    def _steps(self) -> list[NodeOutline]:
        return [
            NodeOutline(n.op_type, n.name, _reads(n), tuple(filter(None, n.output)))
            for n in self.model.graph.node
        ]

    def codes(self) -> list[str]:
        """See `ModelFile`."""
        if not self._given_codes and self.operators.isdisjoint(QUANTIZERS | STEPPED):
            return []
        steps = self.steps()
        # Where the codes are given, a comparison is only a step in a search among thresholds.
        makers = QUANTIZERS | ({"Round"} if self._given_codes else STEPPED)
        live, found = varying(steps, self.inputs), dict[str, None]()
        for step in (step for step in steps if step.inputs and step.outputs):
            pooled = step.operator in SELECTING and step.inputs[0] in found
            if step.operator in makers or pooled or step.outputs[0] in self._given_codes:
                found[step.outputs[0]] = None
        return [name for name in found if name in live]

    def tensors(self) -> list[str]:
        """See `ModelFile`."""
        steps = self.steps()
        live = varying(steps, self.inputs)
        return [name for step in steps for name in step.outputs if name in live and name in self.types]

    @functools.cached_property
    def types(self) -> dict[str, int]:
        """The element type of each tensor for which ONNX can infer it."""
        return onnx_edits.element_types(self.model)

    @functools.cached_property
    def index(self) -> Index:
        """The readers and constants of the graph."""
        return Index(self.model.graph)

    def widen_dynamic_layers(self, halved: Collection[tuple[int, ...]], roundings: int) -> bool:
        """From now on run dynamic-range layers in float: see `onnx_dynamic`. True if there are any.

        The other model has so many `roundings`. With one for each of ours, it spells out our quantizers.
        """
        if self._widened is None and not self.operators.isdisjoint(onnx_dynamic.OPERATORS):
            kinds = [node.op_type for graph in all_graphs(self.model.graph) for node in graph.node]
            quantizers = roundings < sum(kind in onnx_dynamic.QUANTIZING or kind == "Round" for kind in kinds)
            self._widened = onnx_dynamic.widen_dynamic_layers(self.model, halved, quantizers)
            for cached in ("_steps", "types", "index"):
                vars(self).pop(cached, None)
        return bool(self._widened)

    def program(
        self,
        streams: Sequence[int],
        shown: Collection[str] = (),
        fed: Mapping[str, Array] = NOTHING,
        *,
        defaults: bool = False,
        edits: Sequence[Edit] = (),
    ) -> Program:
        """See `ModelFile`. The `edits` are made to a copy of the model, and may add outputs."""
        edits = [*edits, *self._needed_edits(defaults)]
        arguments = {"outputs": [*self.outputs, *map(shown_as, shown)], "defaults": defaults}
        if not (streams or shown or edits or self._widened):
            return Program("onnx", {"path": str(self.path), "content": None, **arguments})
        model = copy.deepcopy(self.model)
        for edit in edits:
            edit(model)
        added = [value.name for value in model.graph.output[len(self.model.graph.output) :]]
        arguments["outputs"] = [*self.outputs, *map(shown_as, shown), *added]
        if shown:
            _probe(model.graph, shown, fed)
        if streams:
            onnx_edits.fix_draws(model, dict(zip((draw.tensor for draw in self.draws), streams, strict=True)))
        return Program("onnx", {"path": str(self._anchor), "content": model.SerializeToString(), **arguments})

    def noise(self, single: bool) -> Edit:
        """Adds noise of the size of rounding errors to the arithmetic; if `single`, of float32's at least."""
        steps = self.steps()
        fixed = {name for step in steps for name in step.outputs} - varying(steps, self.inputs)
        results = {name: kind for name, kind in self.types.items() if name not in fixed}
        # Noise on weights is costly, and matters only where a threshold follows.
        terms = self.types if self.codes() else {}
        return lambda model: onnx_edits.shake(model, results, terms, single)

    def _needed_edits(self, defaults: bool) -> Iterator[Edit]:
        if not defaults and not self.operators.isdisjoint(onnx_exact.INTEGER_PRODUCTS):
            yield lambda model: onnx_exact.make_weights_unsigned(model, self.types)
        if "TopK" in self.operators and onnx_exact.unsorted_selections(self.model):
            yield onnx_exact.sort_selections

    def _live_random_nodes(self) -> Iterator[NodeProto]:
        needed, live = set(self.outputs), []
        for node in reversed(self.model.graph.node):
            if not needed.isdisjoint(node.output):
                needed.update(_reads(node))
                live.append(node)
        for node in reversed(live):
            inner = (n for body in subgraphs(node) for graph in all_graphs(body) for n in graph.node)
            yield from (n for n in (node, *inner) if n.op_type in onnx_edits.RANDOM)


def _probe(graph: GraphProto, shown: Collection[str], fed: Mapping[str, Array]) -> None:
    renamed, nodes = set(shown), []
    for node in graph.node:
        nodes.append(node)
        for place, name in enumerate(node.output):
            if name in renamed:
                node.output[place] = shown_as(name)
                passed_on = fed_as(name) if name in fed else shown_as(name)
                nodes.append(helper.make_node("Identity", [passed_on], [name]))
    onnx_edits.set_nodes(graph, nodes)
    graph.output.extend(onnx.ValueInfoProto(name=shown_as(name)) for name in shown)
    for name, array in fed.items():
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        graph.input.append(helper.make_tensor_value_info(fed_as(name), kind, None))


def _reads(node: NodeProto) -> tuple[str, ...]:
    bodies = [graph for body in subgraphs(node) for graph in all_graphs(body)]
    inner = [name for graph in bodies for child in graph.node for name in child.input]
    return tuple(filter(None, (*node.input, *inner, *(value.name for g in bodies for value in g.output))))


def _port(value: onnx.ValueInfoProto, optional: bool = False) -> Port:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        return Port(value.name, None, None)
    shape = tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Port(value.name, helper.tensor_dtype_to_np_dtype(tensor.elem_type), shape, optional=optional)


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param if dim.dim_param not in ("", "?", "-1") else None


def _without_weights(path: Path) -> ModelProto:
    """The model, with each large initializer turned into a reference to its place in the file itself."""
    model, offset = ModelProto(), 0
    for field in wire.fields(wire.map_file(path)):
        offset += len(field.whole)
        if field.number != _GRAPH or len(field.payload) <= LARGEST_INLINE:
            model.MergeFromString(bytes(field.whole))
            continue
        position, light = offset - len(field.payload), []
        for part in field.fields():
            position += len(part.whole)
            if part.number == _INITIALIZER and len(part.payload) > LARGEST_INLINE:
                _refer(model.graph.initializer.add(), part, path.name, position - len(part.payload))
            else:
                light.append(part.whole)
        model.graph.MergeFromString(b"".join(light))
    return model


def _follow_links(model: ModelProto, link: Path) -> Path:
    """Name the weights' files from the folder of a link's target, if they all lie there, and give that target.

    The Hugging Face cache is laid out so. For a model that it gets as bytes, ONNX Runtime allows only one folder.
    """
    target, graphs = link.resolve(), list(all_graphs(model.graph))
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [entry.t for graph in graphs for node in graph.node for entry in node.attribute]
    entries = [entry for tensor in tensors for entry in tensor.external_data if entry.key == "location"]
    files = [(link.parent / entry.value).resolve() for entry in entries]
    if not all(file.is_relative_to(target.parent) for file in files):
        return link
    for entry, file in zip(entries, files, strict=True):
        entry.value = file.relative_to(target.parent).as_posix()
    return target


def _refer(tensor: TensorProto, message: wire.Field, location: str, position: int) -> None:
    for field in message.fields():
        position += len(field.whole)
        if field.number != _RAW_DATA:
            tensor.MergeFromString(bytes(field.whole))
            continue
        entries = {
            "location": location,
            "offset": position - len(field.payload),
            "length": len(field.payload),
        }
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=str(value))
    if tensor.external_data:
        tensor.data_location = TensorProto.EXTERNAL
