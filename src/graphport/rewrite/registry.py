"""Rules and passes: how they are declared, and the table of them all.

A rule is a pure function from one node to new values for that node's outputs. It says nothing of forks,
names or deletion. A pass sees the whole graph through the editor, and hands it several replacements at once.
Neither says when it runs: a `Stage` does.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from graphport.graph import Node, Value
from graphport.ops.device import Device
from graphport.ops.versions import obstacle
from graphport.options import RewriteOptions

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


@dataclass(frozen=True)
class Context:
    """What a rule may know besides its node. A rule that wants it takes it as a second argument."""

    options: RewriteOptions
    device: Device
    opset: int
    #: How many bytes of constants one cost-checked edit may add.
    edit_bytes: int

    def refuses(self, node: Node) -> str | None:
        """Why the result cannot hold a node: its opset lacks it, or its device does not run it."""
        return obstacle(node, self.opset) or self.device.objection(node)


@dataclass(frozen=True, eq=False)
class Step:
    """A rule, or a pass if it has no `roots`. The first line of its docstring is its identity."""

    name: str
    identity: str
    function: Callable[..., Any]
    roots: frozenset[str]
    wants_context: bool
    exact: bool
    checks_cost: bool
    required: bool
    ties: bool
    tuning: bool
    lossy: bool = False

    def is_enabled(self, options: RewriteOptions, device: Device) -> bool:
        if self.tuning and self.name not in device.tuning:
            return False
        if self.required:
            return True
        if self.name in options.skip or (options.only and self.name not in options.only):
            return False
        return (self.exact or not options.exact) and (options.allow_lossy_casts or not self.lossy)


STEPS: dict[str, Step] = {}
#: The names of the rules that users have added, in the order in which they did.
PLUGINS: dict[str, None] = {}


def rule(
    *roots: str,
    exact: bool,
    checks_cost: bool = True,
    required: bool = False,
    ties: bool = False,
    tuning: bool = False,
    lossy: bool = False,
) -> Callable[[F], F]:
    """Register a rule for nodes of the kinds `roots`.

    exact: the result keeps every bit. Otherwise it regroups floats, and `--exact` leaves it out.
    checks_cost: each edit must lower the cost. Otherwise the rules of its stage must guarantee that it terminates.
    required: the target needs it, so its cost is not checked, and no flag and no bisection turns it off.
    ties: take it at an unchanged cost too. It must then make progress that no other rule undoes: bring
        a scale nearer to the outputs, read from further upstream, or reach a normal form.
    tuning: it runs only for a device that names it.
    lossy: it runs only with `--allow-lossy-casts`.
    """
    traits = {"exact": exact, "required": required, "ties": ties, "tuning": tuning, "lossy": lossy}

    def register(function: F) -> F:
        name = function.__name__
        if name in STEPS and STEPS[name].function.__module__ != function.__module__:
            raise ValueError(f"there is a rule called {name!r} already")
        identity = " ".join((inspect.getdoc(function) or "").split("\n\n")[0].split())
        wants_context, is_checked = function.__code__.co_argcount > 1, checks_cost and not required
        STEPS[name] = Step(
            name, identity, function, frozenset(roots), wants_context, checks_cost=is_checked, **traits
        )
        return function

    return register


def graph_pass(
    *, exact: bool, checks_cost: bool = True, required: bool = False, ties: bool = False, tuning: bool = False
) -> Callable[[F], F]:
    """Register a function of the editor. The keywords are those of `rule`."""
    return rule(exact=exact, checks_cost=checks_cost, required=required, ties=ties, tuning=tuning)


def steps(*functions: Callable[..., Any]) -> tuple[Step, ...]:
    return tuple(STEPS[function.__name__] for function in functions)
