"""The table of rules, as the command and the docs show it."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from graphport.report.text import section, table
from graphport.rewrite import Step


class RuleEntry(NamedTuple):
    family: str
    name: str
    #: `exact`, `rounding` or `lossy`.
    accuracy: str
    #: Whether the target needs it, so that no flag turns it off.
    required: bool
    identity: str


def describe(families: Mapping[str, Iterable[Step]]) -> list[RuleEntry]:
    def entry(family: str, step: Step) -> RuleEntry:
        accuracy = "lossy" if step.lossy else "exact" if step.exact else "rounding"
        return RuleEntry(family, step.name, accuracy, step.required, step.identity)

    return sorted(entry(family, step) for family, steps in families.items() for step in steps)


def rule_lines(entries: Sequence[RuleEntry]) -> Iterator[str]:
    for family, members in itertools.groupby(entries, lambda entry: entry.family):
        rows = [(rule.name, rule.accuracy + ", required" * rule.required, rule.identity) for rule in members]
        yield from section(family, table(rows))
