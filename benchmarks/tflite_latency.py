"""Transposes and latency of our TFLite files beside onnx2tf's, under LiteRT with XNNPACK.

    python benchmarks/tflite_latency.py ZOO WORK [NAME...] [--onnx2tf PROGRAM]

ZOO holds the full-size models, as ../shared/tools/make_zoo.py builds them. Converted files are kept in
WORK/NAME and used again. Times are the thread's CPU time on one thread: the lower quartile
of runs that alternate between the files. Our file is loaded twice, and the two copies' ratio is the noise.
Without names, the table also replaces the one in docs/tflite.md.
"""

import argparse
import multiprocessing
import re
import shutil
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import numpy as np
from measuring import ROOT, cost

from graphport.formats import tflite

MIN_ROUNDS, MIN_SECONDS = 20, 1.0
PAGE = ROOT / "docs" / "tflite.md"


def converted(case, work, onnx2tf):
    """Our file and the peer's, which keeps the layout of its inputs as ours does."""
    work.mkdir(parents=True, exist_ok=True)
    ours, theirs = work / "graphport.tflite", work / "out" / "model_float32.tflite"
    own = None if ours.exists() else cost("graphport", "convert", case / "model.onnx", "-o", ours)
    if not (work / "tried").exists():
        shutil.copy(case / "model.onnx", work)  # it overwrites its source
        peer = cost(onnx2tf, "-i", "model.onnx", "-o", "out", "-kat", *feeds_of(case), cwd=work)
        (work / "tried").touch()
        if own and peer.succeeded:
            share = own.cpu_seconds / peer.cpu_seconds
            print(
                f"{case.name}: converting and verifying takes {share:.2f} of onnx2tf's CPU time",
                file=sys.stderr,
            )
    return ours, theirs


def feeds_of(case):
    arrays = np.load(case / "io0.npz")
    return {key[3:]: arrays[key] for key in arrays if key.startswith("in:")}


def loaded(path, feeds):
    interpreter = tflite.litert("interpreter").Interpreter(str(path), num_threads=1)
    inputs = interpreter.get_input_details()
    arrays = [feeds.get(found["name"], array) for found, array in zip(inputs, feeds.values(), strict=True)]
    for found, array in zip(inputs, arrays, strict=True):
        interpreter.resize_tensor_input(found["index"], array.shape)
    interpreter.allocate_tensors()
    for found, array in zip(inputs, arrays, strict=True):
        interpreter.set_tensor(found["index"], array.astype(found["dtype"]))
    interpreter.invoke()
    return interpreter


def transposes(path):
    schema = tflite.schema()
    root = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in root.operatorCodes]
    operators = (operator for graph in root.subgraphs for operator in graph.operators or [])
    return sum(codes[operator.opcodeIndex] == schema.BuiltinOperator.TRANSPOSE for operator in operators)


def milliseconds(paths, feeds):
    interpreters = [loaded(path, feeds) for path in paths]
    times = [[] for _ in paths]
    while len(times[0]) < MIN_ROUNDS or sum(times[0]) < MIN_SECONDS * 1000:
        for interpreter, own in zip(interpreters, times, strict=True):
            start = time.thread_time()
            interpreter.invoke()
            own.append((time.thread_time() - start) * 1000)
    return [statistics.quantiles(own)[0] for own in times]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("zoo", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--onnx2tf", default="onnx2tf")
    args = parser.parse_args()
    lines = []

    def show(line):
        lines.append(line)
        print(line, flush=True)

    show("| Model | Transposes | onnx2tf's | ms | onnx2tf's | Times as fast | Noise |\n|" + " --- |" * 7)
    rows = []
    for name in args.names or sorted(case.name for case in args.zoo.iterdir()):
        ours, theirs = converted(args.zoo / name, args.work / name, args.onnx2tf)
        if not ours.exists():
            show(f"| {name} | fails | | | | | |")
            continue
        try:  # a broken file can end the process that runs it
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                own, peer, again = pool.submit(
                    milliseconds, [ours, theirs, ours], feeds_of(args.zoo / name)
                ).result()
        except (BrokenProcessPool, RuntimeError, ValueError):
            show(f"| {name} | {transposes(ours)} | no file that runs | | | | |")
            continue
        rows.append((transposes(ours), transposes(theirs), peer / own))
        cells = [
            name,
            *rows[-1][:2],
            f"{own:.1f}",
            f"{peer:.1f}",
            f"{peer / own:.2f}",
            f"{abs(again / own - 1):.1%}",
        ]
        show("| " + " | ".join(map(str, cells)) + " |")
    own, peer, ratios = zip(*rows, strict=True)
    show(
        f"| All {len(rows)} that both run | {sum(own)} | {sum(peer)} | | | {statistics.geometric_mean(ratios):.2f} | |"
    )
    if not args.names:
        block = "\n".join(["<!-- latency -->", *lines, "<!-- /latency -->"])
        PAGE.write_text(
            re.sub("(?s)<!-- latency -->.*<!-- /latency -->", block, PAGE.read_text("utf-8")), "utf-8"
        )


if __name__ == "__main__":
    main()
