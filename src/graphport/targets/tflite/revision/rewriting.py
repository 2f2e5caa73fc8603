"""Rewrite the parts of a subgraph, and take only the results that are no worse.

Where a part comes out worse, each kind of operator in it is tried alone. Those that grow then stay as they are,
and what lies between them is rewritten again.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path

from graphport.errors import InputError
from graphport.readers.tflite.file import unpack
from graphport.readers.tflite.tensors import numbers
from graphport.targets.tflite.revision.linked import Operator, link, save
from graphport.targets.tflite.revision.measures import how_worse, is_sparse, most_bytes, stored_bytes
from graphport.targets.tflite.revision.parts import Division, Part
from graphport.targets.tflite.revision.splicing import spliced


@dataclass(eq=False)
class Attempt:
    part: Part
    #: The part as a model of its own.
    path: Path
    operators: list[Operator]
    #: Why these cannot be taken. It completes "the result would have".
    fault: str | None
    #: What the conversion said, if it refused the part.
    refusal: InputError | None = None


class Rewriter:
    def __init__(
        self, convert: Callable[[Path, Path], None], new_folder: Callable[[], Path], *, may_grow: bool
    ) -> None:
        self._convert, self._new_folder, self._may_grow = convert, new_folder, may_grow
        self._attempts: dict[tuple[Operator, ...], Attempt] = {}
        self._alone: dict[Hashable, Attempt] = {}
        #: The operators that could have been rewritten, and the attempt that spoke against it.
        self.left: dict[Operator, Attempt] = {}

    def steps(self, division: Division) -> list[Attempt | Operator]:
        """The whole subgraph, but for the operators that prepare constants. No attempt has a fault."""
        first, left = self._faultless(division), dict(self.left)
        for attempt in (step for step in first if isinstance(step, Attempt) and not self._may_grow):
            if _kinds(attempt.operators) - _kinds(attempt.part.operators):  # savings may hide some growth
                self.left |= self._growing(_own(attempt, division), division)
        if len(self.left) > len(left) and _count(second := self._faultless(division)) < _count(first):
            return second
        self.left = left
        return first

    def _faultless(self, division: Division) -> list[Attempt | Operator]:
        while True:
            steps = [self._attempt(s) if isinstance(s, Part) else s for s in division.steps(self.left)]
            failed = [step for step in steps if isinstance(step, Attempt) and step.fault]
            if not failed:
                return steps
            for attempt in failed:
                self.left |= self._to_blame(attempt, division)

    def _to_blame(self, attempt: Attempt, division: Division) -> dict[Operator, Attempt]:
        own = _own(attempt, division)
        if len(own) > 1 and (growing := dict(self._growing(own, division))):
            return growing
        sparse = [each for each in own if any(map(is_sparse, division.preparing(each.given)))]
        return dict.fromkeys(sparse or own, attempt)

    def _growing(self, operators: list[Operator], division: Division) -> Iterator[tuple[Operator, Attempt]]:
        for operator in filter(division.can_stand_alone, operators):
            if (form := _form(operator, division)) not in self._alone:
                if not (part := division.part([operator])).outputs:
                    continue
                self._alone[form] = self._attempt(part)
            if self._alone[form].fault:
                yield operator, self._alone[form]

    def _attempt(self, part: Part) -> Attempt:
        if (key := tuple(part.operators)) not in self._attempts:
            self._attempts[key] = self._converted(part)
        return self._attempts[key]

    def _converted(self, part: Part) -> Attempt:
        folder = self._new_folder()
        path, result = folder / "part.tflite", folder / "result.tflite"
        save(part.as_file(), path)
        try:
            self._convert(path, result)
        except InputError as error:
            return Attempt(part, path, [], "no form", error)
        if (operators := spliced(part, link(unpack(result)).subgraphs[0])) is None:
            return Attempt(part, path, [], "other types or scales")
        if self._may_grow:
            return Attempt(part, path, operators, None)
        fault = how_worse(operators, part.operators)
        if (after := stored_bytes(operators)) > most_bytes(before := stored_bytes(part.operators)):
            fault = fault or f"{after:,} bytes of constants in place of {before:,}"
        return Attempt(part, path, operators, fault)


def _own(attempt: Attempt, division: Division) -> list[Operator]:
    return [operator for operator in attempt.part.operators if operator.outputs[0] not in division.constants]


def _kinds(operators: list[Operator]) -> Counter[str]:
    return Counter(operator.kind for operator in operators)


def _count(steps: list[Attempt | Operator]) -> int:
    return sum(len(step.operators) if isinstance(step, Attempt) else 1 for step in steps)


def _form(operator: Operator, division: Division) -> Hashable:
    """Operators of one form are taken to fare alike. If they do not, their part fails again."""
    tensors = tuple(
        (t.type, len(numbers(t.shape)), t.data is not None or t in division.constants)
        for t in operator.tensors
    )
    return operator.kind, repr(operator.table.options and vars(operator.table.options)), tensors
