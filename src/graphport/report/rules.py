"""The table of rules, as the command and the docs show it."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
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


def describe(steps: Iterable[Step]) -> list[RuleEntry]:
    def entry(step: Step) -> RuleEntry:
        module = step.function.__module__
        family = module.split(".")[2] if module.startswith("graphport.passes.") else "plugin"
        accuracy = "lossy" if step.lossy else "exact" if step.exact else "rounding"
        return RuleEntry(family, step.name, accuracy, step.phase.required, step.identity)

    return sorted(map(entry, steps))


def rule_lines(entries: Sequence[RuleEntry]) -> Iterator[str]:
    for family, members in itertools.groupby(entries, lambda entry: entry.family):
        rows = [(rule.name, rule.accuracy + ", required" * rule.required, rule.identity) for rule in members]
        yield from section(family, table(rows))
