"""From TFLite to TFLite: the source is edited in place of being built anew, so nothing is lost by oversight.

Each subgraph is divided into operators that stay and parts between them. A part goes through the ordinary
conversion as a model of its own, and its result is put back between the source's own tensors if it is no worse.
"""

import dataclasses
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from graphport.errors import InputError
from graphport.options import ReadOptions, ReportOptions, VerifyOptions
from graphport.readers.faults import abridged
from graphport.readers.interface import DEFAULT_SIGNATURE
from graphport.readers.tflite.file import unpack
from graphport.targets.revising import Job, Revision, Tally
from graphport.targets.tflite.devices.cpu import CPU
from graphport.targets.tflite.revision import extras
from graphport.targets.tflite.revision.carrying import misfits
from graphport.targets.tflite.revision.cutting import cut, rename
from graphport.targets.tflite.revision.linked import File, Operator, Subgraph, is_custom, link, save
from graphport.targets.tflite.revision.measures import how_worse, most_bytes, stored_bytes
from graphport.targets.tflite.revision.novelties import unknown_table
from graphport.targets.tflite.revision.parts import Division, always_stays
from graphport.targets.tflite.revision.rewriting import Attempt, Rewriter

#: The flags that ask for no change, those that ask for one in each part, and those that choose a piece of the file.
_NEUTRAL = {
    *("from_format", "freeze_initializers", "exact", "skip", "only", "allow_lossy_casts", "allow_narrowing"),
    *(field.name for group in (VerifyOptions, ReportOptions) for field in dataclasses.fields(group)),
}
_IN_PARTS = {"float16_weights", "split_transposes"}
_CUTS = {"inputs", "consts", "outputs"}
#: The options of the operators whose subgraphs are ordinary graphs. Delegates and kernels recognize the others'.
_BODIES = [f"{role}SubgraphIndex" for role in ("then", "else", "cond", "body", "init")]

Steps = dict[Division, list[Attempt | Operator]]


def revise(job: Job) -> Revision | None:
    """Write the result, unless the flags need a graph that is built anew."""
    asked = _asked(job.options) - _NEUTRAL
    asked -= {"device"} if getattr(job.options, "device", None) == CPU.name else set()
    if asked - _IN_PARTS - _CUTS - {"signature", "rename"}:
        return None
    source = link(unpack(job.source))
    reference, file, warnings = job.source, source, list[str]()
    if obstacle := _why_untouchable(job.source, source):
        if asked:
            return None
        return _unchanged(job, reference, file, [f"The file is copied as it is, since {obstacle}."])
    if asked - _IN_PARTS:
        if asked & _CUTS and not any(map(always_stays, source.operators)):
            return None
        model = unpack(job.source)
        if asked & {*_CUTS, "signature"} and not cut(model, job.options):
            return None
        file, reference = link(model), job.new_folder() / "chosen.tflite"
        if not rename(file, getattr(job.options, "rename", {})):
            return None
        file.metadata = extras.true_metadata(source, file, warnings)
        warnings += misfits(source, file.subgraphs[0])
        if len(source.signatures) > len(file.signatures) and job.options.signature is None:
            warnings.append(
                f"Only the signature {file.signatures[0].key!r} is kept. --signature picks another."
            )
        _write(file, job.source, reference)
    return _rewritten(job, reference, file, warnings, may_grow=bool(asked & _IN_PARTS))


def _asked(options: ReadOptions) -> set[str]:
    plain = type(options)()
    return {f.name for f in dataclasses.fields(options) if getattr(options, f.name) != getattr(plain, f.name)}


def _why_untouchable(path: Path, file: File) -> str | None:
    if table := unknown_table(path):
        return f"its table {table} is newer than the installed LiteRT. Upgrade ai-edge-litert"
    if bound := [name.decode() for name, _ in file.metadata if name in extras.BINDING]:
        return f"its metadata {bound[0]} holds only for this very graph"
    return None


