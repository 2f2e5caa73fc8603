"""The file that docs/qonnx.md names."""

import runpy
from pathlib import Path


def prepare(folder):
    build = runpy.run_path(str(Path(__file__).parents[1] / "support" / "quantized.py"))
    activation, conv = build["activation"], build["conv"]

    def residual(x):
        x = activation(x)
        return activation(build["op"]("Add", x, activation(conv(x, pad=1))))

    (folder / "net.onnx").write_bytes(build["network"](residual).SerializeToString())
