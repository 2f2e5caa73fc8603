"""FINN's integer datatypes, as the sets of values that they stand for."""

import re
from collections.abc import Mapping

import numpy as np

from graphport.errors import InputError, suggest
from graphport.graph import Model, Value
from graphport.ops.ranges.interval import Range, integers

#: Keys of a tensor's annotations.
DATATYPE = "finn_datatype"
LAYOUT = "tensor_layout"

WIDEST_BITS = 64
WIDEST_INPUT_BITS = 32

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


def declare_inputs(model: Model, datatypes: Mapping[str, str]) -> Model:
    """Annotate inputs as `--input-datatype` asks. FLOAT32 takes back a promise that the file makes."""
    inputs = {value.name or "": value for value in model.graph.inputs}
    for name, given in datatypes.items():
        flag, datatype = f"--input-datatype {name}={given}", str(given).strip().upper()
        if name not in inputs:
            raise InputError(f"{flag}: the model has no input of this name.{suggest(name, inputs)}")
        values, dtype = named(datatype), inputs[name].facts.dtype
        if datatype != "FLOAT32" and (values is None or values.bits > WIDEST_INPUT_BITS):
            raise InputError(
                f"{flag}: choose INTn or UINTn of 1 to {WIDEST_INPUT_BITS} bits, {', '.join(_NAMED)} or FLOAT32."
            )
        if dtype != np.float32:
            raise InputError(
                f"{flag}: a datatype says what a float32 tensor holds, and this input is {dtype}."
            )
        inputs[name].notes = {**inputs[name].notes, DATATYPE: datatype}
    return model


def datatype_for(values: Range) -> str | None:
    """The name of the narrowest integer datatype that holds these values, if there is one."""
    if not (values.integer and values.bounded) or values.bits > WIDEST_BITS:
        return None
    if values.bipolar:
        return "BIPOLAR"
    if values.low < 0:
        return f"INT{values.bits}"
    return "BINARY" if values.bits == 1 else f"UINT{values.bits}"
