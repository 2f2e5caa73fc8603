"""One seed, one graph, one way to convert it; and for a fault, the rule to blame and the smallest graph."""

from dataclasses import dataclass, replace

import numpy as np
import onnx

from graphport.errors import InputError
from graphport.ops.validity import flaw
from graphport.options import Options
from graphport.passes.pipeline import transform
from graphport.readers.onnx import from_proto
from graphport.rewrite import Journal
from trust import judging
from trust.graphs import arithmetic, control, layers, movement, rare  # noqa: F401
from trust.graphs.draft import Draft, needed, reads
from trust.graphs.moves import FAMILIES, SYMBOLIC_SIZES, attempt
from trust.graphs.splicing import splice, standard_examples
from trust.trials import Finding, crashed, gist, if_killed

OPSETS = (9, 10, 11, 12, 13, 13, 14, 15, 17, 17, 17, 17, 18, 19, 20, 21, 23, 24)
#: Drawn in turn, unless one is asked for.
MODES = ("default", "exact", "default", "tflite", "opset", "default", "tflite")


@dataclass
class Case:
    draft: Draft
    nodes: list
    inputs: list
    outputs: list
    target: str
    options: Options

    def model(self):
        return self.draft.finished(self.nodes, self.outputs, self.inputs)


def generate(seed, mode=None):
    g = Draft(seed)
    g.opset, to_opset, x = g.choice(OPSETS), g.choice(OPSETS), None
    if g.chance(0.35):
        example = g.choice(standard_examples())
        if g.chance(0.7):
            g.opset, to_opset = (
                example.model.opset_import[0].version,
                example.options.get("to_opset", to_opset),
            )
        x = attempt(g, splice, example.model)
    families = g.sample(sorted(FAMILIES), g.one_of(1, 2, 2, 3))
    moves = g.randint(0, 3) if x else g.randint(2, 7)
    x = x or _first_input(g)
    for _ in range(3 * moves):
        family = g.choice(families if g.chance(0.85) else sorted(FAMILIES))
        source = g.choice(g.pool) if g.pool and g.chance(0.15) else x
        if moves and (result := attempt(g, g.choice(FAMILIES[family]), source)):
            x, moves = result, moves - 1
    read = {name for node in g.nodes for name in reads(node)}
    extra = g.one_of(0, 0, 0.15)
    outputs = [t for t in dict.fromkeys([*g.pool, x]) if t is x or g.chance(extra if t.name in read else 0.6)]
    mode = mode or MODES[seed % len(MODES)]
    options = Options(exact=mode == "exact", opset=to_opset if mode == "opset" else None)
    return Case(g, g.nodes, g.inputs, outputs, "tflite" if mode == "tflite" else "onnx", options)


def _first_input(g):
    symbolic, square = g.one_of(0, 0, 0.2, 0.5), g.one_of(0, 0, 2, 3)
    sizes = [
        g.choice(SYMBOLIC_SIZES) if g.chance(symbolic) else square or g.one_of(1, 1, 2, 2, 3, 4, 4, 5, 6)
        for _ in range(g.one_of(1, 2, 2, 3, 3, 4, 4, 4, 4, 5))
    ]
    sizes = [
        (n[0], n[1] + 1) if isinstance(n, tuple) and n in sizes[:at] else n for at, n in enumerate(sizes)
    ]
    dtype = "float32" if g.chance(0.85) else g.one_of("float64", "float16", "int64", "int32", "uint8", "bool")
    g.pool.append(g.input(sizes, dtype))
    return g.pool[-1]


def trial(seed, mode=None):
    if_killed("no reference", "the runtime died on the source")
    case = generate(seed, mode)
    finding = judge(case)
    if finding.status in ("wrong", "invalid"):
        finding.cause = f"{finding.cause} after {_culprit(case)}"
    return finding


