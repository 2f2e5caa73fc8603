"""Set up graphport in .venv and use it. This needs only Python and pip.

python run.py example    make a small model and convert it to ONNX and TFLite
python run.py test       run the tests; further words go to pytest
python run.py lint       run ruff, mypy and import-linter
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")

#: For each task: the extras that it needs, and its commands.
TASKS = {
    "example": (
        "tflite,report",
        [
            "python examples/make_example.py",
            "graphport convert example.onnx -o example-lean.onnx --report example.html",
            "graphport convert example.onnx -o example.tflite",
        ],
    ),
    "test": ("test", ["pytest --numprocesses auto"]),
    "lint": ("test,lint", ["ruff check", "ruff format --check", "mypy", "lint-imports"]),
}


def main(task="", *words):
    if task not in TASKS:
        return __doc__
    extras, commands = TASKS[task]
    if not any(PROGRAMS.glob("pip*")):  # also after a first run that was interrupted
        venv.create(PROGRAMS.parent, with_pip=True)
    install = f"python -m pip install --quiet --disable-pip-version-check --editable .[{extras}]"
    for program, *arguments in [install.split(), *([*command.split(), *words] for command in commands)]:
        print("$", program, *arguments, flush=True)
        if status := subprocess.call([PROGRAMS / program, *arguments], cwd=ROOT):
            return status
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
