"""One-layer nets with what each must compute: at least one for every layer type.

A bottom or blob is an array, or a shape to fill with random values. A size of a bottom that is written as
a string, such as "8", is also tried as a symbolic size.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from support import caffe_numpy as caffe
from support.caffe_files import input_layer, text_layer


class Example(NamedTuple):
    type: str
    parameters: str
    compute: Callable  # (*bottoms, *blobs) -> a top, or a tuple of tops
    bottoms: Sequence = (("2", 4, "7", "8"),)
    blobs: Sequence = ()

    def materialize(self):
        """The prototxt, the blobs, the bottoms by name and the expected tops by name."""
        random = np.random.default_rng(0)
        arrays = [
            np.float32(random.normal(size=list(map(int, given))) if isinstance(given, tuple) else given)
            for given in (*self.bottoms, *self.blobs)
        ]
        feed = {f"x{index}": array for index, array in enumerate(arrays[: len(self.bottoms)])}
        tops = self.compute(*(np.asarray(array, np.float64) for array in arrays))
        tops = tops if isinstance(tops, tuple) else (tops,)
        expected = {f"y{index}": np.asarray(top, np.float32) for index, top in enumerate(tops)}
        text = "".join(input_layer(name, array.shape) for name, array in feed.items())
        text += text_layer(self.type, " ".join(feed), " ".join(expected), self.parameters, name="tested")
        return text, arrays[len(self.bottoms) :], feed, expected


def of(type, block):
    """A maker of examples whose parameters all stand in `block`."""
    return lambda fields, *rest, **named: Example(type, f"{block} {{ {fields} }}", *rest, **named)


IMAGE, ROWS, CUBE = ("2", 4, "7", "8"), ("3", 6), (3, 3, 3, 3)
TIES = np.random.default_rng(1).integers(0, 3, (2, 5, 3, 4))
CONT = np.array([[0, 1], [1, 1], [1, 0], [0, 1], [1, 1]])
SEQUENCE, STATE = ("5", "2", 3), (1, "2", 4)
PRIORS = caffe.prior_boxes((3, 4), (30, 40), [(14, 14), (20, 10)], (0.1, 0.1, 0.2, 0.3))
MASK = caffe.pooling(np.random.default_rng(2).normal(size=(2, 3, 7, 8)), "MAX", 2, 2)[1]
ROIS = np.array([[0, 1, 2, 13, 9], [1, 5, 5, 5, 5], [1, -6, 3, 30, 40], [0, 40, 40, 50, 50]])

MANY_ROIS = np.pad(np.random.default_rng(3).integers(-20, 400, (60, 4)) / 2, [(0, 0), (1, 0)])
#: The widths and heights of py-faster-rcnn's nine anchors.
ANCHORS = [(w * scale, h * scale) for w, h in [(23, 12), (16, 16), (11, 22)] for scale in (8, 16, 32)]


def python(name, module, text, *rest):
    return Example(
        "Python", f"python_param {{ module: '{module}' layer: '{name}' param_str: \"{text}\" }}", *rest
    )


bn, psroi, propose = (
    of("BN", "bn_param"),
    of("PSROIPooling", "psroi_pooling_param"),
    of("Proposal", "proposal_param"),
)
conv, deconv = of("Convolution", "convolution_param"), of("Deconvolution", "convolution_param")
dense, pool = of("InnerProduct", "inner_product_param"), of("Pooling", "pooling_param")
scale, bias, eltwise = of("Scale", "scale_param"), of("Bias", "bias_param"), of("Eltwise", "eltwise_param")
norm, relu, argmax = (
    of("BatchNorm", "batch_norm_param"),
    of("ReLU", "relu_param"),
    of("ArgMax", "argmax_param"),
)
reshape, reduction = of("Reshape", "reshape_param"), of("Reduction", "reduction_param")
lstm, rnn = of("LSTM", "recurrent_param"), of("RNN", "recurrent_param")
interp, upsample = of("Interp", "interp_param"), of("Upsample", "upsample_param")
prior_box, detect = of("PriorBox", "prior_box_param"), of("DetectionOutput", "detection_output_param")

# fmt: off
STOCK = [
    conv("num_output: 3 kernel_size: 3", caffe.convolution, blobs=[(3, 4, 3, 3), (3,)]),
    conv("num_output: 6 kernel_size: [3, 2] stride: [2, 1] pad: 2 dilation: 2 group: 2 bias_term: false",
         lambda x, w: caffe.convolution(x, w, group=2, stride=(2, 1), pad=2, dilation=2), blobs=[(6, 2, 3, 2)]),
    conv("num_output: 8 group: 4 kernel_h: 1 kernel_w: 3 pad_w: 1 stride_h: 2 stride_w: 3 engine: CAFFE",
         lambda *a: caffe.convolution(*a, group=4, stride=(2, 3), pad=(0, 1)), blobs=[(8, 1, 1, 3), (8,)]),
    conv("num_output: 2 kernel_size: 2", caffe.convolution, [("2", 3, "6")], [(2, 3, 2), (2,)]),
    conv("num_output: 2 kernel_size: 2", caffe.convolution, [(1, 2, "3", 4, 5)], [(2, 2, 2, 2, 2), (2,)]),
    conv("num_output: 2 kernel_size: 2 axis: 2",
         lambda x, w, b: np.stack([caffe.convolution(item, w, b) for item in x]),
         [("2", "3", 4, "5")], [(2, 4, 2), (2,)]),
    conv("num_output: 2 kernel_size: 2 axis: 0", lambda x, w, b: caffe.convolution(x[None], w, b)[0],
         [(3, "4", "5")], [(2, 3, 2, 2), (2,)]),
    conv("num_output: 2 kernel_size: 1", lambda x, y, *w: (caffe.convolution(x, *w), caffe.convolution(y, *w)),
         [IMAGE, IMAGE], [(2, 4, 1, 1), (2,)]),
    deconv("num_output: 6 kernel_size: [4, 2] stride: [2, 3] pad: [1, 0] group: 2",
           lambda *a: caffe.deconvolution(*a, group=2, stride=(2, 3), pad=(1, 0)), blobs=[(4, 3, 4, 2), (6,)]),
    deconv("num_output: 2 kernel_size: 3 dilation: 2 bias_term: false",
           lambda *a: caffe.deconvolution(*a, dilation=2), [("2", 3, "5")], [(3, 2, 3)]),
    of("Im2col", "convolution_param")("kernel_size: [2, 3] stride: 2 pad: 1",
                                      lambda x: caffe.patches(x, (2, 3), 2, 1).reshape(2, 24, 4, 4)),
    dense("num_output: 5", lambda x, w, b: x.reshape(2, -1) @ w.T + b, blobs=[(5, 224), (5,)]),
    dense("num_output: 6 transpose: true bias_term: false", np.matmul, [ROWS], [(6, 6)]),
    dense("num_output: 5 axis: 2", lambda x, w, b: x.reshape(2, 4, -1) @ w.T + b, blobs=[(5, 56), (5,)]),
    dense("num_output: 5 axis: -1 transpose: true", lambda x, w, b: x @ w + b, blobs=[(8, 5), (5,)]),
    dense("num_output: 5 axis: 0", lambda x, w, b: w @ x.ravel() + b, [ROWS], [(5, 18), (5,)]),
    of("Embed", "embed_param")("num_output: 3 input_dim: 4", lambda x, w, b: w[x.astype(int)] + b,
                               [TIES[0]], [(4, 3), (3,)]),
    pool("kernel_size: 3 stride: 2", lambda x: caffe.pooling(x, "MAX", 3, 2)[0]),
    pool("kernel_size: 9 stride: 3", lambda x: caffe.pooling(x, "MAX", 9, 3)[0]),
    pool("kernel_size: 1 stride: 2", lambda x: caffe.pooling(x, "MAX", 1, 2)[0]),
    pool("kernel_h: 1 kernel_w: 3 stride: 4 pad_h: 0 pad_w: 1",
         lambda x: caffe.pooling(x, "MAX", (1, 3), 4, (0, 1))[0]),
    pool("kernel_size: 3 stride: 2 pad: 1", lambda x: caffe.pooling(x, "MAX", 3, 2, 1)),
    pool("kernel_size: 2 stride: 2", lambda x: caffe.pooling(x, "MAX", 2, 2), [TIES]),
    pool("kernel_size: 1 stride: 2", lambda x: caffe.pooling(x, "MAX", 1, 2), [TIES]),
    pool("global_pooling: true", lambda x: x.max((2, 3), keepdims=True)),
    pool("global_pooling: true", lambda x: caffe.pooling(x, "MAX", (3, 4)), [TIES]),
    pool("pool: AVE global_pooling: true stride: 1 pad: 0", lambda x: x.mean((2, 3), keepdims=True)),
    pool("pool: AVE kernel_size: 3 stride: 2", lambda x: caffe.pooling(x, "AVE", 3, 2)[0]),
    pool("pool: AVE kernel_size: 3 pad: 1", lambda x: caffe.pooling(x, "AVE", 3, 1, 1)[0]),
    pool("pool: AVE kernel_size: 3 stride: 2 pad: 1", lambda x: caffe.pooling(x, "AVE", 3, 2, 1)[0]),
    pool("pool: AVE kernel_size: 1 stride: 4", lambda x: caffe.pooling(x, "AVE", 1, 4)[0], [(1, 2, 7, 8)]),
    of("SPP", "spp_param")("pyramid_height: 3 pool: AVE", lambda x: caffe.spatial_pyramid(x, 3, "AVE"),
                           [("2", 2, 7, 11)]),
    of("SPP", "spp_param")("pyramid_height: 1", lambda x: x.max((2, 3), keepdims=True)),
    norm("eps: 0.01", lambda x, m, v, f: caffe.batch_norm(x, m / f, v / f, 0.01),
         blobs=[(4,), [1, 2, 3, 4], [2.5]]),
    norm("", lambda x, *_: x / math.sqrt(1e-5), [ROWS], [(6,), (6,), [0]]),
    norm("use_global_stats: false", lambda x, *_: caffe.batch_norm(x, x.mean((0, 2, 3)), x.var((0, 2, 3))),
         blobs=[(4,), (4,), (1,)]),
    of("LRN", "lrn_param")("local_size: 3 alpha: 0.5 k: 2", lambda x: caffe.lrn_across(x, 3, 0.5, 0.75, 2)),
    of("LRN", "lrn_param")("norm_region: WITHIN_CHANNEL beta: 0.6 k: 2",
                           lambda x: caffe.lrn_within(x, 5, 1, 0.6)),
    of("MVN", "mvn_param")("eps: 0.5", lambda x: caffe.mvn(x, (2, 3), 0.5)),
    of("MVN", "mvn_param")("across_channels: true", lambda x: caffe.mvn(x, 1)[..., None, None], [ROWS]),
    of("MVN", "mvn_param")("normalize_variance: false", lambda x: x - x.mean((2, 3), keepdims=True)),
    scale("bias_term: true", lambda x, s, b: x * s[:, None, None] + b[:, None, None], [CUBE], [(3,), (3,)]),
    scale("axis: -2 num_axes: -1", np.multiply, [CUBE], [(3, 3)]),
    scale("num_axes: 0", np.multiply, blobs=[()]),
    scale("axis: 0 bias_term: true", lambda x, s, b: x * s[..., None, None] + b[..., None, None],
          [(2, 4, "7", "8"), (2, 4)], [(2, 4)]),
    scale("axis: 0", lambda x, s: x * s[..., None, None], [IMAGE, ("2", 4)]),
    bias("axis: 0 num_axes: 2", lambda x, b: x + b[..., None, None], [CUBE], [(3, 3)]),
    bias("axis: 2", lambda x, b: x + b[:, None], [IMAGE, ("7",)]),
    eltwise("", lambda a, b, c: a + b + c, [IMAGE] * 3),
    eltwise("coeff: [-1, 0.5, -1]", lambda a, b, c: -a + b / 2 - c, [IMAGE] * 3),
    eltwise("operation: PROD", lambda a, b, c: a * b * c, [IMAGE] * 3),
    eltwise("operation: MAX", lambda *a: np.max(a, 0), [IMAGE] * 3),
    relu("", lambda x: np.maximum(x, 0)),
    relu("negative_slope: 1.5", lambda x: np.where(x > 0, x, 1.5 * x)),
    Example("PReLU", "", lambda x, s: np.where(x > 0, x, s[:, None, None] * x), [CUBE], [(3,)]),
    of("PReLU", "prelu_param")("channel_shared: true", lambda x, s: np.where(x > 0, x, s * x), blobs=[()]),
    of("ELU", "elu_param")("alpha: 0.3", lambda x: np.where(x > 0, x, 0.3 * np.expm1(x))),
    Example("Sigmoid", "", caffe.sigmoid),
    Example("TanH", "", np.tanh),
    Example("AbsVal", "", np.abs),
    Example("BNLL", "", lambda x: np.logaddexp(x, 0), [[-200, -1, 0, 2, 200]]),
    of("Threshold", "threshold_param")("threshold: 1", lambda x: x > 1, [TIES]),
    of("Dropout", "dropout_param")("dropout_ratio: 0.3", lambda x: x),
    of("Power", "power_param")("power: 3 scale: 2 shift: -1", lambda x: (2 * x - 1) ** 3),
    of("Power", "power_param")("power: 0", np.ones_like),
    of("Exp", "exp_param")("base: 2 scale: 0.5 shift: 1", lambda x: 2 ** (x / 2 + 1)),
    Example("Exp", "", np.exp),
    of("Log", "log_param")("base: 10 scale: 0.5 shift: 9", lambda x: np.log10(x / 2 + 9)),
    Example("Softmax", "", lambda x: caffe.softmax(x, 1)),
    of("Softmax", "softmax_param")("axis: -2", lambda x: caffe.softmax(x, 2)),
    argmax("axis: 1", lambda x: caffe.best_indices(x, 1, 1), [TIES]),
    argmax("axis: -1 top_k: 3", lambda x: caffe.best_indices(x, 3, 3), [TIES]),
    argmax("axis: 2 top_k: 3", lambda x: caffe.best_indices(x, 3, 2)),
    argmax("axis: 1 top_k: 2 out_max_val: true", lambda x: -np.sort(-x, 1)[:, :2]),
    argmax("axis: 1 out_max_val: true", lambda x: x.max(1, keepdims=True)),
    argmax("", lambda x: caffe.best_indices(x.reshape(2, -1), 1, 1).reshape(2, 1, 1, 1), [TIES]),
    argmax("top_k: 2 out_max_val: true",
           lambda x: np.stack([caffe.best_indices(x, 2, 1), -np.sort(-x, 1)[:, :2]], 1), [ROWS]),
    reduction("", np.sum),
    reduction("operation: ASUM axis: 1 coeff: -2", lambda x: -2 * np.abs(x).sum((1, 2, 3))),
    reduction("operation: 3 axis: -1", lambda x: (x**2).sum(3)),
    reduction("operation: MEAN axis: 2", lambda x: x.mean((2, 3))),
    reshape("shape { dim: [0, 2, -1, 0] }", lambda x: x.reshape(2, 2, 14, 8)),
    reshape("shape { dim: [2, -1] } axis: 1 num_axes: 1", lambda x: x.reshape(2, 2, 2, 7, 8)),
    reshape("shape { dim: 1 } axis: -2 num_axes: 0", lambda x: x.reshape(2, 4, 7, 1, 8)),
    reshape("shape { dim: [0, -1] } axis: 1", lambda x: x.reshape(2, 4, 56)),
    Example("Flatten", "", lambda x: x.reshape(2, -1)),
    of("Flatten", "flatten_param")("axis: 0 end_axis: -3", lambda x: x.reshape(8, 7, 8)),
    Example("Concat", "", lambda *a: np.concatenate(a, 1), [ROWS, ("3", 2)]),
    of("Concat", "concat_param")("concat_dim: 0", lambda *a: np.concatenate(a), [ROWS] * 3),
    Example("Slice", "", lambda x: tuple(np.split(x, 2, 1))),
    of("Slice", "slice_param")("axis: -1 slice_point: [1, 5]", lambda x: tuple(np.split(x, [1, 5], 3))),
    of("Slice", "slice_param")("slice_dim: 0", lambda x: tuple(np.split(x, 2))),
    Example("Split", "", lambda x: (x, x)),
    of("Crop", "crop_param")("offset: 1", lambda x, _: x[..., 1:4, 1:6], [IMAGE, (1, 1, "3", "5")]),
    of("Crop", "crop_param")("axis: 1 offset: [2, 0, 3]", lambda x, _: x[:, 2:3, :3, 3:], [IMAGE, (1, 1, 3, 5)]),
    of("Tile", "tile_param")("axis: 2 tiles: 3", lambda x: np.concatenate([x] * 3, 2)),
    Example("BatchReindex", "", lambda x, order: x[order.astype(int)], [ROWS, [2, 0, 0, 1]]),
    Example("Filter", "", lambda x, y, _: (x[[0, 2]], y[[0, 2]]), [ROWS, ("3", 2, 2), [[1], [0], [-0.5]]]),
    of("Parameter", "parameter_param")("shape { dim: [2, 3] }", lambda blob: blob, [], [(2, 3)]),
    of("DummyData", "dummy_data_param")("shape { dim: [2, 3] } shape { dim: 4 } data_filler { value: 1.5 }",
                                        lambda: (np.full((2, 3), 1.5), np.full(4, 1.5)), []),
    lstm("num_output: 4", lambda *a: caffe.lstm(*a)[0], [SEQUENCE, CONT], [(16, 3), (16,), (16, 4)]),
    lstm("num_output: 4 expose_hidden: true",
         lambda x, cont, s, h, c, w, b, w_s, w_h: caffe.lstm(x, cont, w, b, w_h, h[0], c[0], s.reshape(2, 6) @ w_s.T),
         [("5", "2", 3, 2), CONT, ("2", 2, 3), STATE, STATE], [(16, 6), (16,), (16, 6), (16, 4)]),
    rnn("num_output: 4", lambda *a: caffe.rnn(*a)[0], [SEQUENCE, CONT], [(4, 3), (4,), (4, 4), (4, 4), (4,)]),
    rnn("num_output: 4 expose_hidden: true",
        lambda x, cont, s, h, w, b, w_s, *rest: caffe.rnn(x, cont, w, b, *rest, h[0], s @ w_s.T),
        [SEQUENCE, CONT, ("2", 6), STATE], [(4, 3), (4,), (4, 6), (4, 4), (4, 4), (4,)]),
]

FORKS = [
    of("ConvolutionDepthwise", "convolution_param")(
        "num_output: 4 kernel_size: 3 pad: 1", lambda *a: caffe.convolution(*a, group=4, pad=1),
        blobs=[(4, 1, 3, 3), (4,)]),
    of("DepthwiseConvolution", "convolution_param")(
        "num_output: 8 group: 4 kernel_size: 3", lambda *a: caffe.convolution(*a, group=4),
        blobs=[(8, 1, 3, 3), (8,)]),
    pool("kernel_size: 3 stride: 2 ceil_mode: false", lambda x: caffe.pooling(x, "MAX", 3, 2, 0, math.floor)[0]),
    pool("pool: AVE kernel_size: 3 stride: 2 pad: 1 round_mode: FLOOR",
         lambda x: caffe.pooling(x, "AVE", 3, 2, 1, math.floor)[0]),
    Example("ReLU6", "", lambda x: np.clip(x, 0, 6), [[-1, 3, 7]]),
    of("ReLU6", "relu6_param")("negative_slope: 0.5", lambda x: np.array([-0.5, 3, 6]), [[-1, 3, 7]]),
    relu("relu6: true", lambda x: np.clip(x, 0, 6), [[-1, 3, 7]]),
    relu("maximum: 0.5", lambda x: np.clip(x, 0, 0.5)),
    of("Clip", "clip_param")("min: -0.5 max: 1", lambda x: np.clip(x, -0.5, 1)),
    Example("Swish", "", lambda x: x * caffe.sigmoid(x)),
    of("Swish", "swish_param")("beta: 1.7", lambda x: x * caffe.sigmoid(1.7 * x)),
    Example("Mish", "", lambda x: x * np.tanh(np.logaddexp(x, 0))),
    Example("Axpy", "", lambda a, x, y: a * x + y, [("2", 4, 1, 1), IMAGE, IMAGE]),
    Example("Axpy", "", lambda a, x, y: a[..., None, None] * x + y, [("2", 4), IMAGE, IMAGE]),
    of("ShuffleChannel", "shuffle_channel_param")("group: 2", lambda x: x[:, [0, 3, 1, 4, 2, 5]],
                                                  [("2", 6, "3", "4")]),
    of("Permute", "permute_param")("order: [0, 2, 3, 1]", lambda x: x.transpose(0, 2, 3, 1)),
    of("Permute", "permute_param")("order: 2", lambda x: x.transpose(2, 0, 1, 3)),
    Example("Normalize", "", lambda x, s: x * s / np.sqrt((x**2).sum((1, 2, 3), keepdims=True) + 1e-10), blobs=[()]),
    of("Normalize", "norm_param")(
        "across_spatial: false channel_shared: false eps: 0.5",
        lambda x, s: x * s[:, None, None] / np.sqrt((x**2).sum(1, keepdims=True) + 0.5), blobs=[(4,)]),
    upsample("scale: 3", lambda x: x.repeat(3, 2).repeat(3, 3)),
    upsample("scale: 2 pad_out_h: true", lambda x, m: caffe.unpooling(x, m, 7, 8), [("2", 3, "4", "4"), MASK]),
    upsample("upsample_h: 7 upsample_w: 8", lambda x, m: caffe.unpooling(x, m, 7, 8), [MASK.shape, MASK]),
    interp("zoom_factor: 3", lambda x: caffe.interpolation(x, 19, 22)),
    interp("shrink_factor: 2", lambda x: caffe.interpolation(x, 4, 4)),
    interp("shrink_factor: 3 zoom_factor: 2", lambda x: caffe.interpolation(x, 5, 5)),
    interp("height: 1 width: 9 pad_beg: -1 pad_end: -2", lambda x: caffe.interpolation(x[..., 1:-2, 1:-2], 1, 9)),
    interp("", lambda x, _: caffe.interpolation(x, 3, 11), [IMAGE, (2, 1, "3", "11")]),
    of("ROIPooling", "roi_pooling_param")("pooled_h: 2 pooled_w: 4 spatial_scale: 0.5",
                                          lambda x, rois: caffe.roi_pooling(x, rois, 2, 4, 0.5), [IMAGE, ROIS]),
    bn("bn_mode: INFERENCE scale_filler { value: 1 } shift_filler { value: 0.001 }", lambda x, s, b: x * s + b,
       blobs=[(1, 4, 1, 1)] * 2),
    bn("bn_mode: INFERENCE", lambda x, s, b: x[..., None, None] * s + b, [("2", 4)], [(1, 4, 1, 1)] * 2),
    bn("", lambda x, s, b: ((x - (m := x.mean((0, 2, 3), keepdims=True))) / x.std((0, 2, 3), keepdims=True) * s + b,
                            m, x.var((0, 2, 3), keepdims=True)), blobs=[(1, 4, 1, 1)] * 2),
    *(bn("frozen: true momentum: 0.95 eps: 0.25 slope_filler { value: 1 }",
         lambda x, *blobs: (lambda s, b, m, v: (x - m) / np.sqrt(v + 0.25) * s + b)(*np.reshape(blobs, (4, 4, 1, 1))),
         blobs=[shape, shape, shape, np.reshape([1, 2, 0, 3], shape)]) for shape in [(1, 4), (1, 4, 1, 1)]),
    python("SpatialDropoutLayer", "spatial_dropout", "{'phase': 'TEST', 'p': '0.2'}", lambda x: x / 0.8),
    psroi("output_dim: 2 group_size: 3 spatial_scale: 0.5", lambda x, rois: caffe.psroi_pooling(x, rois, 2, 3, 0.5),
          [("2", 18, "7", "8"), ROIS]),
    psroi("output_dim: 1 group_size: 7 spatial_scale: 0.0625",
          lambda x, rois: caffe.psroi_pooling(x, rois, 1, 7, 0.0625), [(1, 49, "9", "12"), MANY_ROIS]),
    python("ProposalLayer", "rpn.proposal_layer", "'feat_stride': 16", lambda *a: caffe.proposals(*a, ANCHORS)[0],
           [(1, 18, "9", "12"), (1, 36, "9", "12"), [[144, 192, 1.5]]]),
    python("ProposalLayer", "rpn.proposal_layer",
           "'feat_stride': 8 \\n'scales': !!python/tuple [1, 2]\\nratios:\\n - 1",
           lambda *a: (lambda r, s: (r, s[:, None]))(*caffe.proposals(*a, [(16, 16), (32, 32)], stride=8)),
           [(1, 4, "5", "6"), (1, 8, "5", "6"), [[40, 48, 0.5]]]),
    propose("feat_stride: 16", lambda *a: caffe.proposals(*a, ANCHORS)[0], [(1, 18, 2, 2), (1, 36, 2, 2), [[9, 9, 1]]]),
    # The ratio 0.5 makes 17 by 8.5 pixels, which PVANet rounds up.
    propose("feat_stride: 4 base_size: 12 min_size: 6 ratio: [0.5, 1] scale: 2 pre_nms_topn: 20 post_nms_topn: 7 "
            "nms_thresh: 0.4",
            lambda *a: caffe.proposals(*a, [(34, 18), (24, 24)], 4, 12, 6, 20, 7, 0.4, small=0),
            [np.random.default_rng(3).random((1, 4, 8, 9)), (1, 8, "8", "9"), [[32, 36, 1, 2]]]),
    prior_box("min_size: 8 max_size: 18 aspect_ratio: [4, 0.25, 1] variance: [0.1, 0.1, 0.2, 0.3]",
              lambda *_: caffe.prior_boxes((7, 8), (30, 48), [(8, 8), (12, 12), (16, 4), (4, 16)],
                                           (0.1, 0.1, 0.2, 0.3)), [IMAGE, (1, 1, "30", "48")]),
    prior_box("min_size: [6.9, 20] aspect_ratio: 4 flip: false clip: true step_h: 4 step_w: 5 offset: 0 img_size: 32",
              lambda *_: caffe.prior_boxes((7, 8), (32, 32), [(6, 6), (12, 3), (20, 20), (40, 10)],
                                           step=(4, 5), offset=0, clip=True), [IMAGE, (1, 1, "30", "48")]),
    detect("num_classes: 4 code_type: CENTER_SIZE confidence_threshold: 0.2 keep_top_k: 9 nms_param { top_k: 6 }",
           lambda *a: caffe.detections(*a, "CENTER_SIZE", least=0.2, keep=9, top_k=6),
           [("2", "96"), ("2", "96"), PRIORS]),
    detect("num_classes: 3 background_label_id: 1 keep_top_k: 500 nms_param { nms_threshold: 0.1 top_k: 400 }",
           lambda *a: caffe.detections(*a, "CORNER", background=1, nms=0.1), [("2", "96"), ("2", "72"), PRIORS]),
    detect("num_classes: 2 background_label_id: -1 share_location: false code_type: CORNER_SIZE "
           "variance_encoded_in_target: true confidence_threshold: 1",
           lambda *a: caffe.detections(*a, "CORNER_SIZE", background=-1, least=1, use_variances=False),
           [("3", 192), ("3", 48), PRIORS]),
    detect("num_classes: 2 confidence_threshold: 9", lambda *a: caffe.detections(*a, "CORNER", least=9),
           [("2", 96), ("2", 48), PRIORS]),
]
# fmt: on
