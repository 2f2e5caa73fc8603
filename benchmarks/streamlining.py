"""Time `--streamline` on a full-width 4-bit ResNet-18 against a plain conversion of the float one.

    python benchmarks/streamlining.py export QUANTIZED.onnx     needs torch, brevitas, qonnx and onnxoptimizer
    python benchmarks/streamlining.py time QUANTIZED.onnx FLOAT.onnx

Both conversions are whole processes, verified, and take turns. The quickest of each counts.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from measuring import cost, verdict

ROUNDS = 3
MOST_TIMES = 10


def export(path):
    """Brevitas's own ResNet-18 for CIFAR-10, with seeded weights and a tenth of its normalizations negative."""
    import torch
    from brevitas.export import export_qonnx
    from brevitas_examples.bnn_pynq.models.resnet import QuantBasicBlock, QuantResNet

    torch.manual_seed(0)
    net = QuantResNet(QuantBasicBlock, [2, 2, 2, 2], weight_bit_width=4, act_bit_width=4)
    with torch.no_grad():
        for norm in (module for module in net.modules() if isinstance(module, torch.nn.BatchNorm2d)):
            norm.momentum = None
            norm.weight.uniform_(0.5, 1.5).mul_(torch.where(torch.rand_like(norm.weight) < 0.1, -1, 1))
            norm.bias.normal_(0, 0.3)
        net.train()(torch.randn(4, 3, 32, 32))
    export_qonnx(net.eval(), torch.randn(1, 3, 32, 32), str(path), opset_version=13, dynamo=False)


def compare(quantized, plain):
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "graphport",
            "convert",
            "--require-verified",
            "-o",
            Path(folder, "out.onnx"),
        ]
        rounds = [(cost(*command, quantized, "--streamline"), cost(*command, plain)) for _ in range(ROUNDS)]
    if not all(run.succeeded for pair in rounds for run in pair):
        sys.exit("A conversion failed or was not verified.")
    for measure in ("seconds", "cpu_seconds"):
        ours, base = (min(getattr(run, measure) for run in runs) for runs in zip(*rounds, strict=True))
        print(
            f"{measure}: {ours:.2f} over {base:.2f} = {ours / base:.1f}, {verdict(ours <= MOST_TIMES * base)}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["export", "time"])
    parser.add_argument("models", nargs="+", type=Path)
    arguments = parser.parse_args()
    {"export": export, "time": compare}[arguments.action](*arguments.models)
