"""Which write each read of a blob sees, which blobs are outputs, and which layers these need.

A blob is a variable: an in-place layer gives it a new version. Some layers also make their top share
memory with their bottom, so a write to one blob can change what is later read from another. All of this
follows from names and types, so the net can be cut before any layer has to be understood.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphport.errors import InputError, suggest
from graphport.readers.caffe.definition import InputDefinition, LayerDefinition, NetDefinition, about


@dataclass(eq=False, slots=True)
class Version:
    """The contents that one step gives to a blob."""

    name: str
    step: int
    #: The writes in place to this blob and to all that share its memory: one list, which they all hold.
    overwrites: list["Version"] = field(default_factory=list)


class Read(NamedTuple):
    """The shape is that of `version`. The contents differ if a blob that shares its memory was written since."""

    version: Version
    contents: Version


class WiredLayer(NamedTuple):
    """A layer, or an input. An input that is cut into the net without a shape reads the blob it replaces."""

    source: LayerDefinition | InputDefinition
    reads: list[Read]
    writes: list[Version]


class Wiring(NamedTuple):
    steps: list[WiredLayer]  # only those that the outputs need
    inputs: list[Version]  # without those that only tell the shape of a cut
    outputs: list[Read]


def wire(net: NetDefinition, fed: Collection[str], shaped: Collection[str], outputs: Sequence[str]) -> Wiring:
    """`fed` are the blobs that the user sets, `shaped` those of them whose shape is given."""
    blobs = _Blobs()
    last_writers = {top: layer for layer in net.layers for top in layer.tops}
    declared = {given.name for given in net.inputs}
    made = declared | {top for layer in net.layers for top in layer.tops if top not in layer.bottoms}
    named = dict.fromkeys(given.name for given in net.inputs)
    named |= dict.fromkeys(name for layer in net.layers for name in (*layer.bottoms, *layer.tops))
    for name in (*fed, *outputs):
        if name not in named:
            raise InputError(f"the net has no blob {name!r}.{_blob_hint(name, net, list(named))}")

    for given in [*net.inputs, *(InputDefinition(name, None) for name in fed if name not in made)]:
        blobs.declare(given)
    cuts = {name for name in fed if name in made and name not in declared}
    for layer in net.layers:
        with about(layer.label):
            blobs.run(layer)
        for top in layer.tops:
            if top in cuts and last_writers[top] is layer:
                blobs.cut(top, is_shaped=top in shaped)

    results = [blobs.read(name) for name in dict.fromkeys(outputs or blobs.unread)]
    if not results:
        raise InputError("the net has no outputs. Name the blobs that you want with --output.")
    kept = [step for step in blobs.steps if _stays(step.source, fed, is_whole=not cuts and not outputs)]
    running = _needed(blobs.steps, results, kept, through_cuts=False)
    inputs = [step.writes[0] for step in running if isinstance(step.source, InputDefinition)]
    return Wiring(_needed(blobs.steps, results, kept, through_cuts=True), inputs, results)


def _blob_hint(name: str, net: NetDefinition, blobs: list[str]) -> str:
    for layer in net.layers:
        if layer.name == name and layer.tops:
            return f" That is the name of a layer, whose top is {layer.tops[0]!r}."
    return suggest(name, blobs)


def _stays(source: LayerDefinition | InputDefinition, fed: Collection[str], is_whole: bool) -> bool:
    """Whether this is an input that belongs to the model even if no output depends on it."""
    if not isinstance(source, InputDefinition):
        return False
    return source.name in fed or (is_whole and not source.only_if_needed)


def _needed(
    steps: list[WiredLayer], outputs: list[Read], kept: list[WiredLayer], through_cuts: bool
) -> list[WiredLayer]:
    needed = {version.step for read in outputs for version in read} | {step.writes[0].step for step in kept}
    for index in reversed(range(len(steps))):
        if index in needed and (through_cuts or isinstance(steps[index].source, LayerDefinition)):
            needed.update(version.step for read in steps[index].reads for version in read)
    return [steps[index] for index in sorted(needed)]


def _shares_memory(layer: LayerDefinition) -> bool:
    is_view = layer.type in ("Split", "Flatten", "Reshape", "Concat")
    return len(layer.bottoms) == 1 and (is_view or (layer.type == "Slice" and len(layer.tops) == 1))


class _Blobs:
    """The state of all blobs while the layers run in order."""

    def __init__(self) -> None:
        self.steps: list[WiredLayer] = []
        self.unread: dict[str, None] = {}
        self._current: dict[str, Version] = {}

    def read(self, name: str) -> Read:
        if name not in self._current:
            raise InputError(f"no earlier layer makes its bottom {name!r}.{suggest(name, self._current)}")
        version = self._current[name]
        is_stale = version.overwrites and version.overwrites[-1].step > version.step
        return Read(version, version.overwrites[-1] if is_stale else version)

    def declare(self, given: InputDefinition) -> None:
        if given.name in self._current:
            raise InputError(f"the input {given.name!r} is declared twice.")
        self.steps.append(WiredLayer(given, [], [self._write(given.name, [])]))
        if given.only_if_needed:
            del self.unread[given.name]

    def cut(self, name: str, is_shaped: bool) -> None:
        reads = [] if is_shaped else [self.read(name)]
        self.steps.append(WiredLayer(InputDefinition(name, None), reads, [self._write(name, [])]))

    def run(self, layer: LayerDefinition) -> None:
        reads = [self.read(name) for name in layer.bottoms]
        bottoms = {read.version.name: read.version for read in reads}
        for name in bottoms:
            self.unread.pop(name, None)
        writes = []
        for top in layer.tops:
            if top in bottoms:
                writes.append(self._write(top, bottoms.pop(top).overwrites))
                writes[-1].overwrites.append(writes[-1])
            elif top in self._current:
                raise InputError(
                    f"its top {top!r} exists already, and only a layer that reads a blob may rewrite it."
                )
            else:
                writes.append(self._write(top, reads[0].version.overwrites if _shares_memory(layer) else []))
        self.steps.append(WiredLayer(layer, reads, writes))

    def _write(self, name: str, overwrites: list[Version]) -> Version:
        self._current[name] = Version(name, len(self.steps), overwrites)
        self.unread[name] = None
        return self._current[name]
