"""The verdict on one case; and for a fault, the rule to blame and the smallest graph."""

from dataclasses import fields, replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import onnx

from graphport import finn
from graphport.api.formats import from_proto
from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.errors import InputError
from graphport.ops.validity import flaw
from graphport.rewrite import Journal
from trust import judging
from trust.graphs.cases import FINN_ARGUMENTS, generate
from trust.graphs.outcomes import Outcome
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
    if finding.status in ("wrong", "invalid"):
        finding.cause = f"{finding.cause} after {_culprit(case)}"
    return finding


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
        shapes = case.batch.shapes(case.tensors()) if case.batch else {}
        source = from_proto(model, replace(case.options, inputs=shapes))
        if not shapes and (false := _false_fact(source, case.draft)):
            return false
        if case.classes:
            result, orders = _after_finn(model, case.classes, journal), {}
        else:
            converted = transform(source, case.options, case.target, journal)
            result, orders = judging.written(converted, case.target), converted.permuted_io
    except InputError as error:
        expected_to_fit = case.target == "onnx" and case.options.opset is None and not case.batch
        return Finding("wrongly refused" if expected_to_fit else "refused", gist(error), str(error))
    except Exception as error:
        return crashed(error)
    fired = frozenset(rewrite.rule for rewrite in journal.rewrites) | set(journal.lowerings)
    finding = Outcome(case, model, feeds, expected, result, orders, fired).finding()
    return replace(finding, covered=fired)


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
    with mock.patch("graphport.targets.qonnx.selections.Journal", lambda: journal):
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
                    or (facts.data is not None and not np.array_equal(facts.data, run, equal_nan=True))
                ):
                    return Finding("false fact", node.op_type, f"{value.name}: {facts}, but {run.shape}")
    return None


def _culprit(case):
    """The first rewrite after which the result is bad, or else the operators of the smallest bad graph."""
    if judge(case, Journal(limit=0)).is_fault:
        return " ".join(sorted({node.op_type for node in shrunk(case).model()[0].graph.node}))
    judge(case, journal := Journal())
    bad = (r for count, r in enumerate(journal.rewrites, 1) if judge(case, Journal(limit=count)).is_fault)
    return next(bad, journal.rewrites[-1]).rule


def shrunk(case):
    """The smallest case found that fails in the same way."""

    def way(candidate):
        finding = judge(candidate)
        return finding.status, finding.cause

    first = way(case)
    while smaller := next((c for c in _smaller(case) if way(c) == first), None):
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
    how = f"opset {case.draft.opset} to {case.target}, {case.classes or case.batch or _flags(case)}"
    notes = {t.name: case.draft.datatypes[t.name] for t in case.tensors() if t.name in case.draft.datatypes}
    lines = [how, onnx.printer.to_text(model.graph), f"datatypes: {notes}" if notes else "", finding.details]
    return replace(finding, details="\n".join(filter(None, lines)))
