"""How much of a written file XNNPACK takes, as LiteRT itself decides.

LiteRT is asked in a process of its own, which runs this file: it prints to stderr as it starts a
delegate, and ends the process on some models.
"""

import subprocess
import sys
from collections import Counter
from pathlib import Path

TIMEOUT_SECONDS = 120
MAX_KINDS = 5
_UNKNOWN = "LiteRT did not say how much of the graph XNNPACK takes."


def delegation(path: Path) -> str:
    """One sentence about the file's main graph."""
    # As a script it starts without the package. Its folder must then stay off the module path.
    command = [sys.executable, "-I", "-c", _LAUNCH, __file__, str(path.resolve()), *sys.path]
    try:
        done = subprocess.run(
            command,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return _UNKNOWN
    return done.stdout.strip() or _UNKNOWN


_LAUNCH = (
    "import runpy, sys; sys.path[:] = sys.argv[3:]; print(runpy.run_path(sys.argv[1])['ask'](sys.argv[2]))"
)


def ask(path: str) -> str:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(path, num_threads=1)
    try:
        interpreter.allocate_tensors()
    except RuntimeError as error:
        # Symbolic sizes start at 1, which may be too small to run. XNNPACK sets itself up before it sees them.
        is_open = any(-1 in details["shape_signature"] for details in interpreter.get_input_details())
        if not is_open or "create XNNPACK runtime" in str(error):
            return f"LiteRT cannot load this file with XNNPACK: {' '.join(str(error).split()).rstrip('.')}."
    nodes = interpreter._get_ops_details()
    parts = [node for node in nodes if node["op_name"] == "DELEGATE"]
    left = {node["index"]: node for node in nodes if node["op_name"] != "DELEGATE"}
    makers = {tensor: index for index, node in left.items() for tensor in node["outputs"]}
    total = len(left)
    for part in parts:
        pending, borders = list(part["outputs"]), set(part["inputs"])
        while pending:
            tensor = pending.pop()
            if tensor not in borders and makers.get(tensor) in left:
                pending.extend(left.pop(makers[tensor])["inputs"])
    # It also takes over the widening of float16 weights, which it does once.
    read = {tensor for node in left.values() for tensor in node["inputs"]}
    read |= {output["index"] for output in interpreter.get_output_details()}
    kinds = Counter(
        node["op_name"]
        for node in left.values()
        if node["op_name"] != "DEQUANTIZE" or node["inputs"][0] in makers or node["outputs"][0] in read
    )
    sentence = f"XNNPACK takes {total - kinds.total()} of {total} operators"
    if len(parts) > 1:
        sentence += f", in {len(parts)} parts"
    if kinds:
        listed = [f"{count} {name}" for name, count in kinds.most_common(MAX_KINDS)]
        sentence += f"; left are {', '.join(listed)}" + (" and others" if len(kinds) > MAX_KINDS else "")
    return sentence + "."
