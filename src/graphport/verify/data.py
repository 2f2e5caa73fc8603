"""The user's own inputs, from a NumPy `.npz` file."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from graphport.errors import InputError, suggest
from graphport.verify.outline import Port, same_name, sizes_agree
from graphport.verify.subject import Array, Tensors


def read_data(path: Path, ports: Mapping[str, Port], pinned: Mapping[str, Array]) -> list[Tensors]:
    """The inputs of each run. Arrays that all have one more axis than their inputs hold a run in each row."""
    arrays = _arrays(path)
    if len(arrays) == len(ports) and list(arrays) == [f"arr_{place}" for place in range(len(ports))]:
        arrays = dict(zip(ports, arrays.values(), strict=True))  # saved without names
    feed = {}
    for key, array in arrays.items():
        name = same_name(key, ports) or same_name(key.removeprefix("in:"), ports)
        if name is not None:
            feed[name] = _as_type(path, ports[name], array)
        elif not key.startswith("out:") and not same_name(key.removeprefix("in:"), pinned):
            raise InputError(f"{path} holds {key!r}, which is no input of the model.{suggest(key, ports)}")
    if missing := [name for name, port in ports.items() if name not in feed and not port.optional]:
        raise InputError(
            f"{path} has no array for the input {missing[0]!r}. Save each under its input's name."
        )

    feeds = _rows(feed, ports) or [feed]
    for name, array in feeds[0].items():
        shape = ports[name].shape
        if shape is not None and not sizes_agree(array.shape, shape):
            wanted = ", ".join(str("?" if size is None else size) for size in shape)
            raise InputError(
                f"{path}: {name!r} has the shape {list(array.shape)}, but the model takes [{wanted}]."
            )
    return feeds


def _rows(feed: Tensors, ports: Mapping[str, Port]) -> list[Tensors]:
    """The runs in arrays that all have one more axis, of one length, than their inputs. Else there are none."""
    if not all((shape := ports[n].shape) is not None and a.ndim == len(shape) + 1 for n, a in feed.items()):
        return []
    counts = {len(array) for array in feed.values()}
    rows = range(counts.pop() if len(counts) == 1 else 0)
    return [{name: array[row, ...] for name, array in feed.items()} for row in rows]


def _arrays(path: Path) -> Tensors:
    try:
        with path.open("rb") as file:
            archive = np.load(file, allow_pickle=False)
            if isinstance(archive, np.ndarray):
                return {"arr_0": archive}
            arrays = {key: archive[key] for key in archive.files}
    except OSError as error:
        raise InputError(f"Cannot read the --data file {path}: {error.strerror or error}.") from error
    except (ValueError, EOFError, MemoryError, RuntimeError, zipfile.BadZipFile, zlib.error):
        arrays = {}
    if not arrays or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise InputError(
            f"{path} is not a file of plain arrays. Write it with numpy.savez(file, name=array)."
        )
    return arrays


def _as_type(path: Path, port: Port, array: Array) -> Array:
    """NumPy's default types are wider than most models', so narrow floats, and integers that fit."""
    dtype = np.dtype(port.dtype)
    if dtype.kind == "O" and array.dtype.kind in "SU":
        return array.astype(str).astype(object)
    if dtype.kind != "O" and array.dtype.kind in ("biufc" if dtype.kind == "c" else "biuf"):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype, order="C")
        if dtype.kind not in "biu" or np.array_equal(converted, array):
            return converted
    raise InputError(
        f"{path}: the {array.dtype} values of {port.name!r} do not fit the input's type, {dtype}."
    )
