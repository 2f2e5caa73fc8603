"""The manual is true: its commands and code run, its links lead somewhere, and its help texts are current."""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from graphport.cli import main
from support import assert_table_is_current, op_counts, optimized

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
#: The text before a block, its language and its code. A block that follows "`name.py`:" is that file.
BLOCK = re.compile(r"([^\n]*)\n\n```(sh|python)\n(.*?)```", re.DOTALL)


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


@pytest.mark.skipif(not shutil.which("bash"), reason="the commands are written for a POSIX shell")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_every_block_runs(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    samples = ROOT / "tests" / "docs" / f"{page.stem}.py"  # makes the files that the page names
    if samples.exists():
        runpy.run_path(str(samples))["prepare"](tmp_path)
    environment = {
        **os.environ,
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    for before, language, code in blocks(page):
        if named := re.search(r"`(\w+\.py)`:$", before):
            (tmp_path / named[1]).write_text(code, encoding="utf-8")
        program = ["bash", "-ec"] if language == "sh" else [sys.executable, "-c"]
        done = subprocess.run(
            [*program, code], cwd=tmp_path, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == 0, f"{code}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", ["convert", "compare", "inspect", "view"])
def test_help_is_current(name, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert main([name, "--help"]) == 0
    assert_table_is_current("usage.md", name, f"```text\n{capsys.readouterr().out}```")


def test_the_rule_of_the_manual_is_safe_at_a_fork(own_rules):
    exec(blocks(ROOT / "docs" / "extending.md")[0][2], {"__name__": "squares"})
    body = "{ s = Mul(x, x) y = Sqrt(s) }"
    assert op_counts(optimized(f"g (float[3] x) => (float[3] y) {body}")) == {"Abs": 1}
    assert op_counts(optimized(f"g (float[3] x) => (float[3] y, float[3] s) {body}")) == {"Mul": 1, "Sqrt": 1}
