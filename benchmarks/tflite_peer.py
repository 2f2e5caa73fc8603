"""graphport beside onnx2tf on the full-size models. `run.py` calls it."""

import shutil
import statistics
import time

from ai_edge_litert.interpreter import Interpreter
from measuring import cost, cost_cell, feeds_of, graph_cell, judged, publish, quickest, verdict

OURS, PEER = "graphport", "onnx2tf"
MIN_ROUNDS, MIN_SECONDS = 20, 1.0
MOST_TIME = 0.5


def measure(case, work, programs, repeats):
    """Both tools' costs and results on one model. onnx2tf is told to keep the inputs' layout, as graphport does."""
    feeds, work = feeds_of(case), work / case.name
    commands = {
        OURS: ["convert", "model.onnx", "-o", "graphport.tflite", "--require-verified"],
        PEER: ["-i", "model.onnx", "-o", "out", "-kat", *feeds],
    }
    files = {OURS: work / "graphport.tflite", PEER: work / "out" / "model_float32.tflite"}
    costs = {tool: [] for tool in commands}
    for _ in range(repeats):
        shutil.rmtree(work, ignore_errors=True)
        work.mkdir(parents=True)
        shutil.copy(case / "model.onnx", work)  # onnx2tf overwrites its source, so it also goes last
        for tool, arguments in commands.items():
            costs[tool].append(cost(programs[tool] / tool, *arguments, cwd=work))
    row = {tool: quickest(costs[tool]) | judged(files[tool], case) for tool in commands}
    if all(found["outcome"] != "invalid" for found in row.values()):
        ours, theirs, again = milliseconds([files[OURS], files[PEER], files[OURS]], feeds)
        row |= {"latency": (ours + again) / 2 / theirs, "noise": max(ours / again, again / ours) - 1}
    return row


def loaded(path, feeds):
    interpreter = Interpreter(str(path), num_threads=1)
    inputs = interpreter.get_input_details()
    arrays = [feeds.get(found["name"], array) for found, array in zip(inputs, feeds.values(), strict=True)]
    for found, array in zip(inputs, arrays, strict=True):
        interpreter.resize_tensor_input(found["index"], array.shape)
    interpreter.allocate_tensors()
    for found, array in zip(inputs, arrays, strict=True):
        interpreter.set_tensor(found["index"], array.astype(found["dtype"]))
    interpreter.invoke()
    return interpreter


def milliseconds(paths, feeds):
    """The lower quartile of each file's CPU time, with XNNPACK on one thread, in turns."""
    interpreters = [loaded(path, feeds) for path in paths]
    times = [[] for _ in paths]
    while len(times[0]) < MIN_ROUNDS or sum(times[0]) < MIN_SECONDS * 1000:
        for interpreter, own in zip(interpreters, times, strict=True):
            start = time.thread_time()
            interpreter.invoke()
            own.append((time.thread_time() - start) * 1000)
    return [statistics.quantiles(own)[0] for own in times]


def report(rows):
    lines = [("Model", OURS, PEER, "Latency", f"{OURS}, s / MB", f"{PEER}, s / MB")]
    for name, row in rows.items():
        latency = f"{row['latency']:.2f} ± {row['noise']:.2f}" if "latency" in row else ""
        graphs, costs = ([cell(row[tool]) for tool in (OURS, PEER)] for cell in (graph_cell, cost_cell))
        lines.append((name, *graphs, latency, *costs))
    publish("tflite", lines)
    publish("tflite targets", list(targets(list(rows.values()))))


def targets(rows):
    right = {tool: sum(row[tool]["right"] for row in rows) for tool in (OURS, PEER)}
    running = [row for row in rows if "latency" in row]
    ours, theirs = (sum(row[tool]["transposes"] for row in running) for tool in (OURS, PEER))
    latency = statistics.geometric_mean(row["latency"] for row in running)
    time = statistics.geometric_mean(row[OURS]["seconds"] / row[PEER]["seconds"] for row in running)
    yield "Measure", "Target", "Measured", ""
    answers = f"{right[OURS]} of {len(rows)}; onnx2tf {right[PEER]}"
    yield "Right answers", "all", answers, verdict(right[OURS] == len(rows))
    yield f"Transposes in the {len(running)} that both run", f"under {theirs}", ours, verdict(ours < theirs)
    yield "Latency of these", "1.00", f"{latency:.2f}", verdict(latency <= 1)
    yield "Time to convert these, verified", MOST_TIME, f"{time:.2f}", verdict(time <= MOST_TIME)
