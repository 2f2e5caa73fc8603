"""What a graph computes, by ONNX Runtime. A graph with nodes that it lacks runs piece by piece.

QONNX's operators run in the qonnx package, and standard ones without a kernel in ONNX's reference implementation.
"""

from functools import lru_cache

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from qonnx.core.datatype import DataType
from qonnx.custom_op.registry import getCustomOp

from trust import judging
from trust.graphs.tensors import Tensor, code_of, reads

GENERAL, CHANNELS_LAST = "qonnx.custom_op.general", "qonnx.custom_op.channels_last"
DATATYPE = "finn_datatype"
#: ONNX Runtime is asked for no later opset.
RUNTIME_OPSET = 28
#: qonnx's executor rounds a tensor that is annotated as an integer, and fails if that moves it further.
MAX_ROUNDING = 1e-2
#: Their kernels check shapes as they run, so one session serves for every shape. Making one takes longer than a run.
COMMON = frozenset(
    """Abs Add Cast Clip Div Gather Greater Identity Less Max Min Mul Neg Relu Reshape Shape Sigmoid Slice Sub Tanh
    Transpose Unsqueeze Where""".split()
)
KEPT_SESSIONS = 2000


def outputs_of(model, feeds):
    """For each feed, the outputs in their order."""
    graph, opsets = model.graph, {entry.domain: entry.version for entry in model.opset_import}
    if is_plain(model):
        return judging.run_onnx(model, feeds)
    datatypes = _datatypes(graph)
    tensors = {}
    shapes = {info.name: info.type.tensor_type.shape.dim for info in (*graph.value_info, *graph.output)}

    def keep(name, runs):
        tensors[name] = Tensor(name, tuple(_conformed(name, run, datatypes, shapes) for run in runs))

    for tensor in graph.initializer:
        keep(tensor.name, [numpy_helper.to_array(tensor)] * len(feeds))
    for name in feeds[0]:
        keep(name, [feed[name] for feed in feeds])
    for piece in _pieces(graph.node, datatypes):
        for name, runs in evaluate(piece, tensors, opsets).items():
            keep(name, runs)
    return [[tensors[info.name].runs[run] for info in graph.output] for run in range(len(feeds))]


def is_plain(model):
    """Whether ONNX Runtime runs it whole."""
    is_known = all(entry.domain or entry.version <= RUNTIME_OPSET for entry in model.opset_import)
    return is_known and not _datatypes(model.graph) and not any(map(is_foreign, model.graph.node))


def _datatypes(graph):
    return {
        note.tensor_name: DataType[entry.value]
        for note in graph.quantization_annotation
        for entry in note.quant_parameter_tensor_names
        if entry.key == DATATYPE
    }


def is_foreign(node):
    is_batch_major = any(attribute.name == "layout" and attribute.i for attribute in node.attribute)
    return bool(node.domain) or node.op_type in ("Expm1", "Log1p") or is_batch_major


def _pieces(nodes, datatypes):
    """A foreign node stands alone, and an annotated result, which may have to be rounded, ends its piece."""
    pieces = [[]]
    for node in nodes:
        if is_foreign(node):
            pieces += [[node], []]
        else:
            pieces[-1].append(node)
            if any(name in datatypes for name in node.output):
                pieces.append([])
    return filter(None, pieces)


def _conformed(name, array, datatypes, shapes):
    """The contents as qonnx's executor keeps them. A stated shape or datatype must be true."""
    if dims := shapes.get(name):
        stated = [dim.dim_value or size for dim, size in zip(dims, array.shape, strict=True)]
        assert tuple(stated) == array.shape, f"{name} is stated to have the shape {stated}, not {array.shape}"
    if name not in datatypes or not datatypes[name].is_integer() or array.dtype.kind != "f":
        return array
    whole = np.asarray(np.round(array))
    fits = (np.abs(whole - array) <= MAX_ROUNDING).all() and np.all(datatypes[name].allowed(whole))
    assert fits, f"{name} is stated to be {datatypes[name].name}, but holds {np.unique(array)}"
    return whole


def evaluate(nodes, tensors, opsets):
    """The results of standard nodes, or of one foreign node: by name, the contents in both runs."""
    made = [name for node in nodes for name in node.output if name]
    given = {name: tensors[name] for node in nodes for name in reads(node) if name not in made}
    feeds = [{name: tensor.runs[run] for name, tensor in given.items()} for run in (0, 1)]
    if nodes[0].domain:
        runs = [_run_in_qonnx(nodes[0], feed, opsets[nodes[0].domain]) for feed in feeds]
    elif is_foreign(nodes[0]):
        runs = [ReferenceEvaluator(nodes[0], opsets=opsets).run(made, feed) for feed in feeds]
    elif len(nodes) == 1 and _is_common(nodes[0], given):
        (node,), attributes = nodes, tuple(attribute.SerializeToString() for attribute in nodes[0].attribute)
        dtypes = tuple(given[name].dtype for name in node.input)
        session = _any_shape_session(node.op_type, attributes, dtypes, min(opsets[""], RUNTIME_OPSET))
        runs = [
            session.run(None, {f"x{at}": feed[name] for at, name in enumerate(node.input)}) for feed in feeds
        ]
    else:
        inputs, outputs = [t.info() for t in given.values()], [onnx.ValueInfoProto(name=n) for n in made]
        graph = helper.make_graph(nodes, "g", inputs, outputs)
        runs = judging.run_onnx(model_of(graph, {"": min(opsets[""], RUNTIME_OPSET)}), feeds)
    return dict(zip(made, zip(*runs, strict=True), strict=True))


def _is_common(node, given):
    return node.op_type in COMMON and all(name and not given[name].is_sequence for name in node.input)


@lru_cache(maxsize=KEPT_SESSIONS)
def _any_shape_session(kind, attributes, dtypes, opset):
    inputs = [
        helper.make_tensor_value_info(f"x{at}", code_of(dtype), None) for at, dtype in enumerate(dtypes)
    ]
    node = helper.make_node(kind, [info.name for info in inputs], ["y"])
    node.attribute.extend(map(onnx.AttributeProto.FromString, attributes))
    graph = helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name="y")])
    return judging.session_of(model_of(graph, {"": opset}))


def _run_in_qonnx(node, feed, version):
    # Pools and convolutions look up their result, though only for its rank.
    context = {**feed, node.output[0]: feed[node.input[0]]}
    getCustomOp(node, version).execute_node(context, None)
    return [np.asarray(context[node.output[0]], np.float32)]


def model_of(graph, opsets):
    imports = [helper.make_opsetid(*entry) for entry in opsets.items()]
    lowest = helper.find_min_ir_version_for(imports, ignore_unknown=True)
    # Before IR version 4, every stored tensor would have to be an input.
    return onnx.ModelProto(graph=graph, opset_import=imports, ir_version=max(lowest, 4))
