"""FINN's integer datatypes, as the sets of values that they stand for."""

import re

from graphport.graph import Value
from graphport.ops.ranges.interval import Range, integers

#: Keys of a tensor's annotations.
DATATYPE = "finn_datatype"
LAYOUT = "tensor_layout"

WIDEST_BITS = 64

BIPOLAR = Range(-1, 1, integer=True, bipolar=True)
_NAMED = {"BINARY": Range(0, 1, integer=True), "BIPOLAR": BIPOLAR, "TERNARY": Range(-1, 1, integer=True)}


def named(datatype: str) -> Range | None:
    """The values of an integer datatype; `None` for any other."""
    if match := re.fullmatch(r"(U?)INT([1-9]\d?)", datatype):
        return integers(int(match[2]), signed=not match[1])
    return _NAMED.get(datatype)


def promised(value: Value) -> Range | None:
    """The integers that a tensor's annotation allows; `None` if it is not annotated as integer."""
    return named(value.notes.get(DATATYPE, ""))


def datatype_for(values: Range) -> str | None:
    """The name of the narrowest integer datatype that holds these values, if there is one."""
    if not (values.integer and values.bounded) or values.bits > WIDEST_BITS:
        return None
    if values.bipolar:
        return "BIPOLAR"
    if values.low < 0:
        return f"INT{values.bits}"
    return "BINARY" if values.bits == 1 else f"UINT{values.bits}"
