"""The source with the changes that the flags ask of its interface, before anything is rewritten."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path

from graphport.graph import Permutation
from graphport.options import ReadOptions, ReportOptions, VerifyOptions
from graphport.readers.tflite.file import unpack
from graphport.targets.revising import Job
from graphport.targets.tflite.devices.cpu import CPU
from graphport.targets.tflite.revision import ends, extras
from graphport.targets.tflite.revision.carrying import misfits
from graphport.targets.tflite.revision.cutting import cut, rename
from graphport.targets.tflite.revision.linked import File, link
from graphport.targets.tflite.revision.measures import is_sparse
from graphport.targets.tflite.revision.novelties import unknown_table
from graphport.targets.tflite.revision.parts import always_stays
from graphport.targets.tflite.settings import LiteSettings

#: The flags that ask for no change. Any flag that is not listed here or below has the graph built anew.
_NEUTRAL = {
    *("from_format", "freeze_initializers", "exact", "skip", "only", "allow_lossy_casts", "allow_narrowing"),
    *(each.name for group in (VerifyOptions, ReportOptions) for each in fields(group)),
}
_IN_PARTS = {"float16_weights", "split_transposes"}
_CUTS = {"inputs", "consts", "outputs"}
_ENDS = {"io_layout", "io_type"}


@dataclass
class Start:
    file: File
    #: Where `file` is stored, and the same before its ends got other layouts or types.
    path: Path
    reference: Path
    may_grow: bool
    #: Whether its graph must not be touched.
    is_final: bool = False
    permutations: Mapping[str | None, Mapping[str, Permutation]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def prepared(job: Job) -> Start | None:
    """`None` if the flags need a graph that is built anew."""
    options = job.options
    assert isinstance(options, LiteSettings)
    asked = _asked(options) - _NEUTRAL - ({"device"} if options.device == CPU.name else set())
    if asked - _IN_PARTS - _CUTS - _ENDS - {"signature", "rename"}:
        return None
    source = link(unpack(job.source))
    start = Start(source, job.source, job.source, may_grow=bool(asked & _IN_PARTS))
    if obstacle := _why_untouchable(job.source, source):
        start.is_final, start.warnings = True, [f"The file is copied as it is, since {obstacle}."]
        return None if asked else start
    if asked <= _IN_PARTS:
        return start
    would_lose = len(source.signatures) > 1 or any(always_stays(o) or is_sparse(o) for o in source.operators)
    if asked & (_CUTS | _ENDS) and not would_lose:
        return None  # the pipeline does these best when it sees the whole graph
    model = unpack(job.source)
    if asked & {*_CUTS, "signature"} and not cut(model, options):
        return None
    start.file = file = link(model)
    if not rename(file, options.rename):
        return None
    if len(source.signatures) > len(file.signatures) and options.signature is None:
        start.warnings.append(
            f"Only the signature {file.signatures[0].key!r} is kept. --signature picks another."
        )
    file.metadata = extras.true_metadata(source, file, start.warnings)
    start.path = start.reference = job.new_folder() / "chosen.tflite"
    extras.save_with_packed_files(file, job.source, start.path)
    if asked & _ENDS:
        _change_ends(start, options, job)
    start.warnings += misfits(source, file.subgraphs[0])
    return start


def _change_ends(start: Start, options: LiteSettings, job: Job) -> None:
    if options.io_type != "keep":
        ends.change_types(start.file, options.io_type, start.warnings)
    if options.io_layout != "keep":
        start.permutations = ends.change_layout(
            start.file, start.reference, options.io_layout, start.warnings
        )
    start.file.metadata = extras.true_metadata(link(unpack(start.reference)), start.file, start.warnings)
    start.path = job.new_folder() / "changed.tflite"
    extras.save_with_packed_files(start.file, job.source, start.path)


def _asked(options: ReadOptions) -> set[str]:
    plain = type(options)()
    return {each.name for each in fields(options) if getattr(options, each.name) != getattr(plain, each.name)}


def _why_untouchable(path: Path, file: File) -> str | None:
    if table := unknown_table(path):
        return f"its table {table} is newer than the installed LiteRT. Upgrade ai-edge-litert"
    if bound := [name.decode() for name, _ in file.metadata if name in extras.BINDING]:
        return f"its metadata {bound[0]} holds only for this very graph"
    return None
