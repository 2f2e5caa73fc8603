"""How time and memory grow with the length of a graph, for each reader and writer. `run.py` calls it."""

import statistics

import numpy as np
import onnx
from measuring import cost, publish, verdict
from onnx import TensorProto, helper, numpy_helper

SHAPE = (1, 4, 5, 3)
SMALL, LARGE = 10_000, 100_000
MOST_GROWTH = 12
#: Each route's source and result. One route writes the TFLite file that the next reads.
ROUTES = {
    "ONNX to ONNX, a chain": ("chain.onnx", "result.onnx"),
    "ONNX to ONNX": ("ladder.onnx", "result.onnx"),
    "ONNX to TFLite": ("ladder.onnx", "ladder.tflite"),
    "TFLite to ONNX": ("ladder.tflite", "result.onnx"),
    "Caffe to ONNX": ("ladder.prototxt", "result.onnx"),
    "TensorFlow to ONNX": ("ladder.pbtxt", "result.onnx"),
}


def long_onnx(path, count, *, residual):
    """A channels-last graph with a Transpose on each side of every Conv."""
    made = []

    def add(kind, *inputs, **attributes):
        made.append(helper.make_node(kind, inputs, [f"t{len(made)}"], **attributes))
        return made[-1].output[0]

    x = "x"
    while len(made) < count:
        y = add("Conv", add("Transpose", x, perm=[0, 3, 1, 2]), "w", pads=[1] * 4)
        y = add("Tanh", add("Transpose", y, perm=[0, 2, 3, 1]))
        x = add("Add", x, y) if residual else y
    weights = numpy_helper.from_array(np.random.default_rng(0).random((3, 3, 3, 3), np.float32), "w")
    first, last = (helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE) for name in ("x", x))
    graph = helper.make_graph(made, "long", [first], [last], [weights])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def long_caffe(path, count):
    lines = ['input: "x0" input_shape { dim: 1 dim: 4 }']
    for i in range(count // 2):
        lines.append(f'layer {{ name: "t{i}" type: "TanH" bottom: "x{i}" top: "t{i}" }}')
        lines.append(
            f'layer {{ name: "a{i}" type: "Eltwise" bottom: "x{i}" bottom: "t{i}" top: "x{i + 1}" }}'
        )
    path.write_text("\n".join(lines))


def long_tensorflow(path, count):
    typed = 'attr { key: "T" value { type: DT_FLOAT } }'
    shape = 'attr { key: "shape" value { shape { dim { size: 1 } dim { size: 4 } } } }'
    lines = [f'node {{ name: "x0" op: "Placeholder" {typed.replace("T", "dtype", 1)} {shape} }}']
    for i in range(count // 2):
        lines.append(f'node {{ name: "t{i}" op: "Tanh" input: "x{i}" {typed} }}')
        lines.append(f'node {{ name: "x{i + 1}" op: "AddV2" input: "x{i}" input: "t{i}" {typed} }}')
    path.write_text("\n".join(lines))


def rows(programs, work):
    """The small graph runs before and after the large one, so that a drift of the machine's speed cancels."""
    for count in (SMALL, LARGE):
        (folder := work / str(count)).mkdir(parents=True, exist_ok=True)
        long_onnx(folder / "chain.onnx", count, residual=False)
        long_onnx(folder / "ladder.onnx", count, residual=True)
        long_caffe(folder / "ladder.prototxt", count)
        long_tensorflow(folder / "ladder.pbtxt", count)
    yield "Route", f"{SMALL:,} nodes", f"{LARGE:,} nodes", "Time", "Memory", f"At most {MOST_GROWTH}"
    for name, (source, result) in ROUTES.items():
        command = programs / "graphport", "convert", source, "-o", result, "--no-verify"
        before, large, after = runs = [
            cost(*command, cwd=work / str(count)) for count in (SMALL, LARGE, SMALL)
        ]
        seconds = statistics.mean([before.seconds, after.seconds])
        ratios = large.seconds / seconds, large.megabytes / before.megabytes
        yield (
            name,
            f"{seconds:.1f} / {before.megabytes:.0f}",
            f"{large.seconds:.1f} / {large.megabytes:.0f}",
            *(f"{ratio:.1f}" for ratio in ratios),
            verdict(all(run.succeeded for run in runs) and max(ratios) <= MOST_GROWTH),
        )


def report(programs, work):
    publish("growth", list(rows(programs, work)))
