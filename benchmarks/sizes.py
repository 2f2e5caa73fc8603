"""graphport's start-up, and its memory on very large models. `run.py` calls it."""

import numpy as np
import onnx
from measuring import cost, publish, verdict
from onnx import helper, numpy_helper

WIDTH = 4096
LAYER_BYTES = WIDTH * WIDTH * 4


def heavy_model(path, size, *, external):
    """Dense layers whose weights are stored transposed. Each has a scale to fold and a bias to fuse."""
    random, nodes, tensors = np.random.default_rng(0), [], []
    block = random.standard_normal((WIDTH, WIDTH), np.float32) / 64
    count = -(-size // LAYER_BYTES)
    for layer in range(count):
        vectors = {f"{name}{layer}": random.uniform(0.5, 1.5, WIDTH).astype(np.float32) for name in "sb"}
        tensors += [numpy_helper.from_array(array, name) for name, array in vectors.items()]
        weights = numpy_helper.from_array(np.roll(block, layer, 0), f"w{layer}")
        if external:
            with path.with_suffix(".data").open("ab" if layer else "wb") as file:
                onnx.external_data_helper.set_external_data(
                    weights, path.with_suffix(".data").name, file.tell(), LAYER_BYTES
                )
                file.write(weights.raw_data)
            weights.ClearField("raw_data")
        tensors.append(onnx.TensorProto.FromString(weights.SerializeToString()))
        nodes += [
            helper.make_node("Transpose", [f"w{layer}"], [f"t{layer}"]),
            helper.make_node("MatMul", [f"x{layer}", f"t{layer}"], [f"p{layer}"]),
            helper.make_node("Mul", [f"p{layer}", f"s{layer}"], [f"m{layer}"]),
            helper.make_node("Add", [f"m{layer}", f"b{layer}"], [f"a{layer}"]),
            helper.make_node("Tanh", [f"a{layer}"], [f"x{layer + 1}"]),
        ]
    interface = [
        [helper.make_tensor_value_info(f"x{layer}", onnx.TensorProto.FLOAT, [1, WIDTH])]
        for layer in (0, count)
    ]
    graph = helper.make_graph(nodes, "heavy", *interface, tensors)
    path.write_bytes(
        helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
        ).SerializeToString()
    )
    return count * LAYER_BYTES / 1e6


def memory(convert, work):
    source, result = work / "heavy.onnx", work / "lean.onnx"
    size = heavy_model(source, 500_000_000, external=False)
    found = cost(*convert, source, "-o", result, "--no-verify")
    ratio = found.megabytes / size
    yield (
        f"Peak memory on a {size:.0f} MB file, over its size",
        "1.3",
        f"{ratio:.2f}",
        verdict(found.succeeded and ratio < 1.3),
    )
    size = heavy_model(source, 3_000_000_000, external=True)
    found = cost(*convert, source, "-o", result, "--no-verify")
    peak = found.private_megabytes
    yield (
        f"Peak memory on {size / 1000:.1f} GB, mapped pages aside",
        "600 MB",
        f"{peak:.0f} MB",
        verdict(found.succeeded and peak < 600),
    )
    found = cost(*convert, source, "-o", result, "--require-verified")
    yield "The same model, verified", "passes", f"{found.seconds:.0f} s", verdict(found.succeeded)
    for file in (*work.glob("heavy.*"), *work.glob("lean.*")):
        file.unlink()


def start_up(programs):
    pairs = [(cost(programs / "graphport", "--help"), cost(programs / "python", "-c", "")) for _ in range(20)]
    ratio = min(ours.seconds for ours, _ in pairs) / min(bare.seconds for _, bare in pairs)
    yield "`graphport --help` over a bare Python start", "5", f"{ratio:.1f}", verdict(ratio <= 5)


def report(programs, work):
    convert = programs / "graphport", "convert"
    rows = [*start_up(programs), *memory(convert, work)]
    publish("sizes", [("Measure", "Target", "Measured", ""), *rows])