def judge(case, limit=None):
    model, feeds = case.model()
    if_killed("no reference", "the runtime died on the source")
    try:
        onnx.checker.check_model(model, full_check=True)
        expected = judging.run_onnx(model, feeds)
    except Exception as error:  # the runtime's errors share no narrower base class
        return Finding("no reference", "the whole is invalid", str(error))
    if_killed("killed")
    journal = Journal(limit=limit)
    try:
        source = from_proto(model, case.options)
        if false := _false_fact(source, case.draft):
            return false
        result = judging.written(transform(source, case.options, case.target, journal), case.target)
    except InputError as error:
        expected_to_fit = case.target == "onnx" and case.options.opset is None
        return Finding("wrongly refused" if expected_to_fit else "refused", gist(error), str(error))
    except Exception as error:
        return crashed(error)
    finding = _compare(case, model, feeds, expected, result)
    finding.covered = frozenset(rewrite.rule for rewrite in journal.rewrites) | set(journal.lowerings)
    return finding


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


def _compare(case, model, feeds, expected, result):
    names = [info.name for info in model.graph.output]
    try:
        if case.target == "onnx":
            onnx.checker.check_model(result, full_check=True)
            assert [info.name for info in result.graph.output] == names, "the outputs were renamed"
            got = judging.run_onnx(result, feeds)
        else:
            made = (case.draft.tensors[name] for node in model.graph.node for name in node.output)
            if any(0 in np.shape(run) for tensor in made if not tensor.is_sequence for run in tensor.runs):
                if_killed("no reference", "LiteRT died on an empty tensor")
            got = judging.run_tflite(result, feeds, names)
    except Exception as error:
        if case.options.opset and "NOT_IMPLEMENTED" in str(error):
            return Finding("no reference", "the runtime has no kernel for that type at that opset")
        return Finding("invalid", case.target, str(error)[:400])
    pairs = [list(zip(*run, strict=True)) for run in zip(expected, got, strict=True)]
    if case.target == "onnx" and any(a.dtype != b.dtype for run in pairs for a, b in run):
        return Finding("wrong", "type")
    errors = np.array([[judging.error_of(a, b) for a, b in run] for run in pairs])
    allowed = np.array([[judging.allowance(a) for a, _ in run] for run in pairs])
    if (errors <= (0 if case.options.exact else allowed)).all():
        return Finding("right")
    run, at = np.unravel_index(np.argmax(errors - allowed), errors.shape)
    details = f"{names[at]} of run {run} is off by {errors[run, at]:.3g}: " + " against ".join(
        f"{array.shape} {array.ravel()[:6]}" for array in reversed(pairs[run][at])
    )
    if (errors <= allowed + judging.sensitivity(model, feeds, expected, steps=case.target == "tflite")).all():
        # ONNX Runtime computes float16 in float32, and which roundings it leaves out depends on the graph.
        is_exact = case.options.exact and not any(
            not tensor.is_sequence and tensor.dtype == np.float16 for tensor in case.draft.tensors.values()
        )
        return Finding("wrong", "last bits", details) if is_exact else Finding("within rounding")
    return Finding("wrong", case.target, details)


def _culprit(case):
    """The first rewrite after which the result is bad, or else the operators of the smallest bad graph."""
    journal = Journal()
    transform(from_proto(case.model()[0], case.options), case.options, case.target, journal)
    if judge(case, 0).is_fault:
        return " ".join(sorted({node.op_type for node in shrunk(case).model()[0].graph.node}))
    counts = range(1, len(journal.rewrites) + 1)
    return journal.rewrites[next((count for count in counts if judge(case, count).is_fault), 0) - 1].rule


def shrunk(case):
    """The smallest case found that fails in the same way."""
    status = judge(case).status
    while smaller := next((c for c in _smaller(case) if judge(c).status == status), None):
        case = smaller
    return case


def _smaller(case):
    tensors = case.draft.tensors
    nodes, wanted = needed(case.nodes, (tensor.name for tensor in case.outputs))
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


def explain(seed, mode=None):
    """The finding for the shrunk case, with its text."""
    case = shrunk(generate(seed, mode))
    finding, (model, _) = judge(case), case.model()
    for tensor in [tensor for tensor in model.graph.initializer if np.prod(tensor.dims) > 12]:
        model.graph.input.append(case.draft.tensors[tensor.name].info())
        model.graph.initializer.remove(tensor)
    flags = f"to {case.target}" + " --exact" * case.options.exact
    flags += f" --opset {case.options.opset}" if case.options.opset else ""
    text = onnx.printer.to_text(model.graph)
    return replace(finding, details=f"opset {case.draft.opset} {flags}\n{text}\n{finding.details}")
