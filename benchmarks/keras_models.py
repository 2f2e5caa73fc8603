"""Convert four Keras networks with graphport and with tf2onnx, and compare nodes, time, memory and answers.

    python benchmarks/keras_models.py FOLDER --peer PYTHON

PYTHON is an interpreter that has tensorflow and tf2onnx. The models are exported into FOLDER on the first run.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from measuring import cost

MODELS = ("ResNet50", "MobileNetV2", "EfficientNetB0", "DenseNet121")
TOLERANCE = 1e-4  # of the largest logit


def export(folder, name):
    """Save a model with seeded weights, and TensorFlow's answer for one batch. Runs in the peer."""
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


def spent(*command):
    """CPU seconds and peak megabytes of a command that must succeed."""
    found = cost(*command)
    if not found.succeeded:
        raise SystemExit(f"Failed: {' '.join(map(str, command))}")
    return found.cpu_seconds, found.megabytes


def quality(result, answers):
    """The number of nodes and of Transposes, and the error as a share of the largest logit."""
    import onnx
    import onnxruntime

    kinds = [node.op_type for node in onnx.load(result).graph.node if node.op_type != "Constant"]
    session = onnxruntime.InferenceSession(result)
    (logits,) = session.run(None, {session.get_inputs()[0].name: answers["images"]})
    error = np.abs(logits - answers["logits"]).max() / np.abs(answers["logits"]).max()
    return len(kinds), kinds.count("Transpose"), error


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--peer", help="a Python that has tensorflow and tf2onnx")
    parser.add_argument("--models", nargs="+", default=MODELS, choices=MODELS)
    parser.add_argument("--export", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    if args.export:
        for name in args.models:
            export(args.folder, name)
        return 0

    peer = args.peer or sys.executable
    if missing := [name for name in args.models if not (args.folder / f"{name}.npz").exists()]:
        spent(peer, __file__, args.folder, "--export", "--models", *missing)
    tools = {
        "graphport": [sys.executable, "-m", "graphport", "convert", "--no-verify"],
        "tf2onnx": [peer, "-m", "tf2onnx.convert", "--opset", "17", "--saved-model"],
    }
    output_flags = {"graphport": "-o", "tf2onnx": "--output"}
    results = {(name, tool): args.folder / f"{name}.{tool}.onnx" for name in args.models for tool in tools}
    costs = {
        (name, tool): spent(*tools[tool], args.folder / name, output_flags[tool], result)
        for (name, tool), result in results.items()
    }

    print(
        "| Model | Nodes | Transposes | CPU seconds | Peak MB | Time | Memory | Error |\n"
        + "| --- " * 8
        + "|"
    )
    met = True
    for name in args.models:
        answers = np.load(args.folder / f"{name}.npz")
        ours, theirs = ((*quality(results[name, tool], answers), *costs[name, tool]) for tool in tools)
        nodes, transposes, error, seconds, megabytes = zip(ours, theirs, strict=True)
        time, memory = seconds[0] / seconds[1], megabytes[0] / megabytes[1]
        pairs = (
            f"{a:.{digits}f} / {b:.{digits}f}"
            for (a, b), digits in [(nodes, 0), (transposes, 0), (seconds, 1), (megabytes, 0)]
        )
        print(
            f"| {name} | {' | '.join(pairs)} | {time:.2f} | {memory:.2f} | {error[0]:.0e} / {error[1]:.0e} |"
        )
        met &= nodes[0] <= nodes[1] and time <= 1 / 4 and memory <= 1 / 5 and error[0] <= TOLERANCE
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