def _rewritten(job: Job, reference: Path, file: File, warnings: list[str], *, may_grow: bool) -> Revision:
    rewriter = Rewriter(job.convert, job.new_folder, may_grow=may_grow)
    steps = {division: rewriter.steps(division) for division in _divisions(file)}
    warnings += _left_alone(rewriter.left)
    taken = [step for each in steps.values() for step in each if isinstance(step, Attempt)]
    # Parts that are no worse one by one can be so together, if they shared weights.
    taken.sort(key=lambda attempt: stored_bytes(attempt.operators))
    limit, complaint = most_bytes(reference.stat().st_size), list[str]()
    while taken:
        result, dropped = _assembled(file, steps, taken), list[str]()
        result.metadata = extras.true_metadata(file, result, dropped)
        _write(result, job.source, job.result)
        fault = how_worse(result.operators, file.operators)
        if (size := job.result.stat().st_size) > limit:
            fault = fault or f"{size:,} bytes in place of {reference.stat().st_size:,}"
        if may_grow or fault is None:
            parts = [attempt.path for attempt in taken]
            return _revision(reference, file, result, parts, [*warnings, *complaint, *dropped])
        complaint = complaint or [
            f"Some or all of the graph stays as it is: rewritten, it would have {fault}."
        ]
        del taken[len(taken) // 2 :]
    return _unchanged(job, reference, file, warnings + complaint)


def _divisions(file: File) -> Iterator[Division]:
    entries = {0, *(signature.subgraph for signature in file.signatures)}
    options = [
        operator.table.options for operator in file.operators if operator.kind in ("IF", "WHILE", "CALL_ONCE")
    ]
    bodies = {getattr(each, name) for each in options for name in _BODIES if hasattr(each, name)}
    for number, graph in enumerate(file.subgraphs):
        if number in entries | bodies:
            yield Division(graph, declared=number not in bodies)


def _assembled(file: File, steps: Steps, taken: Sequence[Attempt]) -> File:
    """The file with these attempts in the place of their parts."""
    graphs: dict[Subgraph, Subgraph] = {}
    for division, own in steps.items():
        operators: list[Operator] = []
        for step in own:
            operators += (
                [step]
                if isinstance(step, Operator)
                else step.operators
                if step in taken
                else step.part.operators
            )
        read = [*division.graph.outputs, *(tensor for operator in operators for tensor in operator.given)]
        ordered = list(dict.fromkeys([*division.preparing(read), *operators]))
        graphs[division.graph] = dataclasses.replace(division.graph, operators=ordered)
    return dataclasses.replace(file, subgraphs=[graphs.get(graph, graph) for graph in file.subgraphs])


def _left_alone(left: dict[Operator, Attempt]) -> Iterator[str]:
    kinds: dict[str, Counter[str]] = {}
    for operator, attempt in left.items():
        if attempt.refusal and "damaged" in str(attempt.refusal):
            raise InputError(str(attempt.refusal)) from attempt.refusal
        why = " ".join(str(attempt.refusal or f"A rewrite would have {attempt.fault}.").split())
        kinds.setdefault(why, Counter())[operator.kind] += 1
    for why, counts in kinds.items():
        yield f"Kept as in the source: {abridged([f'{n} {kind}' for kind, n in counts.most_common()])}. {why}"


def _write(file: File, source: Path, path: Path) -> None:
    save(file, path)
    extras.copy_packed_files(source, path)


def _unchanged(job: Job, reference: Path, file: File, warnings: list[str]) -> Revision:
    shutil.copyfile(reference, job.result)
    return _revision(reference, file, file, [], warnings)


def _revision(
    reference: Path, source: File, result: File, parts: list[Path], warnings: list[str]
) -> Revision:
    before, after = (
        Tally(Counter(each.kind for each in file.operators), stored_bytes(file.operators))
        for file in (source, result)
    )
    customs = sorted({operator.kind for operator in source.operators if is_custom(operator)})
    keys = sorted((each.key for each in source.signatures), key=lambda key: key != DEFAULT_SIGNATURE)
    inputs = [tensor.name for tensor in source.subgraphs[0].inputs]
    return Revision(reference, keys, inputs, parts, before, after, customs, warnings)
