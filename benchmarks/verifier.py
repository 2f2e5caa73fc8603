"""Measure the verifier: plant faults in the real rules and lowerings, and count false alarms.

    python benchmarks/verifier.py faults CASES...
    python benchmarks/verifier.py alarms CASES...

CASES are folders of models with known answers, as in ../shared/cases. For `faults`, each rule that fires in a
case is spoiled in each way that applies to what it builds, once per rule and way. Whether a fault changes an
output is for the referee in ../shared/tools to say, from the case's own answers.
"""

import argparse
import collections
import contextlib
import importlib.util
import json
import multiprocessing
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np

import graphport
from graphport.cli.convert import convert as command
from graphport.graph.traversal import upstream
from graphport.ops import constant
from graphport.rewrite import Editor

REFEREE = Path(__file__).resolve().parents[2] / "shared" / "tools" / "referee.py"
REFEREE_SECONDS = 40

PAIRS = """Add:Sub Mul:Div Max:Min Sigmoid:Tanh ReduceMean:ReduceSum Floor:Ceil ADD:SUB MUL:DIV MAXIMUM:MINIMUM
    LOGISTIC:TANH MEAN:SUM RELU:RELU6 MAX_POOL_2D:AVERAGE_POOL_2D"""
LOOKALIKES = dict(pair.split(":") for pair in PAIRS.split())
MOST_PLANTS = 3  # in one conversion; a spoiled rule may otherwise match its own result forever
HAVE_A_BIAS = {"Conv", "ConvTranspose", "Gemm", "LayerNormalization", "FULLY_CONNECTED"}


def constant_fault(kinds, change):
    """A fault in the last constant of one of these NumPy kinds that a node reads."""

    def plant(node):
        for place, value in reversed(list(enumerate(node.inputs))):
            if value is not None and value.is_stored and value.array.dtype.kind in kinds and value.array.size:
                changed = np.asarray(change(np.array(value.array)), value.array.dtype)
                if not np.array_equal(changed, value.array):
                    node.inputs[place] = constant(changed)
                    node.inputs[place].notes = value.notes
                    return True
        return False

    return plant


def attribute_fault(change):
    """A fault in the first attribute that `change` changes."""

    def plant(node):
        for name, value in node.attributes.items():
            if isinstance(value, int | float | str | tuple) and (changed := change(name, value)) != value:
                node.attributes = {**node.attributes, name: changed}
                return True
        return False

    return plant


def last_element_off(array):
    array.flat[-1] += 0.05 * np.abs(array).max()
    return array


def drop_the_bias(node):
    return node.op_type in HAVE_A_BIAS and len(node.inputs) == 3 and bool(node.inputs.pop())


def swap_the_operands(node):
    if node.op_type.upper() not in ("SUB", "DIV", "CONCAT", "CONCATENATION") or len(node.inputs) < 2:
        return False
    node.inputs[0], node.inputs[1] = node.inputs[1], node.inputs[0]
    return True


def take_a_lookalike(node):
    if other := LOOKALIKES.get(node.op_type):
        node.kind, node.op_type = node.kind.removesuffix(node.op_type) + other, other
    return bool(other)


FAULTS = {
    "a constant 0.1% too large": constant_fault("f", lambda array: array * 1.001),
    "one element of a constant off": constant_fault("f", last_element_off),
    "a constant in reverse order": constant_fault(
        "fi", lambda array: array.ravel()[::-1].reshape(array.shape)
    ),
    "a bias dropped": drop_the_bias,
    "operands swapped": swap_the_operands,
    "a similar operator": take_a_lookalike,
    "a float attribute doubled": attribute_fault(lambda _, v: 2 * v if isinstance(v, float) else v),
    "two axes swapped": attribute_fault(lambda n, v: (*v[:-2], v[-1], v[-2]) if n == "perm" and v[1:] else v),
    "padding on the other side": attribute_fault(lambda n, v: v[::-1] if n == "pads" else v),
    "the axis before": attribute_fault(lambda n, v: v - 1 if n == "axis" else v),
    "another fused activation": attribute_fault(lambda _, v: {"RELU": "RELU6", "RELU6": "RELU"}.get(v, v)),
}


