"""Rules and passes: how they are declared, and the table of them all.

A rule is a pure function from one node to new values for that node's outputs. It says nothing of forks,
names or deletion. A pass sees the whole graph through the editor, and hands it several replacements at once.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from graphport.graph import Value
from graphport.options import Options

F = TypeVar("F", bound=Callable[..., Any])

#: As a rule's root: every operator.
ANY = "*"


@dataclass(frozen=True)
class Decline:
    """A rule's refusal. Give a reason where the pattern was nearly there, and the report will show it."""

    reason: str = ""


NO_MATCH = Decline()


class Refused(Exception):
    """A `Decline` with a reason, for a rule's helper to raise."""


#: A value for the first output; or one for each, with `None` to leave an output alone; or a refusal.
Outcome: TypeAlias = Value | Sequence[Value | None] | Decline


@dataclass(frozen=True, eq=False)
class Phase:
    """A set of steps that run together.

    The edits of a `priced` phase must lower the price; any other phase brings a falling measure of its own.
    A `required` phase makes the model fit its target, so no flag and no bisection turns it off.
    """

    name: str
    priced: bool = True
    required: bool = False


OPTIMIZE = Phase("optimize")


@dataclass(frozen=True)
class Context:
    """What a rule may know besides its node. A rule that wants it takes it as a second argument."""

    options: Options
    opset: int
    #: How many bytes of constants one priced edit may add.
    edit_bytes: int


@dataclass(frozen=True, eq=False)
class Step:
    """A rule, or a pass if it has no `roots`. The first line of its docstring is its identity."""

    name: str
    identity: str
    function: Callable[..., Any]
    roots: frozenset[str]
    phase: Phase
    exact: bool
    lossy: bool
    priced: bool
    ties: bool
    late: bool
    wants_context: bool

    def is_enabled(self, options: Options) -> bool:
        if self.phase.required:
            return True
        if self.name in options.skip or (options.only and self.name not in options.only):
            return False
        return (self.exact or not options.exact) and (options.allow_lossy_casts or not self.lossy)


STEPS: dict[str, Step] = {}


def rule(
    *roots: str,
    exact: bool,
    phase: Phase = OPTIMIZE,
    ties: bool = False,
    late: bool = False,
    lossy: bool = False,
) -> Callable[[F], F]:
    """Register a rule for nodes of the kinds `roots`.

    exact: the result keeps every bit. Otherwise it reassociates floats, and `--exact` leaves it out.
    ties: take it at an unchanged price too. It must then make progress that no other rule undoes: bring
        a scale nearer to the outputs, read from further upstream, or reach a normal form.
    late: try it after the other rules for the same node.
    lossy: it runs only with `--allow-lossy-casts`.
    """
    return _registrar(
        frozenset(roots), phase, exact=exact, lossy=lossy, priced=phase.priced, ties=ties, late=late
    )


def graph_pass(
    *,
    exact: bool,
    phase: Phase = OPTIMIZE,
    priced: bool | None = None,
    ties: bool = False,
    late: bool = False,
) -> Callable[[F], F]:
    """Register a function of the editor. With `priced=False` it answers for a falling measure of its own."""
    priced = phase.priced if priced is None else priced
    return _registrar(frozenset(), phase, exact=exact, lossy=False, priced=priced, ties=ties, late=late)


def steps_of(*phases: Phase) -> list[Step]:
    """The steps of these phases in the order in which they are tried, whichever module was imported first."""
    chosen = [step for step in STEPS.values() if step.phase in phases]
    return sorted(chosen, key=lambda step: (step.late, phases.index(step.phase), step.function.__module__))


def _registrar(roots: frozenset[str], phase: Phase, **traits: bool) -> Callable[[F], F]:
    def register(function: F) -> F:
        name = function.__name__
        if name in STEPS and STEPS[name].function.__module__ != function.__module__:
            raise ValueError(f"there is a rule called {name!r} already")
        identity = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
        wants_context = function.__code__.co_argcount > 1
        STEPS[name] = Step(name, identity, function, roots, phase, wants_context=wants_context, **traits)
        return function

    return register
