"""How the readers word what they cannot convert."""

from collections.abc import Sequence

from graphport.errors import InputError
from graphport.graph import NotKnown

#: What a handler raises on a node that its framework would reject too: too few inputs, a list for a number.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
#: All that `explained` has words for.
FAULTS = (InputError, NotKnown, *MALFORMED)


class NodeError(InputError):
    """An error that already names its node."""


def explained(error: Exception) -> str:
    """Why a handler failed, to follow the name of its node."""
    if isinstance(error, NotKnown):
        return f"{error}. Fix it with --input NAME=SHAPE or --const NAME=VALUE"
    if isinstance(error, InputError):
        return str(error).rstrip(".")
    return f"its inputs or attributes do not fit the operator ({error})"


def abridged(names: Sequence[str], most: int = 3, separator: str = ", ") -> str:
    """The first few, and the number of the rest."""
    return separator.join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
