"""The files that docs/tensorflow.md names."""

import numpy as np

from support.tensorflow_files import binary, meta_graph, saver, write_checkpoint, write_saved_model
from support.tensorflow_graphs import const, node, placeholder, variable

KERNEL = np.arange(6, dtype=np.float32).reshape(1, 1, 3, 2)
SLIDING = {"strides": [1, 8, 8, 1], "padding": "SAME"}
LAYER = placeholder("image", None, 224, 224, 3) + node("logits", "Conv2D", "image", "kernel", **SLIDING)
TRAINABLE = (
    LAYER
    + variable("weights", KERNEL)
    + node("kernel", "ReadVariableOp", "weights")
    + placeholder("is_training", dtype=bool)
    + node("loss", "L2Loss", "logits")
    + const("sizes", KERNEL.shape)
    + node("gradient", "Conv2DBackpropFilter", "image", "sizes", "logits", **SLIDING)
    + const("rate", 1e-4)
    + node("train", "ResourceApplyGradientDescent", "weights", "rate", "gradient")
    + saver({"weights": "weights"})
)


def prepare(folder):
    signature = "serving_default", {"image": "image:0"}, {"logits": "logits:0"}
    write_saved_model(
        folder / "saved_model_folder", [meta_graph(TRAINABLE, [signature])], {"weights": KERNEL}
    )
    (folder / "frozen.pb").write_bytes(binary("Graph", LAYER + const("kernel", KERNEL)))
    write_checkpoint(folder / "model.ckpt", {"weights": KERNEL})
    (folder / "model.ckpt.meta").write_bytes(binary("MetaGraph", meta_graph(TRAINABLE)))
