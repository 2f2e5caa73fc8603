"""What the benchmarks share: the cost of a command, and tables in the docs."""

import contextlib
import os
import re
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "benchmarks.md"
POLL_SECONDS = 0.02


class Cost(NamedTuple):
    succeeded: bool
    seconds: float
    cpu_seconds: float
    #: The peak resident size, mapped file pages included, added up over the process and its children.
    megabytes: float
    #: The same without mapped file pages, which the system can drop at any time. Sampled.
    private_megabytes: float


def cost(*command, cwd=None):
    """Run a command to its end. Linux only."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], cwd=cwd, stdout=log, stderr=log)
        samples, done = [(0, 0)], threading.Event()
        threading.Thread(target=_sample, args=(process.pid, samples, done)).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        done.set()
    peaks = (max(column) * 1.024e-3 for column in zip(*samples, strict=True))
    return Cost(status == 0, seconds, usage.ru_utime + usage.ru_stime, *peaks)


def _sample(root, samples, done):
    """From /proc, since `ru_maxrss` is never below the size of the process that started the command."""
    while not done.wait(POLL_SECONDS):
        pids, status = [root], ""
        with contextlib.suppress(OSError):
            for pid in pids:
                status += Path(f"/proc/{pid}/status").read_text()
                for children in Path(f"/proc/{pid}/task").glob("*/children"):
                    pids += children.read_text().split()
        samples.append(
            [sum(map(int, re.findall(rf"{key}:\s*(\d+)", status))) for key in ("VmHWM", "RssAnon")]
        )


def publish(name, rows, note=""):
    """Print a table, and put it between `<!-- name -->` and `<!-- /name -->` in docs/benchmarks.md."""
    rows = [rows[0], ["---"] * len(rows[0]), *rows[1:]]
    text = "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows) + f"\n\n{note}" * bool(note)
    print(text, end="\n\n", flush=True)
    block = re.compile(f"<!-- {name} -->.*?<!-- /{name} -->", re.DOTALL)
    PAGE.write_text(
        block.sub(lambda _: f"<!-- {name} -->\n{text}\n<!-- /{name} -->", PAGE.read_text("utf-8")), "utf-8"
    )


def verdict(met):
    return "met" if met else "**missed**"
