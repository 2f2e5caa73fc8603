"""Small models written as ONNX text, and ONNX Runtime as the judge of what they compute."""

import re
import zlib
from collections import Counter

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.readers.onnx import from_proto
from graphport.targets.onnx.writer import to_proto

__all__ = ["to_proto"]


def parse(text, opset=17):
    """A model from ONNX text. An input whose name starts with a capital becomes a weight.

    Weights are normal random numbers, or lie between 0.5 and 1.5 if the name starts with `P`.
    """
    if not text.lstrip().startswith("<"):
        domains = "".join(f', "{name}": 1' for name in sorted(set(re.findall(r"= ([a-z][\w.]*)\.\w+", text))))
        text = f'<ir_version: {8 if opset < 19 else 10}, opset_import: ["": {opset}{domains}]>\n{text}'
    model = onnx.parser.parse_model(text)
    for info in [info for info in model.graph.input if info.name[0].isupper()]:
        random = np.random.default_rng(zlib.crc32(info.name.encode()))
        shape = [dim.dim_value for dim in info.type.tensor_type.shape.dim]
        array = random.uniform(0.5, 1.5, shape) if info.name[0] == "P" else random.standard_normal(shape)
        model.graph.initializer.append(
            numpy_helper.from_array(np.asarray(array).astype(_dtype(info)), info.name)
        )
        model.graph.input.remove(info)
    return model


def feeds_for(model, seed=0, sizes=()):
    """Random inputs. Each symbolic size that is not in `sizes` gets a number of its own, by the seed."""
    random, chosen = np.random.default_rng(seed), dict(sizes)
    stored = {tensor.name for tensor in model.graph.initializer}
    feeds = {}
    for info in (info for info in model.graph.input if info.name not in stored):
        shape = [
            dim.dim_value
            if dim.HasField("dim_value")
            else chosen.setdefault(dim.dim_param, 2 + seed + len(chosen))
            for dim in info.type.tensor_type.shape.dim
        ]
        dtype = _dtype(info)
        if dtype.kind == "b":
            array = random.random(shape) < 0.5 if shape else seed % 2 == 0
        else:
            array = random.integers(0, 3, shape) if dtype.kind in "iu" else random.standard_normal(shape) * 2
        feeds[info.name] = np.asarray(array).astype(dtype)
    return feeds


def run(model, feeds):
    """The outputs of a message or a file by name, with the runtime's own optimizer off."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feeds), strict=True))


def assert_same(before, after, *, exact=False, feeds=None):
    """Both models give the same outputs: to the bit if `exact`, else within float32's rounding."""
    for feed in [feeds] if feeds is not None else [feeds_for(before, seed) for seed in (0, 1)]:
        expected, got = run(before, feed), run(after, feed)
        assert list(got) == list(expected)
        for name, array in expected.items():
            assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape), name
            if exact or array.dtype.kind != "f":
                np.testing.assert_array_equal(got[name], array, err_msg=name)
            else:
                scale = np.abs(array[np.isfinite(array)]).max(initial=0)
                allowed = 100 * float(np.finfo(array.dtype).eps) if array.itemsize > 2 else 4e-3
                np.testing.assert_allclose(got[name], array, rtol=0, atol=allowed * scale, err_msg=name)


def optimized(model, opset=17, *, feeds=None, **options):
    """The optimized message for a model or its text, once it passed the checker and gave the same outputs.

    Keywords are those of `Options`, with `to_opset` for its `opset`.
    """
    before = parse(model, opset) if isinstance(model, str) else model
    chosen = Options(opset=options.pop("to_opset", None), **options)
    after = to_proto(transform(from_proto(before, chosen), chosen))
    onnx.checker.check_model(after)
    assert_same(before, after, exact=chosen.exact, feeds=feeds)
    return after


def op_counts(model):
    """Operators by type, those of subgraphs too. Constants are not counted."""
    return dict(Counter(node.op_type for node in all_nodes(model.graph) if node.op_type != "Constant"))


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def _dtype(info):
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type))
