"""TensorFlow's answers to `tensorflow_examples`. Run as a module, with TensorFlow, it records them."""

import functools
import json
import zlib
from pathlib import Path

import numpy as np

from support.tensorflow_examples import EXAMPLES
from support.tensorflow_graphs import Node, TextGraph, Variable

FILE = Path(__file__).with_suffix(".jsonl")


def key_of(results):
    """It changes with the example, so that a stale answer is never found."""
    graph = TextGraph(results)
    inputs = b"".join(array.tobytes() for array in graph.feeds.values())
    return f"{results[-1].op}-{zlib.crc32(inputs + (graph.text + str(graph.outputs)).encode()):08x}"


@functools.cache
def answers():
    """By example: its outputs by name."""
    rows = map(json.loads, FILE.read_text(encoding="utf-8").splitlines())
    return {
        key: {name: np.array(flat, dtype).reshape(shape) for name, (dtype, shape, flat) in outputs.items()}
        for key, outputs in rows
    }


def _run_in_tensorflow(results):
    import inspect

    import tensorflow

    graph, made, variables = TextGraph(results), {}, {}

    def build(item):
        if isinstance(item, tuple):
            return [build(each) for each in item]
        if isinstance(item, Variable):
            return variables.setdefault(item.name, tensorflow.Variable(graph.contents[id(item)])).handle
        if not isinstance(item, Node):
            return tensorflow.constant(graph.contents[id(item)])
        if item.whole not in made:
            operator = getattr(tensorflow.raw_ops, item.op)
            tensors = [build(each) for each in item.inputs]
            if item.op == "Dequantize":  # NumPy has no quantized types
                tensors[0] = tensorflow.bitcast(tensors[0], f"q{tensors[0].dtype.name}")
            inputs = zip(inspect.signature(operator).parameters, tensors, strict=False)
            attributes = {
                name.replace("squeeze_dims", "axis"): value for name, value in item.attributes.items()
            }
            made[item.whole] = operator(**dict(inputs), **attributes)
        outputs = made[item.whole]
        return outputs[item.port] if isinstance(outputs, list | tuple) else outputs

    outputs = dict(zip(graph.outputs, map(build, results), strict=True))
    if outputs[graph.outputs[0]] is None:  # a write
        outputs = {f"{name}/next": variable for name, variable in variables.items()}
    return {name: np.asarray(tensor.numpy()) for name, tensor in outputs.items()}


def _row(results):
    def plain(array):
        flat = (
            [float(str(number)) for number in array.flat]
            if array.dtype.kind == "f"
            else array.ravel().tolist()
        )
        return array.dtype.name, array.shape, flat

    outputs = {name: plain(array) for name, array in _run_in_tensorflow(results).items()}
    return json.dumps([key_of(results), outputs], separators=(",", ":")) + "\n"


if __name__ == "__main__":
    FILE.write_text("".join(sorted(map(_row, EXAMPLES))), encoding="utf-8")