@contextlib.contextmanager
def spoiled(choose):
    """Give the first edit for which `choose(rule, fault)` agrees that fault. Yields the list of what was planted."""
    commit, planted, counts = Editor._commit, [], collections.Counter()

    def spoiling(editor, replacements, effect):
        rule = editor.step.name
        added = upstream(replacements.values(), lambda node: not editor.is_live(node))
        for fault, plant in FAULTS.items():
            wanted = (rule, fault) == planted[0][:2] if planted else choose(rule, fault)
            if wanted and counts[editor.journal.limit] < MOST_PLANTS and any(map(plant, added)):
                planted.append((rule, fault, editor.step.phase.required))
                counts[editor.journal.limit] += 1
                break
        commit(editor, replacements, effect)

    with mock.patch.object(Editor, "_commit", spoiling):
        yield planted


def conversions(patterns, targets):
    """Each case's folder, with the output file and the keywords that convert it."""
    with tempfile.TemporaryDirectory() as scratch:
        for file in sorted(file for folder in patterns for file in folder.rglob("case.json")):
            case = json.loads(file.read_text())
            words = [*case.get("flags", []), "-o", "out", "source"]
            words += ["--weights", str(file.parent / case["weights"])] if "weights" in case else []
            words += [f"--{end}={name}" for end in ("input", "output") for name in case.get(f"{end}s", [])]
            given = command.make_context("convert", words).params
            names = ("weights", "inputs", "outputs", "consts", "streamline")
            for target in () if "refuse" in case else case.get("targets", ["onnx", "tflite"]):
                if target in targets:
                    out = Path(scratch, f"out.{target}")
                    yield file.parent, file.parent / case["model"], out, {name: given[name] for name in names}


def outcome_of(source, out, keywords):
    try:
        verification = graphport.convert(source, out, **keywords).report.verification
    except graphport.VerificationError as error:
        return "mismatch", str(error)
    except graphport.InputError as error:
        return "refused", str(error)
    return verification.status, verification.summary()


def count_alarms(cases):
    tally = collections.Counter()
    for folder, source, out, keywords in cases:
        status, summary = outcome_of(source, out, keywords)
        tally[status] += 1
        if status != "verified":
            print(f"{folder.name} to {out.suffix}: {summary}", flush=True)
    print(dict(tally))
    return not tally["mismatch"]


def refereed(folder, out):
    specification = importlib.util.spec_from_file_location("referee", REFEREE)
    referee = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(referee)
    return referee.judge(folder, out)[0]


def count_faults(cases):
    pool = multiprocessing.Pool(1)  # a fault may crash a runtime, or make a loop endless
    tried, rules, tally = set(), set(), collections.Counter()
    for folder, source, out, keywords in cases:
        while True:
            with spoiled(lambda *pair: pair not in tried) as planted:
                try:
                    graphport.convert(source, out, verify=False, **keywords)
                    verdict = (
                        pool.apply_async(refereed, [folder, out]).get(REFEREE_SECONDS) if planted else ""
                    )
                except multiprocessing.TimeoutError:
                    pool.terminate()
                    pool, verdict = multiprocessing.Pool(1), "invalid"
                except Exception:  # a later rule or the writer stumbles over it
                    verdict = "invalid"
            if not planted:
                break
            rule, fault, required = planted[0]
            tried.add((rule, fault))
            if verdict == "invalid":  # such a fault is not a silent one
                continue
            with spoiled(lambda *pair, chosen=(rule, fault): pair == chosen):
                status, summary = outcome_of(source, out, keywords)
            named = ("fitting the model" if required else f"--skip {rule} ") in summary
            effect = "changes a known answer" if verdict == "wrong" else "keeps the known answers"
            tally[effect, status] += 1
            tally["blamed rightly"] += named
            rules.add(rule)
            print(
                f"{status:11}{effect:25}{'named' * named:6}{rule}: {fault} ({folder.name}{out.suffix})",
                flush=True,
            )
    print(f"{len(rules)} rules", *(f"{key}: {count}" for key, count in tally.items()), sep="\n")
    return not tally["changes a known answer", "verified"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=["faults", "alarms"])
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--to", nargs="+", choices=["onnx", "tflite"], default=["onnx", "tflite"])
    arguments = parser.parse_args()
    measure = count_faults if arguments.measure == "faults" else count_alarms
    raise SystemExit(not measure(conversions(arguments.cases, arguments.to)))


if __name__ == "__main__":
    main()
