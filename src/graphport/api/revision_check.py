"""Verifying a file that was edited: every signature against the source's, and then state over several calls.

Where the runtime cannot run the whole, or finds it wrong, each rewritten part is verified by itself.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from graphport import graph, targets
from graphport.api import formats, pipeline
from graphport.api.checking import Check
from graphport.api.options import Options
from graphport.api.parts import Converted
from graphport.api.subjects import Scratch
from graphport.errors import InputError
from graphport.rewrite import Journal
from graphport.targets.revising import Revision
from graphport.verify import Subject, Verification, Verifier, sequences
from graphport.verify.subject import Tensors, Unverifiable


@dataclass
class RevisionCheck:
    revision: Revision
    parts: Sequence[Converted]
    result: Path
    #: The flags of the parts' conversions.
    options: Options
    scratch: Scratch
    #: For `--data`: the result's names, by others that it may use.
    data_names: dict[str, str]

    def judge(self) -> Verification:
        """A mismatch has no culprit if no part is wrong by itself."""
        whole = self._whole()
        if whole.status == "verified" or whole.culprit:
            return whole
        own = [self._part(part) for part in self.parts]
        if wrong := next((each for each in own if each.status == "mismatch"), None):
            return wrong
        if whole.status == "mismatch":
            return whole
        reason = whole.reason
        if lacking := [name for name in self.revision.customs if name in reason]:
            reason = f"LiteRT cannot run the custom operator {lacking[0]}, which stays as it is"
        if own:
            passed = sum(each.status == "verified" for each in own)
            reason += f". Of {len(own)} rewritten part(s), {passed} verified alone"
        return replace(whole, reason=reason)

    def _whole(self) -> Verification:
        keys: Sequence[str | None] = self.revision.signatures or [None]
        feeds: dict[str | None, list[Tensors]] = {}
        found: dict[str | None, Verification] = {}
        for key in keys:
            found[key], feeds[key] = self._signature(key, self.options.data if key == keys[0] else None)
            if found[key].status == "mismatch":
                return _of(key, found[key], keys)
        notes = [f"all {len(keys)} signatures were run"] * (len(keys) > 1)
        if sequences.keeps_state(self.revision.reference):
            blank = replace(found[keys[0]], errors=())
            try:
                reference, lossy = self.revision.unoptimized, self.options.lossy
                if difference := sequences.first_difference(reference, self.result, feeds, lossy=lossy):
                    return replace(blank, status="mismatch", reason=difference)
            except Unverifiable as error:
                return (
                    blank
                    if blank.status == "unverified"
                    else replace(blank, status="unverified", reason=str(error))
                )
            notes.append(f"state was carried over {sequences.ROUNDS * len(keys)} calls")
            # One that only runs after another has set the state was checked just now.
            in_turn = replace(
                blank, status="verified", reason="", runs=sequences.ROUNDS, notes=(), reader_checked=True
            )
            found = {key: each if feeds[key] else in_turn for key, each in found.items()}
        for key, each in found.items():
            if each.status != "verified":
                return _of(key, each, keys)
        every = list(found.values())
        return replace(
            every[0],
            runs=sum(each.runs for each in every),
            dropped=sum(each.dropped for each in every),
            errors=tuple(error for each in every for error in each.errors),
            notes=tuple(dict.fromkeys([*(note for each in every for note in each.notes), *notes])),
        )

    def _signature(self, key: str | None, data: Path | None) -> tuple[Verification, list[Tensors]]:
        options, runtime = self.options, targets.for_path(self.result).runtime
        twin = functools.cache(lambda: self._twin(key))
        source = Subject(self.revision.reference, runtime, "the source in LiteRT", key, twin)
        halved = options.float16_weights and not replace(options, float16_weights=False).lossy
        result = Subject(self.result, runtime, "the result", key, half_weights=halved)
        if self.revision.unoptimized != self.revision.reference:
            result = replace(result, retyped=True, permutations=self.revision.permutations.get(key, {}))
        with Verifier(replace(source, overridable=(), data_names=self.data_names), data=data) as verifier:
            return verifier.judge(result, lossy=options.lossy), verifier.ordinary_feeds()

    def _twin(self, key: str | None) -> Path | None:
        """The source as ONNX tells which inputs suit it."""
        try:
            reviser = targets.for_path(self.result).reviser
            reading = replace(self.options, signature=key, from_format=reviser.reader if reviser else None)
            model = formats.read(self.revision.reference, reading)
            return None if model.state else self.scratch.imported(model, "the source").path
        except InputError:
            return None

    def _part(self, part: Converted) -> Verification:
        source, options, target = (
            part.source._core,
            replace(self.options, data=None),
            targets.name_for(part.path),
        )

        def redo(count: int) -> graph.Model:
            return pipeline.transform(source, options, target, Journal(limit=count))

        with Check(source, part.source._origin, options, self.scratch.new_folder(), target) as check:
            return check.judge(part.result, part.path, part.journal, redo)


def _of(key: str | None, outcome: Verification, keys: Sequence[str | None]) -> Verification:
    return (
        replace(outcome, reason=f"for the signature {key!r}, {outcome.reason}") if len(keys) > 1 else outcome
    )
