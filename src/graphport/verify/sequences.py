"""Two TFLite files that keep state, over several calls of each signature in turn.

Every other check starts from a fresh interpreter. Here a difference counts if it is well beyond what the
reference shows when its inputs are moved by one rounding.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from graphport.runtimes.process import Program, RunFailure, Session
from graphport.verify.outline import Port, sizes_agree
from graphport.verify.reference import DATA_PATIENCE, LOOP_BYTES, LOOP_SECONDS
from graphport.verify.subject import Array, Tensors, Unverifiable
from graphport.verify.tflite_edits import operator_of, scales_of
from graphport.verify.tflite_file import TfliteFile
from graphport.verify.tolerance import MARGIN, NOISE, SINGLE, magnitude
from graphport.verify.trial import LARGEST_LOSS

ROUNDS = 4
#: Of an output's largest magnitude. State adds up the rounding of all earlier calls.
FLOOR = 1e-4
_EIGHT_BITS = 2.0**-8

Call: TypeAlias = tuple[str | None, Tensors]


def keeps_state(path: Path) -> bool:
    model = TfliteFile(path).model
    return any(
        any(tensor.isVariable for tensor in graph.tensors or ())
        or any(operator_of(model, op) == "ASSIGN_VARIABLE" for op in graph.operators or ())
        for graph in model.subgraphs
    )


def first_difference(
    reference: Path, result: Path, feeds: Mapping[str | None, Sequence[Tensors]], *, lossy: bool = False
) -> str | None:
    """`feeds` has every signature's key, with any inputs that are known to suit it. Raises `Unverifiable`."""
    rng = np.random.default_rng(0)
    files = {key: TfliteFile(reference, key) for key in feeds}
    calls = [
        (key, _feed(files[key].inputs, feeds[key], turn, rng)) for turn in range(ROUNDS) for key in feeds
    ]
    graphs = next(iter(files.values())).model.subgraphs
    coarse = any(scales_of(tensor).size for graph in graphs for tensor in graph.tensors or ())
    nudged = [
        (key, {name: _nudged(array, files[key].inputs[name], coarse, rng) for name, array in feed.items()})
        for key, feed in calls
    ]
    try:
        expected, moved = _answers(reference, calls, nudged)
    except RunFailure as failure:
        raise Unverifiable(f"the source fails on a sequence of calls: {failure}") from failure
    try:
        (got,) = _answers(result, calls)
    except RunFailure as failure:
        return f"the result fails on a sequence of calls: {failure}"
    noise: dict[tuple[str | None, str], float] = {}
    for (key, _), wanted, other in zip(calls, expected, moved, strict=True):
        for name, array in wanted.items():
            spread = _distance(array, other[name])
            noise[key, name] = max(noise.get((key, name), 0), spread if np.isfinite(spread) else 0)
    for number, ((key, _), wanted, found) in enumerate(zip(calls, expected, got, strict=True), 1):
        for name, array in wanted.items():
            floor = (LARGEST_LOSS if lossy else FLOOR * (array.dtype.kind == "f")) * magnitude(array)
            off = _distance(array, found[name]) if name in found else np.inf
            if off > floor + MARGIN * noise[key, name]:
                where = f"output {name!r}" + (f" of {key!r}" if key else "")
                return f"with its state carried on, {where} is off by {off:.3g} in call {number}"
    return None


def _answers(path: Path, *sequences: Sequence[Call]) -> list[list[Tensors]]:
    seconds = LOOP_SECONDS * (1 + path.stat().st_size / LOOP_BYTES) * DATA_PATIENCE * len(sequences[0])
    with Session(Program("tflite_calls", {"path": str(path.absolute())}), seconds) as session:
        return [session.run({"calls": calls})["answers"] for calls in sequences]


def _feed(
    ports: Mapping[str, Port], known: Sequence[Tensors], turn: int, rng: np.random.Generator
) -> Tensors:
    """All of one signature have the same shapes, since LiteRT resets a state when they change."""

    def suits(feed: Tensors, port: Port) -> bool:
        array = feed[port.name]
        is_typed = array.dtype == port.dtype and sizes_agree(array.shape, port.shape)
        return is_typed and array.shape == known[0][port.name].shape

    alike = [feed for feed in known if all(suits(feed, port) for port in ports.values())]
    if alike:
        return {name: alike[turn % len(alike)][name] for name in ports}
    return {name: _drawn(port, rng) for name, port in ports.items()}


def _drawn(port: Port, rng: np.random.Generator) -> Array:
    if port.dtype is None:
        raise Unverifiable(f"no values can be made for the input {port.name!r}")
    shape = [size if isinstance(size, int) else 1 for size in port.shape or ()]
    if port.dtype.kind == "f":
        return rng.standard_normal(shape).astype(port.dtype)
    low, high = (np.iinfo(port.dtype).min, np.iinfo(port.dtype).max) if port.grid else (0, 1)
    return np.asarray(rng.integers(low, high + 1, shape), port.dtype)


def _nudged(array: Array, port: Port, coarse: bool, rng: np.random.Generator) -> Array:
    if array.dtype.kind == "f":
        noise = rng.uniform(-1, 1, array.shape) * (_EIGHT_BITS if coarse else NOISE[SINGLE])
        return np.asarray(array * (1 + noise), array.dtype)
    return np.asarray(array ^ rng.integers(0, 2, array.shape), array.dtype) if port.grid else array


def _distance(first: Array, second: Array) -> float:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return np.inf
    differs = (first != second) & ((first == first) | (second == second))
    if first.dtype.kind not in "fciu":
        return np.inf if differs.any() else 0
    gaps = np.abs(first[differs].astype(np.complex128) - second[differs])
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=0))
