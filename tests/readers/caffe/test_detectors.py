"""Whole small nets with the forks' layers, to both targets."""

import numpy as np
import pytest

import graphport
from support import caffe_numpy as caffe
from support import run
from support.caffe_examples import ANCHORS
from support.caffe_files import input_layer, text_layer, write_net

BOTH = pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
INPUTS = {"scores": (1, 18, 9, 12), "offsets": (1, 36, 9, 12), "im_info": (1, 3), "maps": (1, 8, 9, 12)}
PROPOSING = (
    "python_param { module: 'rpn.proposal_layer' layer: 'ProposalLayer' param_str: 'feat_stride: 16' }"
)
RPN = "".join(map(input_layer, INPUTS, INPUTS.values())) + text_layer(
    "Python", "scores offsets im_info", "rois", PROPOSING
)
HEADS = {
    "ROIPooling": (
        "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.0625 }",
        lambda maps, rois: caffe.roi_pooling(maps, rois, 2, 2, 0.0625),
    ),
    "PSROIPooling": (
        "psroi_pooling_param { output_dim: 2 group_size: 2 spatial_scale: 0.0625 }",
        lambda maps, rois: caffe.psroi_pooling(maps, rois, 2, 2, 0.0625),
    ),
}


@BOTH
@pytest.mark.parametrize("head", HEADS)
def test_a_two_stage_detector(head, suffix, tmp_path):
    random, (parameters, pool) = np.random.default_rng(0), HEADS[head]
    feed = {name: np.float32(random.normal(size=shape) / 2) for name, shape in INPUTS.items()}
    feed["im_info"] = np.float32([[144, 192, 1]])
    pooled = pool(feed["maps"], caffe.proposals(*list(feed.values())[:3], ANCHORS)[0])
    matrix = np.float32(random.normal(size=(3, pooled[0].size)))
    np.savez(tmp_path / "data.npz", **feed, y=np.float32(pooled.reshape(len(pooled), -1) @ matrix.T))
    text = RPN + text_layer(head, "maps rois", "pooled", parameters)
    text += text_layer(
        "InnerProduct", "pooled", "y", "inner_product_param { num_output: 3 bias_term: false }"
    )
    source, output = write_net(tmp_path, text, {"y": [matrix]}), tmp_path / f"out{suffix}"
    report = graphport.convert(source, output, data=tmp_path / "data.npz", require_verified=True).report
    assert any("post_nms_topn 300" in warning for warning in report.warnings)
    # Made-up sizes in im_info leave no region at all, which must not count as a fault.
    assert graphport.convert(source, output).report.verification.status != "mismatch"


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("batch", [2, "batch"])
def test_in_a_larger_batch_a_region_names_its_image(head, batch, tmp_path):
    parameters, pool = HEADS[head]
    text = (
        input_layer("maps", (1, 8, 4, 4))
        + input_layer("rois", (2, 5))
        + text_layer(head, "maps rois", "y", parameters)
    )
    model = graphport.load(write_net(tmp_path, text), inputs={"maps": (batch, 8, 4, 4)})
    maps = np.float32(np.random.default_rng(0).normal(size=(2, 8, 4, 4)))
    rois = np.float32([[1, 0, 0, 40, 50], [0, 9, 9, 60, 30]])
    np.testing.assert_allclose(
        run(model.to_proto(), {"maps": maps, "rois": rois})["y"], pool(maps, rois), atol=1e-6
    )


@BOTH
def test_a_segmenter_folds_its_normalization_into_the_convolution(suffix, tmp_path):
    random = np.random.default_rng(0)
    x, kernel, scale, shift = (
        np.float32(random.normal(size=s)) for s in [(1, 2, 4, 6), (3, 2, 1, 1), *[(1, 3, 1, 1)] * 2]
    )
    normalized = np.einsum("nchw,oc->nohw", x, kernel[..., 0, 0]) * scale + shift
    np.savez(
        tmp_path / "data.npz",
        x=x,
        y=np.float32(caffe.unpooling(*caffe.pooling(normalized, "MAX", 2, 2), 4, 6)),
    )
    text = input_layer("x", x.shape)
    text += text_layer(
        "Convolution", "x", "c", "convolution_param { num_output: 3 kernel_size: 1 bias_term: false }"
    )
    text += text_layer("BN", "c", "c", "bn_param { bn_mode: INFERENCE }", name="bn")
    text += text_layer("Pooling", "c", "p mask", "pooling_param { pool: MAX kernel_size: 2 stride: 2 }")
    text += text_layer("Upsample", "p mask", "y", "upsample_param { scale: 2 }")
    source = write_net(tmp_path, text, {"c": [kernel], "bn": [scale, shift]})
    result = graphport.convert(
        source, tmp_path / f"out{suffix}", data=tmp_path / "data.npz", require_verified=True
    )
    nodes = graphport.load(result.path).to_proto().graph.node
    assert [len(node.input) for node in nodes if node.op_type == "Conv"] == [3]
