"""graphport beside tf2onnx on four Keras networks. `run.py` calls it.

Run as a script by tf2onnx's Python, it exports the networks: `python keras_peer.py FOLDER NAME`.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from measuring import cost, cost_cell, publish, quickest

MODELS = ("ResNet50", "MobileNetV2", "EfficientNetB0", "DenseNet121")


def export(folder, name):
    """Save a model with seeded weights, and TensorFlow's answer for one batch."""
    import keras

    keras.utils.set_random_seed(0)
    random = np.random.default_rng(0)
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    images = random.uniform(0, 255, (2, 224, 224, 3)).astype(np.float32)
    # Fresh statistics would make every batch norm an identity and let the signal die out.
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(random.uniform(0.5, 1.0, layer.gamma.shape))
            layer.beta.assign(random.uniform(0.0, 1.0, layer.beta.shape))
    model(images, training=True)
    model.export(str(folder / name), verbose=False)
    np.savez(folder / f"{name}.npz", images=images, logits=model(images).numpy())


def quality(result, answers):
    """Nodes / Transposes, and the error as a share of the largest logit."""
    kinds = [node.op_type for node in onnx.load(result).graph.node if node.op_type != "Constant"]
    session = onnxruntime.InferenceSession(result)
    (logits,) = session.run(None, {session.get_inputs()[0].name: answers["images"]})
    error = np.abs(logits - answers["logits"]).max() / np.abs(answers["logits"]).max()
    return f"{len(kinds)} / {kinds.count('Transpose')}", f"{error:.0e}"


def rows(ours, peer, work, repeats):
    yield "Model", "Tool", "Nodes / Transposes", "Error", "Seconds / MB"
    work.mkdir(exist_ok=True)
    for name in MODELS:
        if not (work / f"{name}.npz").exists():
            subprocess.run([peer / "python", __file__, work, name], check=True)
        commands = {
            "graphport": [ours / "graphport", "convert", "--no-verify", name, "-o"],
            "tf2onnx": [
                peer / "python",
                "-m",
                "tf2onnx.convert",
                "--opset=17",
                "--saved-model",
                name,
                "--output",
            ],
        }
        costs = {tool: [] for tool in commands}
        for _ in range(repeats):
            for tool, command in commands.items():
                (work / f"{tool}.onnx").unlink(missing_ok=True)
                costs[tool].append(cost(*command, f"{tool}.onnx", cwd=work))
        for tool, found in costs.items():
            answers = np.load(work / f"{name}.npz")
            yield name, tool, *quality(work / f"{tool}.onnx", answers), cost_cell(quickest(found))


def report(ours, peer, work, repeats):
    publish("keras", list(rows(ours, peer, work, repeats)))


if __name__ == "__main__":
    export(Path(sys.argv[1]), sys.argv[2])
