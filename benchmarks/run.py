"""Measure graphport beside its peers, and write the tables and the plot of docs/benchmarks.md.

    pip install ".[bench]"
    python benchmarks/run.py ZOO WORK [--parts onnx sizes tflite keras]

ZOO holds the full-size models, as ../shared/tools/make_zoo.py builds them. Each tool gets an environment of its
own under WORK, with the versions of the shared libraries that this one has. Run it on an idle Linux machine.
"""

import argparse
import json
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import onnx_peers
import sizes
from measuring import ROOT, publish

SHARED_LIBRARIES = ("numpy", "onnx", "onnxruntime", "protobuf", "ml_dtypes")
PACKAGES = {
    "onnxsim": ("onnxsim", "onnxruntime"),
    "onnxslim": ("onnxslim", "onnxruntime"),
    "onnxscript": ("onnxscript",),
    "onnxruntime": ("onnxruntime",),
    "tf2onnx": ("tf2onnx", "tensorflow-cpu", "onnxruntime"),
    "onnx2tf": ("onnx2tf",),
}
#: These two pin libraries of their own.
UNCONSTRAINED = {"tf2onnx": sys.executable, "onnx2tf": "python3.12"}
PARTS = ("onnx", "sizes", "tflite", "keras")


def environment(work, tool):
    """The folder of a tool's programs. Peers are installed once, and graphport afresh."""
    folder = work / "environments" / tool
    pins = work / "constraints.txt"
    pins.write_text("".join(f"{name}=={version(name)}\n" for name in SHARED_LIBRARIES))
    install = [
        folder / "bin" / "python",
        "-m",
        "pip",
        "install",
        "-q",
        *["-c", pins] * (tool not in UNCONSTRAINED),
    ]
    if not (folder / "installed").exists():
        subprocess.run([UNCONSTRAINED.get(tool, sys.executable), "-m", "venv", folder], check=True)
        subprocess.run([*install, *PACKAGES.get(tool, [f"{ROOT}[tflite]"])], check=True)
        (folder / "installed").touch()
    elif tool not in PACKAGES:
        subprocess.run([*install, "--no-deps", "--force-reinstall", ROOT], check=True)
    return folder / "bin"


def version_in(programs, tool):
    code = f"import importlib.metadata as m; print(m.version({tool!r}))"
    return subprocess.run(
        [programs / "python", "-c", code], capture_output=True, text=True, check=True
    ).stdout.strip()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("zoo", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--repeats", type=int, default=2, help="conversions per tool and model")
    arguments = parser.parse_args()
    zoo, work = arguments.zoo.resolve(), arguments.work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    ours, here = environment(work, "graphport"), Path(__file__).parent

    if "onnx" in arguments.parts:
        programs = {"graphport": ours} | {peer: environment(work, peer) for peer in onnx_peers.PEERS}
        rows = {}
        for case in sorted(file.parent for file in zoo.glob("*/case.json")):
            print(case.name, flush=True)
            rows[case.name] = onnx_peers.measure(case, work / "onnx", programs, arguments.repeats)
        (work / "onnx.json").write_text(json.dumps(rows, indent=1))
        onnx_peers.report(rows)
        versions = {tool: version_in(folder, tool) for tool, folder in programs.items()} | {
            "onnx": version("onnx")
        }
        publish("versions", [list(versions), list(versions.values())])
    if "sizes" in arguments.parts:
        sizes.report(ours, work)
    if "tflite" in arguments.parts:
        shutil.rmtree(work / "tflite", ignore_errors=True)
        peer = environment(work, "onnx2tf") / "onnx2tf"
        subprocess.run(
            [sys.executable, here / "tflite_latency.py", zoo, work / "tflite", "--onnx2tf", peer], check=True
        )
    if "keras" in arguments.parts:
        peer = environment(work, "tf2onnx") / "python"
        subprocess.run([sys.executable, here / "keras_models.py", work / "keras", "--peer", peer], check=True)


if __name__ == "__main__":
    main()
