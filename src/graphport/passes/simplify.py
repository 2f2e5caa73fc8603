"""The general optimization: every rule and pass of the phase `OPTIMIZE`, to a fixed point."""

from collections.abc import Collection, Iterable

from graphport.passes import affine, cleanup, fusion, layout, movement, recurrent, shapes  # noqa: F401
from graphport.rewrite import OPTIMIZE, Editor, Step, run, steps_of


def simplify(editor: Editor, *, without: Collection[str] = (), also: Iterable[Step] = ()) -> bool:
    """True if anything changed. `without` names steps to leave out, or their packages, such as `affine`."""
    chosen = [
        step
        for step in steps_of(OPTIMIZE)
        if step.name not in without
        and not any(part in without for part in step.function.__module__.split("."))
    ]
    return run(editor, [*chosen, *also])
