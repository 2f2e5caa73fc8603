"""Computing a standard operator on constants: by a NumPy kernel if one vouches for it, else by ONNX Runtime."""

import math
from collections.abc import Sequence

import onnx
from onnx import numpy_helper

from graphport.graph import Array, Node, Value, protos, schemas
from graphport.graph.traversal import upstream
from graphport.ops import kernels, traits
from graphport.ops.build import constant, make_node
from graphport.ops.validity import flaw
from graphport.ops.versions import LEGACY, downgrade, obstacle

#: Tried in this order: a runtime is usually some opsets behind the standard.
_OPSETS = (17, 21, *range(22, schemas.NEWEST_OPSET + 1), 12, 10, 8)
#: No operator is computed whose results are this much larger than its inputs.
MAX_GROWTH_BYTES = 1 << 28
#: Only the data tells how large their results are, but the inputs bound them.
_SIZED_BY_DATA = traits.kinds("Compress NonMaxSuppression NonZero Unique")


def evaluate(node: Node) -> list[Array] | None:
    """The outputs of a pure node whose inputs are all constant, or `None` if they cannot be computed."""
    if node.domain not in ("", LEGACY) or node.subgraphs or traits.has_effects(node):
        return None
    if all(value.is_static and value.facts.dtype is not None for value in node.outputs):
        shapes = [value.static_shape for value in node.outputs]
        made = sum(math.prod(v.static_shape) * v.dtype.itemsize for v in node.outputs)
        if made - sum(value.array.nbytes for value in node.given) > MAX_GROWTH_BYTES:
            return None
        if arrays := kernels.run_kernel(node, shapes, [value.array for value in node.given]):
            return arrays
    elif node.kind not in _SIZED_BY_DATA:
        return None
    return None if _is_disputed(node) or flaw(node) else _run(node)  # it may crash on an invalid node


def _is_disputed(node: Node) -> bool:
    """Where ONNX Runtime departs from the standard, a fold would pass its answer on to every other runtime."""
    if node.kind == "AveragePool":
        return bool(node.attr("ceil_mode") and node.attr("count_include_pad"))
    return node.kind in ("Attention", "MeanVarianceNormalization", "RoiAlign")


def evaluated(value: Value) -> Array | None:
    """The contents of a value that depends on constants alone, however large. The graph is left as it is."""
    known: dict[Value, Value] = {}
    for node in upstream([value], lambda node: any(output.constant is None for output in node.outputs)):
        inputs = [value and known.get(value, value) for value in node.inputs]
        if node.subgraphs or any(value.constant is None for value in inputs if value):
            return None
        arrays = evaluate(make_node(node.domain, node.op_type, inputs, node.attributes, len(node.outputs)))
        if arrays is None:
            return None
        known.update(zip(node.outputs, map(constant, arrays), strict=True))
    return known.get(value, value).constant


def _run(node: Node) -> list[Array] | None:
    if not all(v.facts.dtype is not None and kernels.is_ordinary(v.dtype) for v in node.outputs):
        return None
    if node.kind in ("Div", "Mod") and node.input(1).dtype.kind != "f":
        return None  # the kernel refused a division by zero, which would kill the process
    if (alone := lone_node(node, [x.array if x else None for x in node.inputs])) is None:
        return None
    model, feed = alone
    del model.graph.input[:]
    model.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in feed.items())
    arrays = _run_model(model)
    fits = arrays and all(a.dtype == v.dtype for a, v in zip(arrays, node.outputs, strict=True))
    return list(arrays) if fits else None


def lone_node(node: Node, arrays: Sequence[Array | None]) -> tuple[onnx.ModelProto, dict[str, Array]] | None:
    """A model of this node alone, whose inputs state no shape, and the feed that gives it `arrays`."""
    opset = next((opset for opset in _OPSETS if obstacle(node, opset) is None), None)
    if opset is None:
        return None
    downgraded, given = downgrade(node, opset), dict(zip(node.inputs, arrays, strict=True))
    names = ["" if value is None else f"in{index}" for index, value in enumerate(downgraded.inputs)]
    feed = {
        name: value.array if (array := given.get(value)) is None else array
        for name, value in zip(names, downgraded.inputs, strict=True)
        if value
    }
    outputs = [f"out{index}" for index in range(len(node.outputs))]
    graph = onnx.helper.make_graph(
        [protos.node_proto(downgraded.op_type, names, outputs, downgraded.attributes, opset)],
        "alone",
        [onnx.helper.make_tensor_value_info(name, protos.code_of(a.dtype), None) for name, a in feed.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
    )
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), feed


def _run_model(model: onnx.ModelProto) -> Sequence[Array]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        results: Sequence[Array] = session.run(None, {})
    except Exception:  # the runtime's errors share no narrower base class
        return []
    return results
