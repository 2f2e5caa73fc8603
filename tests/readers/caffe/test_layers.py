"""Every layer against its NumPy statement: at fixed sizes, at symbolic sizes, and once optimized."""

import math
import re

import numpy as np
import pytest

from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.errors import InputError
from graphport.readers.caffe.registry import LAYER_TYPES
from support import assert_table_is_current, caffe_numpy, op_counts, to_proto
from support.caffe_examples import FORKS, STOCK, Example, pool
from support.caffe_files import assert_computes, input_layer, read_net, text_layer

EXAMPLES = STOCK + FORKS


def each(examples):
    return pytest.mark.parametrize("example", list(examples), ids=lambda example: example.type)


def symbolic_inputs(example):
    shapes = {f"x{index}": given for index, given in enumerate(example.bottoms) if isinstance(given, tuple)}
    return {
        name: tuple(f"size{size}" if isinstance(size, str) else size for size in shape)
        for name, shape in shapes.items()
        if any(isinstance(size, str) for size in shape)
    }


def check(folder, example, **options):
    text, blobs, feed, expected = example.materialize()
    feed = {name: array for name, array in feed.items() if name not in options.get("consts", ())}
    model = read_net(folder, text, {"tested": blobs}, **options)
    assert_computes(model, feed, expected)
    for value, array in zip(model.graph.outputs, expected.values(), strict=True):
        assert all(
            size == n for size, n in zip(value.shape, array.shape, strict=True) if isinstance(size, int)
        )
    assert_computes(transform(model, Options()), feed, expected)
    return model


@each(EXAMPLES)
def test_at_fixed_sizes(example, tmp_path):
    check(tmp_path, example)


@each(filter(symbolic_inputs, EXAMPLES))
def test_at_symbolic_sizes(example, tmp_path):
    check(tmp_path, example, inputs=symbolic_inputs(example))


@pytest.mark.parametrize("method", ["MAX", "AVE"])
@pytest.mark.parametrize("rounding", [math.ceil, math.floor])
def test_one_pooling_model_serves_every_image_size(method, rounding, tmp_path):
    for kernel, stride, pad in [(2, 2, 0), (3, 2, 0), (3, 2, 1), (2, 2, 1), (2, 3, 1), (4, 3, 2), (3, 5, 2)]:
        fields = f"pool: {method} kernel_size: {kernel} stride: {stride} pad: {pad}"
        fields += f" round_mode: {rounding.__name__.upper()}"
        text = input_layer("x", (1, 1, 9, 9)) + text_layer(
            "Pooling", "x", "y", f"pooling_param {{ {fields} }}"
        )
        symbolic = read_net(tmp_path, text, inputs={"x": (1, 1, "h", "w")})
        for size in [(4, 5), (6, 7), (8, 9)]:
            x = np.random.default_rng(0).normal(size=(1, 1, *size))
            expected = {"y": caffe_numpy.pooling(x, method, kernel, stride, pad, rounding)[0]}
            assert_computes(symbolic, {"x": x}, expected)
            assert_computes(read_net(tmp_path, text, inputs={"x": x.shape}), {"x": x}, expected)


@each(example for example in STOCK if example.type in ("LSTM", "RNN"))
def test_a_constant_cont_without_later_resets_needs_no_loop(example, tmp_path):
    cont = np.array([[0, 1], *[[1, 1]] * 4])
    steady = example._replace(bottoms=[example.bottoms[0], cont, *example.bottoms[2:]])
    counts = op_counts(to_proto(check(tmp_path, steady, consts={"x1": cont.tolist()})))
    assert (counts[example.type], "Loop" in counts) == (1, False)
    resetting = check(tmp_path, example, consts={"x1": example.bottoms[1].tolist()})
    assert "Loop" in op_counts(to_proto(resetting))


def test_a_long_cont_that_is_computed_from_constants_needs_no_loop(tmp_path):
    shapes = "shape { dim: [1, 2] } shape { dim: [99, 2] } data_filler { value: 0 } data_filler { value: 1 }"
    text = input_layer("x", (100, 2, 1)) + text_layer(
        "DummyData", "", "a b", f"dummy_data_param {{ {shapes} }}"
    )
    text += text_layer("Concat", "a b", "cont", "concat_param { axis: 0 }")
    text += text_layer("LSTM", "x cont", "y", "recurrent_param { num_output: 1 }")
    model = read_net(tmp_path, text, {"y": [np.ones((4, 1)), np.ones(4), np.ones((4, 1))]})
    assert "LSTM" in op_counts(to_proto(model))


