"""The verdict on one case; and for a fault, the rule to blame and the smallest graph."""

from dataclasses import fields, replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx

from graphport import finn
from graphport.errors import InputError
from graphport.ops.validity import flaw
from graphport.options import Options
from graphport.passes.pipeline import transform
from graphport.readers.onnx import from_proto
from graphport.rewrite import Journal
from trust import judging
from trust.graphs import quantized, shaking
from trust.graphs.cases import FINN_ARGUMENTS, generate
from trust.graphs.running import outputs_of
from trust.graphs.tensors import needed
from trust.trials import Finding, crashed, gist, if_killed, limit_cpu

#: A larger stored tensor is printed as an input.
MAX_PRINTED = 12
#: An altered constant can make a Loop endless.
GENERATING_SECONDS = 2


def trial(seed, mode=None):
    if_killed("no reference", "the runtime died on the source")
    limit_cpu(GENERATING_SECONDS)
    case = generate(seed, mode)
    limit_cpu()
    finding = judge(case)
    if finding.status in ("wrong", "invalid", "false fact") and _copies_a_size_by_chance(case):
        return Finding("known difference", "a computed 0 in the target of a Reshape")
    if finding.status in ("wrong", "invalid"):
        finding.cause = f"{finding.cause} after {_culprit(case)}"
    return finding


def _copies_a_size_by_chance(case):
    """In a Reshape's target 0 means "as in the input", but graphport takes a computed size for a size."""
    for node in needed(case.nodes, case.outputs)[0]:
        if node.op_type == "Reshape" and not any(attribute.i for attribute in node.attribute):
            x, target = (case.draft.tensors[name] for name in node.input)
            for run, asked, other in zip(x.runs, target.runs, target.runs[::-1], strict=True):
                if any(
                    a == 0 and b != 0 and n != 0 for a, b, n in zip(asked, other, run.shape, strict=False)
                ):
                    return True
    return False


def judge(case, journal=None):
    model, feeds = case.model()
    if_killed("no reference", "the runtime died on the source")
    try:
        onnx.checker.check_model(_standard_part(model, case.draft), full_check=True)
        expected = outputs_of(model, feeds)
    except Exception as error:  # the runtime's errors share no narrower base class
        return Finding("no reference", "the whole is invalid", str(error))
    if_killed("killed")
    journal = journal or Journal()
    try:
        source = from_proto(model, case.options)
        if false := _false_fact(source, case.draft):
            return false
        if case.classes:
            result, orders = _after_finn(model, case.classes, journal), {}
        else:
            converted = transform(source, case.options, case.target, journal)
            result, orders = judging.written(converted, case.target), converted.permuted_ends
    except InputError as error:
        expected_to_fit = case.target == "onnx" and case.options.opset is None
        return Finding("wrongly refused" if expected_to_fit else "refused", gist(error), str(error))
    except Exception as error:
        return crashed(error)
    fired = frozenset(rewrite.rule for rewrite in journal.rewrites) | set(journal.lowerings)
    try:
        got = _run_result(case, model, feeds, result, orders)
    except Exception as error:
        if case.options.opset and "NOT_IMPLEMENTED" in str(error):
            return Finding("no reference", "the runtime has no kernel for that type at that opset")
        if "tflite/kernels" in str(error) and not all(tensor.is_filled for tensor in case.tensors()):
            return Finding("known difference", "a kernel of LiteRT refuses an empty tensor")
        return Finding("invalid", case.target, str(error)[:400])
    return replace(_compare(case, model, feeds, expected, got, fired), covered=fired)


def _standard_part(model, draft):
    """With inputs in place of QONNX's nodes, behind which the checker would overlook everything."""
    part = onnx.ModelProto.FromString(model.SerializeToString())
    for node in [node for node in part.graph.node if node.domain]:
        part.graph.input.append(draft.tensors[node.output[0]].info())
        part.graph.node.remove(node)
    return part


def _after_finn(model, classes, journal):
    wrapper = SimpleNamespace(model=onnx.ModelProto.FromString(model.SerializeToString()))
    # The classes show their journal to nobody, so they are handed ours.
    with mock.patch("graphport.passes.qonnx.selections.Journal", lambda: journal):
        for name in classes:
            wrapper, _ = getattr(finn, name)(*FINN_ARGUMENTS.get(name, ())).apply(wrapper)
    return wrapper.model


def _false_fact(source, draft):
    """Whatever inference states about a tensor must hold in both runs."""
    for node in (node for node in source.nodes() if node.graph is source.graph):
        if reason := flaw(node):
            return Finding("false fact", f"{node.op_type} cannot run", reason)
        for value in node.outputs:
            tensor, facts = draft.tensors.get(value.name), value.facts
            for run in () if tensor is None or tensor.is_sequence else tensor.runs:
                shape = run.shape if facts.shape is None else facts.shape
                if (
                    (facts.dtype is not None and facts.dtype != run.dtype)
                    or len(shape) != run.ndim
                    or any(isinstance(a, int) and a != b for a, b in zip(shape, run.shape, strict=True))
                    or (facts.data is not None and not np.array_equal(facts.data, run))
                ):
                    return Finding("false fact", node.op_type, f"{value.name}: {facts}, but {run.shape}")
    return None


