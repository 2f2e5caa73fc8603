"""The mutation run tells the conditions that a test needs from those that none does."""

import subprocess
import sys
from pathlib import Path

SOURCE = """
def share(total, parts):
    if parts == 0 or total is None:
        return None
    return total // parts if 0 <= total < 100 else total / parts
"""
TESTS = """
from sharing import share

def test_no_parts():
    assert share(1, 0) is None

def test_small_and_large():
    assert (share(7, 2), share(101, 2)) == (3, 50.5)
"""


def test_survivors_are_named(tmp_path):
    (tmp_path / "sharing.py").write_text(SOURCE)
    (tmp_path / "test_sharing.py").write_text(TESTS)
    command = ["-m", "trust", "conditions", tmp_path / "sharing.py", "--tests", tmp_path]
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, *command], cwd=root, capture_output=True, text=True, check=False)
    survivors = [line.partition("    [")[0] for line in done.stdout.splitlines() if "    [line" in line]
    assert survivors == ["sharing.share: never total is None", "sharing.share: always 0 <= total"]
    assert "5 mutants against 2 tests" in done.stdout
    assert done.returncode == 1
