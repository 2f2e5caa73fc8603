"""How conversion time grows with the size of a graph: `python benchmarks/scaling.py [SMALL LARGE]`.

Two channels-last graphs with a Transpose on each side of every Conv, a chain and a residual ladder, are
converted by the command with `--no-verify`. Times are CPU seconds, start-up included.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from measuring import cost
from onnx import TensorProto, helper, numpy_helper

SHAPE = (1, 4, 5, 3)


def build(nodes: int, *, residual: bool) -> onnx.ModelProto:
    made: list[onnx.NodeProto] = []

    def add(kind: str, *inputs: str, **attributes: list[int]) -> str:
        made.append(helper.make_node(kind, inputs, [f"t{len(made)}"], **attributes))
        return made[-1].output[0]

    x = "x"
    while len(made) < nodes:
        y = add("Conv", add("Transpose", x, perm=[0, 3, 1, 2]), "w", pads=[1] * 4)
        y = add("Tanh", add("Transpose", y, perm=[0, 2, 3, 1]))
        x = add("Add", x, y) if residual else y
    weights = numpy_helper.from_array(np.random.default_rng(0).random((3, 3, 3, 3), np.float32), "w")
    first, last = (helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE) for name in ("x", x))
    graph = helper.make_graph(made, "scaling", [first], [last], [weights])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def measure(model: onnx.ModelProto) -> tuple[float, int]:
    """The CPU seconds of one conversion, and the Transposes that it leaves."""
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "in.onnx"), Path(folder, "out.onnx")
        onnx.save(model, source)
        spent = cost(sys.executable, "-m", "graphport", "convert", source, "-o", result, "--no-verify")
        return spent.cpu_seconds, sum(node.op_type == "Transpose" for node in onnx.load(result).graph.node)


def main() -> None:
    small, large = map(int, sys.argv[1:] or (10_000, 100_000))
    print(f"| Graph | {small:,} nodes | {large:,} nodes | Ratio | Transposes left |")
    print("| --- | --- | --- | --- | --- |")
    for name, residual in (("chain", False), ("residual ladder", True)):
        (quick, _), (slow, left) = (measure(build(nodes, residual=residual)) for nodes in (small, large))
        print(f"| {name} | {quick:.1f} s | {slow:.1f} s | {slow / quick:.1f} | {left} |", flush=True)


if __name__ == "__main__":
    main()