def test_a_gate_with_trailing_ones_is_stretched_with_a_warning(tmp_path):
    example = Example("Scale", "scale_param { axis: 0 }", np.multiply, [(2, 3, 4, 5), (2, 3, 1, 1)])
    assert "Caffe itself refuses" in check(tmp_path, example).warnings[0]


IMAGE = (2, 4, 7, 8)
RPN = [(1, 18, 3, 3), (1, 36, 3, 3), (1, 3)]
PROPOSING = "python_param { module: 'rpn.proposal_layer' layer: 'ProposalLayer' "


@pytest.mark.parametrize(
    ("kind", "parameters", "bottoms", "cause"),
    [
        ("Convolution", "convolution_param { kernel_size: 3 }", [IMAGE], "num_output is missing"),
        (
            "Convolution",
            "convolution_param { num_output: 3 kernel_size: 1 group: 2 }",
            [IMAGE],
            "must divide",
        ),
        ("Convolution", "convolution_param { kernel_size: [1, 2, 3] }", [IMAGE], "3 values for kernel_size"),
        ("Convolution", "convolution_param { kernel_size: 1 kernel_h: 1 }", [IMAGE], "cannot be mixed"),
        ("Im2col", "convolution_param { kernel_size: 8 }", [IMAGE], "do not fit a bottom"),
        ("Pooling", "pooling_param { kernel_size: 2 stride: 0 }", [IMAGE], "at least 1, not 0"),
        ("Pooling", "pooling_param { kernel_size: 2 pad: 2 }", [IMAGE], "less than its kernel"),
        ("Pooling", "pooling_param { kernel_size: 8 }", [IMAGE], "too large"),
        ("Pooling", "pooling_param { kernel_size: 2 pool: STOCHASTIC }", [IMAGE], "STOCHASTIC"),
        ("Pooling", "pooling_param { kernel_size: 2 global_pooling: true }", [IMAGE], "cannot have a kernel"),
        ("Pooling", "pooling_param { kernel_size: 2 }", [(2, 3)], "with 4 axes"),
        ("Eltwise", "", [IMAGE, (2, 4, 1, 1)], r"has shape \(2, 4, 1, 1\), but must have \(2, 4, 7, 8\)"),
        ("Eltwise", "", [IMAGE], "must be at least 2"),
        (
            "PSROIPooling",
            "psroi_pooling_param { output_dim: 2 group_size: 3 }",
            [IMAGE, (1, 5)],
            "have .2, 18",
        ),
        ("Proposal", "", [(2, 18, 3, 3), (2, 36, 3, 3), (2, 3)], "takes one image"),
        ("Proposal", "", [(1, 24, 3, 3), (1, 48, 3, 3), (1, 3)], "for 9 anchors"),
        ("Proposal", "proposal_param { iou_threshold: 0.5 }", RPN, "iou_threshold"),
        (
            "Python",
            "python_param { module: 'text_proposal_layer' layer: 'ProposalLayer' }",
            RPN,
            "its module",
        ),
        ("Python", PROPOSING + "param_str: 'feat_stride: 16, angles: [0, 30]' }", RPN, "other settings"),
        ("Python", PROPOSING + "param_str: 'feat_stride: big' }", RPN, "more than numbers"),
        (
            "Python",
            "python_param { layer: 'SpatialDropoutLayer' param_str: 'exit()' }",
            [IMAGE],
            "must be like",
        ),
        ("Eltwise", "eltwise_param { coeff: 2 }", [IMAGE, IMAGE], "one for each"),
        ("Scale", "", [IMAGE, (8,)], r"must have \(4,\)"),
        ("Concat", "", [IMAGE, (2, 4, 7, 9)], "bottom 1 has shape"),
        ("Concat", "concat_param { axis: 1 concat_dim: 1 }", [IMAGE], "not both"),
        ("Slice", "slice_param { slice_point: 4 }", [IMAGE], "lie inside"),
        ("Slice", "slice_param { slice_point: 2 }", [IMAGE], "tops is 1, but must be 2"),
        ("Reshape", "reshape_param { shape { dim: [5, -1] } }", [IMAGE], "cannot reshape"),
        ("Reshape", "reshape_param { shape { dim: [-1, -1] } }", [IMAGE], "one negative size"),
        ("Reshape", "reshape_param { shape { dim: [0, 0, 0] } }", [(2, 3)], "outside its bottom"),
        ("Crop", "crop_param { offset: 1 }", [IMAGE, IMAGE], "too small"),
        ("Softmax", "softmax_param { axis: 4 }", [IMAGE], "its axis is 4"),
        ("Permute", "permute_param { order: [0, 0] }", [IMAGE], "repeats an axis"),
        ("ArgMax", "argmax_param { axis: 1 top_k: 5 }", [IMAGE], "only 4 values"),
        ("LRN", "lrn_param { local_size: 4 }", [IMAGE], "must be odd"),
        ("Log", "log_param { base: 1 }", [IMAGE], "its base is 1"),
        ("Upsample", "upsample_param { scale: 1 stride: 2 }", [IMAGE], "upsample_param.stride"),
        ("Interp", "interp_param { zoom_factor: 2 height: 3 }", [IMAGE], "just one of"),
        ("Interp", "interp_param { zoom_factor: 2 pad_beg: -7 }", [IMAGE], "leave nothing"),
        ("LRN", "lrn_param { alpha: -1 }", [IMAGE], "above zero"),
        ("Tile", "tile_param { tiles: 2000000000 }", [IMAGE], "Caffe's limit"),
        ("DummyData", "dummy_data_param { shape { dim: [99999, 99999] } }", [], "the limit is"),
        ("LSTM", "recurrent_param { num_output: 2 }", [(5, 2, 3), (2, 5)], "its cont has shape"),
        (
            "DetectionOutput",
            "detection_output_param { num_classes: 2 nms_param { eta: 0.9 } }",
            [(1, 8), (1, 4), (1, 2, 8)],
            "eta",
        ),
    ],
)
def test_a_layer_that_cannot_run_is_named_with_the_cause(kind, parameters, bottoms, cause, tmp_path):
    names = [f"x{index}" for index in range(len(bottoms))]
    text = "".join(map(input_layer, names, bottoms)) + text_layer(kind, " ".join(names), "y", parameters)
    with pytest.raises(InputError, match=cause) as raised:
        read_net(tmp_path, text)
    assert re.search(rf"layer 'y' of type {kind}(:\w+)? \(line {len(bottoms) + 1}\)", str(raised.value))


