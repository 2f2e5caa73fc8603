"""The order of rules is stated, and general code knows no target."""

import ast
import importlib
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import graphport
from graphport import targets
from graphport.api.pipeline import all_steps
from graphport.rewrite.registry import STEPS
from support import parse

PACKAGE = Path(graphport.__file__).parent


def test_every_registered_rule_is_in_a_stage():
    for folder in ("passes", "targets"):
        for module in pkgutil.walk_packages([PACKAGE / folder], f"graphport.{folder}."):
            importlib.import_module(module.name)
    assert STEPS.keys() - {step.name for step in all_steps()} == set()


def test_devices_name_exactly_the_tuning_rules():
    devices = [device for name in targets.ALL for device in targets.named(name).devices.values()]
    assert {name for device in devices for name in device.tuning} == {s.name for s in all_steps() if s.tuning}


@pytest.mark.parametrize("folder", ["passes", "rewrite"])
def test_general_code_names_no_target(folder):
    files = (PACKAGE / folder).rglob("*.py")
    assert [f for f in files if re.search("(?i)tflite|xnnpack|litert", f.read_text(encoding="utf-8"))] == []


def test_renaming_source_files_changes_no_order(tmp_path):
    """Each file of two families gets a name that reverses their alphabetical order."""
    copy = shutil.copytree(PACKAGE, tmp_path / "graphport", ignore=shutil.ignore_patterns("__pycache__"))
    for family in ("cleanup", "fusion"):
        files = sorted((copy / "passes" / family).glob("[a-z]*.py"), reverse=True)
        names = {file.stem: f"m{number}" for number, file in enumerate(files)}
        for file in files:
            file.rename(file.with_stem(names[file.stem]))
        for file in copy.rglob("*.py"):
            if f"passes.{family}" in (text := file.read_text(encoding="utf-8")):
                file.write_text(
                    with_renamed_modules(text, f"graphport.passes.{family}", names), encoding="utf-8"
                )
    onnx.save(
        parse(
            "g (float[2,3] x, float[3,3] W) => (float[2,3] y) { a = MatMul(x, W) b = Neg(a) y = Add(x, b) }"
        ),
        tmp_path / "in.onnx",
    )
    code = """import graphport, pathlib
from graphport.passes.stages import SIMPLIFY
graphport.convert("in.onnx", "out.onnx", verify=False)
print([step.name for step in SIMPLIFY.steps], pathlib.Path("out.onnx").read_bytes())
print(SIMPLIFY.steps[12].function.__module__)"""

    def converted(path):
        command = [sys.executable, "-I", "-c", f"import sys; sys.path.insert(0, {str(path)!r})\n{code}"]
        return subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, check=True
        ).stdout.splitlines()

    (renamed, new_module), (original, old_module) = converted(tmp_path), converted(PACKAGE.parent)
    assert new_module != old_module
    assert renamed == original


def with_renamed_modules(text, package, names):
    tree = ast.parse(text)
    for node in (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)):
        parent, _, last = node.module.rpartition(".")
        node.module = f"{package}.{names[last]}" if parent == package else node.module
        for alias in node.names if node.module == package else ():
            alias.asname, alias.name = alias.name, names[alias.name]
    return ast.unparse(tree)