def _run_result(case, model, feeds, result, orders):
    """The result's outputs in the source's layout. `orders` has the ends that `--io-layout` permuted."""
    names = [info.name for info in model.graph.output]
    assert not orders or case.options.io_layout != "keep", "an end was permuted"
    feeds = [{n: a.transpose(orders[n]) if n in orders else a for n, a in feed.items()} for feed in feeds]
    if case.target == "onnx":
        onnx.checker.check_model(result, full_check=True)
        assert [info.name for info in result.graph.output] == names, "the outputs were renamed"
        runs = outputs_of(result, feeds)
    else:
        if not all(tensor.is_filled for tensor in case.tensors()):
            if_killed("no reference", "LiteRT died on an empty tensor")
        recoded = [t.dtype for t in case.outputs] if case.options.io_type in ("int8", "uint8") else None
        runs = judging.run_tflite(result, feeds, names, recoded)
    return [
        [a.transpose(np.argsort(orders[n])) if n in orders else a for n, a in zip(names, run, strict=True)]
        for run in runs
    ]


def _compare(case, model, feeds, expected, got, fired):
    pairs = [list(zip(*run, strict=True)) for run in zip(expected, got, strict=True)]
    if case.target == "onnx" and any(a.dtype != b.dtype for run in pairs for a, b in run):
        return Finding("wrong", "type")
    errors = np.array([[judging.error_of(a, b) for a, b in run] for run in pairs])
    allowed = np.array([[judging.allowance(a) for a, _ in run] for run in pairs])
    if (errors <= (0 if case.options.exact else allowed)).all():
        return Finding("right")
    run, at = np.unravel_index(np.argmax(errors - allowed), errors.shape)
    details = f"{case.outputs[at].name} of run {run} is off by {errors[run, at]:.3g}: " + " against ".join(
        f"{array.shape} {array.ravel()[:6]}" for array in reversed(pairs[run][at])
    )
    halves = case.options.float16_weights and "halve_weights" in fired
    if quantized.is_exact(case) or not shaking.explains(
        model, feeds, expected, errors - allowed, steps=case.target == "tflite", halves=halves
    ):
        return Finding("wrong", case.target, details)
    # ONNX Runtime computes float16 in float32, and which roundings it leaves out depends on the graph.
    has_halves = any(not t.is_sequence and t.dtype == np.float16 for t in case.draft.tensors.values())
    if case.options.exact and not has_halves:
        return Finding("wrong", "last bits", details)
    return Finding("within rounding", "--float16-weights" if halves else "")


def _culprit(case):
    """The first rewrite after which the result is bad, or else the operators of the smallest bad graph."""
    if judge(case, Journal(limit=0)).is_fault:
        return " ".join(sorted({node.op_type for node in shrunk(case).model()[0].graph.node}))
    judge(case, journal := Journal())
    bad = (r for count, r in enumerate(journal.rewrites, 1) if judge(case, Journal(limit=count)).is_fault)
    return next(bad, journal.rewrites[-1]).rule


def shrunk(case):
    """The smallest case found that fails in the same way."""
    status = judge(case).status
    while smaller := next((c for c in _smaller(case) if judge(c).status == status), None):
        case = smaller
    return case


def _smaller(case):
    for name in _flags(case).keys() - {"exact", "opset"}:
        yield replace(case, options=replace(case.options, **{name: getattr(Options, name)}))
    for name in case.options.skip:
        yield replace(case, options=replace(case.options, skip=tuple(set(case.options.skip) - {name})))
    for at in range(len(case.classes)) if len(case.classes) > 1 else ():
        yield replace(case, classes=case.classes[:at] + case.classes[at + 1 :])
    if case.has_defaults:
        yield replace(case, has_defaults=False)
    tensors = case.draft.tensors
    nodes, wanted = needed(case.nodes, case.outputs)
    made = [tensors[name] for node in nodes for name in node.output if name in wanted]
    for tensor in (tensor for tensor in made if not tensor.is_sequence and case.outputs != [tensor]):
        if len(case.outputs) > 1 or tensor.name not in nodes[-1].output:
            yield replace(case, outputs=[tensor])
    for tensor in case.outputs if len(case.outputs) > 2 else ():
        yield replace(case, outputs=[other for other in case.outputs if other is not tensor])
    for node in reversed(nodes):  # its results become inputs
        results = [tensors[name] for name in node.output]
        if not any(tensor.is_sequence or tensor in case.outputs for tensor in results):
            yield replace(case, nodes=[n for n in nodes if n is not node], inputs=case.inputs + results)


def _flags(case):
    """The options that do not have their default."""
    chosen, plain = case.options, Options()
    names = (field.name for field in fields(Options))
    return {name: getattr(chosen, name) for name in names if getattr(chosen, name) != getattr(plain, name)}


def explain(seed, mode=None):
    """The finding for the shrunk case, with its text."""
    case = shrunk(generate(seed, mode))
    finding, (model, _) = judge(case), case.model()
    for tensor in [tensor for tensor in model.graph.initializer if np.prod(tensor.dims) > MAX_PRINTED]:
        model.graph.input.append(case.draft.tensors[tensor.name].info())
        model.graph.initializer.remove(tensor)
    how = f"opset {case.draft.opset} to {case.target}, {case.classes or _flags(case)}"
    notes = {t.name: case.draft.datatypes[t.name] for t in case.tensors() if t.name in case.draft.datatypes}
    lines = [how, onnx.printer.to_text(model.graph), f"datatypes: {notes}" if notes else "", finding.details]
    return replace(finding, details="\n".join(filter(None, lines)))
