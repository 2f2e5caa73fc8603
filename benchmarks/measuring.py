"""What the benchmarks share: the cost of a command, and tables in the docs."""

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
POLL_SECONDS = 0.005


class Cost(NamedTuple):
    succeeded: bool
    seconds: float
    cpu_seconds: float
    #: The largest resident size of any one process, mapped file pages included.
    megabytes: float
    #: The same without mapped file pages, which the system can drop at any time. Sampled, of the first process.
    private_megabytes: float


def cost(*command, cwd=None):
    """Run a command to its end. Linux only."""
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], cwd=cwd, stdout=log, stderr=log)
        samples, done = [0], threading.Event()
        threading.Thread(target=_sample, args=(process.pid, samples, done)).start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        done.set()
    return Cost(
        status == 0,
        seconds,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss * 1.024e-3,
        max(samples) * 1.024e-3,
    )


def _sample(pid, samples, done):
    while not done.wait(POLL_SECONDS):
        try:
            status = Path(f"/proc/{pid}/status").read_text()
        except OSError:
            return
        samples += map(int, re.findall(r"RssAnon:\s*(\d+)", status))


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