def test_a_layer_that_needs_a_fixed_size_says_so(tmp_path):
    text = pool("pool: AVE kernel_size: 1 stride: 2", lambda x: x).materialize()[0]
    with pytest.raises(InputError, match=r"needs a fixed size, but 'x0' has shape \(1, 1, h, 4\)"):
        read_net(tmp_path, text, inputs={"x0": (1, 1, "h", 4)})


def test_every_type_has_an_example():
    assert {example.type for example in EXAMPLES} | {"Silence"} == {
        name.partition(":")[0] for name in LAYER_TYPES
    }


def test_the_table_of_layers_is_current():
    rows = (
        f"| {name} | {LAYER_TYPES[name].build.__doc__.splitlines()[0]} |"
        for name in sorted(LAYER_TYPES, key=str.lower)
    )
    assert_table_is_current("caffe.md", "layers", "\n".join(["| Type | Notes |", "| --- | --- |", *rows]))


def test_batch_norm_and_scale_fold_into_the_convolution(tmp_path):
    random = np.random.default_rng(0)
    x, kernel = random.normal(size=(2, 3, 5, 5)), random.normal(size=(4, 3, 3, 3))
    mean, variance, gain, shift = random.uniform(0.5, 2, (4, 4))
    text = input_layer("x", x.shape)
    text += text_layer(
        "Convolution", "x", "y", "convolution_param { num_output: 4 kernel_size: 3 bias_term: false }"
    )
    text += text_layer("BatchNorm", "y", "y", name="norm")
    text += text_layer("Scale", "y", "y", "scale_param { bias_term: true }", name="scale")
    weights = {"y": [kernel], "norm": [3 * mean, 3 * variance, [3.0]], "scale": [gain, shift]}
    model = transform(read_net(tmp_path, text, weights), Options())
    normal = caffe_numpy.batch_norm(caffe_numpy.convolution(x, kernel), mean, variance)
    assert_computes(model, {"x": x}, {"y": normal * gain[:, None, None] + shift[:, None, None]})
    assert op_counts(to_proto(model)) == {"Conv": 1}
