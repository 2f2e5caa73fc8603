"""From TFLite to TFLite: the source is edited in place of being built anew, so nothing is lost by oversight.

Each subgraph is divided into operators that stay and parts between them. A part goes through the ordinary
conversion as a model of its own, and its result is put back between the source's own tensors if it is no worse.
"""

import dataclasses
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence

from graphport.errors import InputError
from graphport.readers.faults import abridged
from graphport.readers.interface import DEFAULT_SIGNATURE
from graphport.targets.revising import Job, Revision, Tally
from graphport.targets.tflite.revision import extras
from graphport.targets.tflite.revision.linked import File, Operator, Subgraph, is_custom
from graphport.targets.tflite.revision.measures import how_worse, most_bytes, stored_bytes
from graphport.targets.tflite.revision.parts import Division
from graphport.targets.tflite.revision.preparing import Start, prepared
from graphport.targets.tflite.revision.rewriting import Attempt, Rewriter

#: The options of the operators whose subgraphs are ordinary graphs. Delegates and kernels recognize the others'.
_BODIES = [f"{role}SubgraphIndex" for role in ("then", "else", "cond", "body", "init")]

Steps = dict[Division, list[Attempt | Operator]]


def revise(job: Job) -> Revision | None:
    """Write the result, unless the flags need a graph that is built anew."""
    if (start := prepared(job)) is None:
        return None
    file, limit = start.file, most_bytes(size := start.path.stat().st_size)
    rewriter = Rewriter(job.convert, job.new_folder, may_grow=start.may_grow)
    steps = {} if start.is_final else {division: rewriter.steps(division) for division in _divisions(file)}
    warnings, complaint = list(_left_alone(rewriter.left)), list[str]()
    taken = [step for each in steps.values() for step in each if isinstance(step, Attempt)]
    # Parts that are no worse one by one can be so together, if they shared weights.
    taken.sort(key=lambda attempt: stored_bytes(attempt.operators))
    while taken:
        result, dropped = _assembled(file, steps, taken), list[str]()
        result.metadata = extras.true_metadata(file, result, dropped)
        extras.save_with_packed_files(result, job.source, job.result)
        fault = how_worse(result.operators, file.operators)
        if (written := job.result.stat().st_size) > limit:
            fault = fault or f"{written:,} bytes in place of {size:,}"
        if start.may_grow or fault is None:
            return _revision(start, result, taken, [*warnings, *complaint, *dropped])
        complaint = complaint or [
            f"Some or all of the graph stays as it is: rewritten, it would have {fault}."
        ]
        del taken[len(taken) // 2 :]
    shutil.copyfile(start.path, job.result)
    return _revision(start, file, [], warnings + complaint)


def _divisions(file: File) -> Iterator[Division]:
    entries = {0, *(signature.subgraph for signature in file.signatures)}
    options = [
        operator.table.options for operator in file.operators if operator.kind in ("IF", "WHILE", "CALL_ONCE")
    ]
    bodies = {getattr(each, name) for each in options for name in _BODIES if hasattr(each, name)}
    for number, graph in enumerate(file.subgraphs):
        if number in entries | bodies:
            named = [t for each in file.signatures if each.subgraph == number for _, t in each.outputs]
            yield Division(graph, named, declared=number not in bodies)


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
        read = [*division.outputs, *(tensor for operator in operators for tensor in operator.given)]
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


def _revision(start: Start, result: File, taken: Sequence[Attempt], warnings: list[str]) -> Revision:
    file = start.file
    before, after = (
        Tally(Counter(operator.kind for operator in each.operators), stored_bytes(each.operators))
        for each in (file, result)
    )
    return Revision(
        reference=start.reference,
        unoptimized=start.path,
        signatures=sorted((each.key for each in file.signatures), key=lambda key: key != DEFAULT_SIGNATURE),
        permutations=start.permutations,
        inputs=[tensor.name for tensor in file.subgraphs[0].inputs],
        parts=[attempt.path for attempt in taken],
        before=before,
        after=after,
        customs=sorted({operator.kind for operator in file.operators if is_custom(operator)}),
        warnings=[*start.warnings, *warnings],
    )
