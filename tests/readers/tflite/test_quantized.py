"""Quantized, half-precision and sparse tensors, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as s

from support import op_counts
from support.tflite_files import File, assert_agrees

RANDOM = np.random.default_rng(0)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min + 1, limits.max, shape).astype(dtype)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


LAYERS = {
    "CONV_2D": ((3, 3, 3, 4), 0, s.Conv2DOptionsT(0, 2, 1, s.ActivationFunctionType.RELU6)),
    "DEPTHWISE_CONV_2D": ((1, 3, 3, 8), 3, s.DepthwiseConv2DOptionsT(0, 1, 2, 2)),
    "FULLY_CONNECTED": ((3, 20), 0, s.FullyConnectedOptionsT()),
    "TRANSPOSE_CONV": ((3, 3, 3, 4), 0, s.TransposeConvOptionsT(0, 2, 2)),
}


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize(
    ("dtype", "zero", "scale"), [(np.int8, -20, 0.02), (np.uint8, 100, 0.02), (np.int16, 0, 1e-4)]
)
def test_layer(kind, dtype, zero, scale, tmp_path):
    shape, axis, options = LAYERS[kind]
    file = File()
    graph = file.main
    x = graph.input(integers(dtype, 1, 5, 5, 4), (scale, zero))
    if dtype == np.uint8:
        scales = np.array(0.003)
        kernel = graph.constant(integers(dtype, *shape), (scales, 120))
    else:
        scales = RANDOM.uniform(0.001, 0.005, shape[axis])
        kernel = graph.constant(integers(np.int8, *shape), (scales, 0, axis))
    sums = (floats(shape[axis]) / (scale * scales)).astype(np.int64 if dtype == np.int16 else np.int32)
    inputs = [graph.constant([1, 10, 10, 3]), kernel, x] if kind == "TRANSPOSE_CONV" else [x, kernel]
    y = graph.tensor(dtype, quantized=(4 * scale, zero))
    graph.output(graph.add(kind, [*inputs, graph.constant(sums, (scale * scales, 0))], [y], options))
    proto = assert_agrees(file, tmp_path, steps=1)
    assert any(
        len(tensor.raw_data) == np.prod(shape) for tensor in proto.graph.initializer
    )  # a byte a weight


def test_copies_stay_in_integers(tmp_path):
    file, same = File(), (0.1, 3)
    graph = file.main
    x = graph.input(integers(np.int8, 2, 6), same)
    shaped = graph.add("RESHAPE", [x, graph.constant([4, 3])], [graph.tensor(np.int8, quantized=same)])
    joined = graph.tensor(np.int8, quantized=same)
    graph.output(graph.add("CONCATENATION", [shaped, shaped], [joined], s.ConcatenationOptionsT(1)))
    assert op_counts(assert_agrees(file, tmp_path)) == {"Reshape": 1, "Concat": 1}


def test_concatenation_of_other_scales_requantizes(tmp_path):
    file = File()
    graph = file.main
    parts = [graph.input(integers(np.uint8, 2, 3), quantized) for quantized in ((0.1, 3), (0.03, 128))]
    graph.output(
        graph.add(
            "CONCATENATION", parts, [graph.tensor(np.uint8, quantized=(0.2, 50))], s.ConcatenationOptionsT()
        )
    )
    assert_agrees(file, tmp_path, steps=1)


def test_padding_is_the_zero_point_and_a_cast_ignores_the_scale(tmp_path):
    file, same = File(), (0.1, -7)
    graph = file.main
    x = graph.input(integers(np.int8, 3), same)
    padded = graph.add("PAD", [x, graph.constant([[1, 2]])], [graph.tensor(np.int8, quantized=same)])
    graph.output(graph.add("CAST", [padded]), graph.add("DEQUANTIZE", [padded]))
    graph.output(graph.add("QUANTIZE", [padded], [graph.tensor(np.uint8, quantized=(0.1, 121))]))
    assert_agrees(file, tmp_path)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, "INT4"])
def test_integer_weights_with_float_activations(dtype, tmp_path):
    file = File()
    graph = file.main
    if dtype == "INT4":
        matrix = graph.constant(integers(np.uint8, 4, 16), (0.1, 0), dtype=dtype, shape=(4, 32))
    else:
        matrix = graph.constant(integers(np.int8, 4, 32).view(dtype), (0.01, 0))
    inputs = [graph.input(floats(2, 32)), matrix, graph.constant(floats(4))]
    graph.output(graph.add("FULLY_CONNECTED", inputs, options=s.FullyConnectedOptionsT()))
    assert_agrees(file, tmp_path, error=0.02)  # LiteRT rounds the activations to 8 bits


@pytest.mark.parametrize("scales", [0.1, [0.1, 0.2, 0.3]])
def test_quantized_embedding(scales, tmp_path):
    file = File()
    graph = file.main
    table = graph.constant(integers(np.int8, 3, 4), (scales, 0))
    graph.output(graph.add("EMBEDDING_LOOKUP", [graph.input(np.array([2, 0], np.int32)), table]))
    assert_agrees(file, tmp_path)


def test_half_precision_weights_leave_no_node(tmp_path):
    file = File()
    graph = file.main
    kernel = graph.add("DEQUANTIZE", [graph.constant(floats(64, 200).astype(np.float16))])
    inputs = [graph.input(floats(1, 200)), kernel, -1]
    graph.output(graph.add("FULLY_CONNECTED", inputs, options=s.FullyConnectedOptionsT()))
    assert sum(op_counts(assert_agrees(file, tmp_path)).values()) == 1


def test_sparse_blocks(tmp_path):
    def vector(numbers):
        return s.SparseIndexVector.Uint8Vector, s.Uint8VectorT(numbers)

    dense, compressed = s.DimensionType.DENSE, s.DimensionType.SPARSE_CSR
    levels = [
        s.DimensionMetadataT(dense, 2),
        s.DimensionMetadataT(compressed, 0, *vector([0, 2, 3]), *vector([0, 2, 1])),
        s.DimensionMetadataT(dense, 2),
        s.DimensionMetadataT(dense, 3),
    ]
    file = File()
    graph = file.main
    sparse = graph.constant(
        floats(18), shape=(4, 9), sparsity=s.SparsityParametersT([0, 1, 2, 3], [0, 1], levels)
    )
    graph.output(graph.add("ADD", [graph.input(floats(4, 9)), graph.add("DENSIFY", [sparse])]))
    assert_agrees(file, tmp_path)
