"""The user's own inputs, and the answers that they expect, from NumPy files."""

import zipfile
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphport.errors import InputError, suggest
from graphport.formats.files import head_of, refuse_lfs_pointer
from graphport.verify.outline import Port, same_name, sizes_agree
from graphport.verify.subject import Array, Tensors, Values


@dataclass(frozen=True)
class Sample:
    """The inputs of one run, and any of its outputs."""

    label: str
    feed: Tensors
    answers: Tensors

    @property
    def is_blank(self) -> bool:
        """Whether its inputs hold nothing but zeros and NaNs."""
        return bool(self.feed) and not any(
            array.dtype.kind == "O" or np.any((array != 0) & (array == array)) for array in self.feed.values()
        )


@dataclass(frozen=True)
class DataInterface:
    """What the arrays of a file may stand for."""

    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    pinned: Collection[str]
    #: Their names, by the new ones from `--rename`.
    old_names: Mapping[str, str] = field(default_factory=dict)

    @property
    def required(self) -> list[str]:
        """The inputs without a default."""
        return [name for name, port in self.inputs.items() if not port.optional]


def read_data(path: Path, interface: DataInterface) -> list[Sample]:
    """The runs in a file, or in all NumPy files of a folder."""
    if not path.is_dir():
        return _samples(path, _arrays(path), interface, "the given data")
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in (".npy", ".npz"))
    if not files:
        raise InputError(f"The --data folder {path} holds no .npz or .npy file.")
    single = {file.stem: file for file in files if file.suffix.lower() == ".npy"}
    samples = []
    if single and all(_port_of(stem, interface) for stem in single):  # one file for each input or output
        arrays = {stem: _arrays(file)["arr_0"] for stem, file in single.items()}
        samples = _samples(path, arrays, interface, "the given data")
        files = [file for file in files if file not in single.values()]
    return samples + [
        sample for file in files for sample in _samples(file, _arrays(file), interface, file.name)
    ]


def require_promised(samples: list[Sample], promises: Mapping[str, Values]) -> None:
    """Rewrites rely on an input's datatype, so data outside it would get a right result blamed."""
    for sample in samples:
        for name in sample.feed.keys() & promises.keys():
            array, values = sample.feed[name], promises[name]
            if values.choices:
                fits, allowed = np.isin(array, values.choices), " and ".join(map(str, values.choices))
            else:
                fits = (values.low <= array) & (array <= values.high) & (np.rint(array) == array)
                allowed = f"integers from {values.low} to {values.high}"
            if not fits.all():
                raise InputError(
                    f"{name!r} holds {array[~fits].flat[0]:g} in {sample.label}, but its datatype allows only "
                    f"{allowed}. Pass other --data, or change the datatype with --input-datatype."
                )


def _port_of(key: str, interface: DataInterface) -> tuple[bool, str] | None:
    """Whether a key names an input, and the name. The prefixes `in:` and `out:` are optional."""
    prefix = next(
        (each for each in ("in:", "out:") if key.startswith(each) and key not in interface.old_names), ""
    )
    key = prefix + interface.old_names.get(key.removeprefix(prefix), key.removeprefix(prefix))
    if name := same_name(key, interface.inputs) or same_name(key.removeprefix("in:"), interface.inputs):
        return True, name
    if name := same_name(key, interface.outputs) or same_name(key.removeprefix("out:"), interface.outputs):
        return False, name
    return None


def _samples(path: Path, arrays: Tensors, interface: DataInterface, label: str) -> list[Sample]:
    for names in (list(interface.inputs), interface.required):
        if list(arrays) == [f"arr_{place}" for place in range(len(names))]:
            arrays = dict(zip(names, arrays.values(), strict=True))  # saved without names
    feed, answers, unused = {}, {}, []
    for key, array in arrays.items():
        if found := _port_of(key, interface):
            is_input, name = found
            if is_input:
                feed[name] = _as_type(path, interface.inputs[name], array)
            else:
                answers[name] = _as_type(path, interface.outputs[name], array)
        elif key.startswith("out:"):  # the model may have been cut ahead of it
            unused.append(key.removeprefix("out:"))
        elif not same_name(key.removeprefix("in:"), interface.pinned):
            hint = suggest(key, interface.inputs)
            raise InputError(f"{path} holds {key!r}, which is no input of the model.{hint}")
    if missing := [name for name in interface.required if name not in feed]:
        raise InputError(
            f"{path} has no array for the input {missing[0]!r}. Save each under its input's name."
        )
    if unused and not answers:
        hint = suggest(unused[0], interface.outputs) or " Leave it out, or choose it with --output."
        raise InputError(f"{path} holds an answer for {unused[0]!r}, which is no output of the model.{hint}")

    rows = _rows(feed, answers, interface) or _batches(feed, answers, interface) or [(feed, answers)]
    for name, array in rows[0][0].items():
        shape = interface.inputs[name].shape
        if shape is not None and not sizes_agree(array.shape, shape):
            wanted = ", ".join(str("?" if size is None else size) for size in shape)
            raise InputError(
                f"{path}: {name!r} has the shape {list(array.shape)}, but the model takes [{wanted}]."
            )
    return [Sample(f"row {n} of {label}" if rows[1:] else label, *row) for n, row in enumerate(rows)]


def _rows(feed: Tensors, answers: Tensors, interface: DataInterface) -> list[tuple[Tensors, Tensors]]:
    """The runs in arrays that all have one more axis, of one length, than their inputs. Else there are none."""
    if not all(
        (shape := interface.inputs[n].shape) is not None and a.ndim == len(shape) + 1 for n, a in feed.items()
    ):
        return []
    counts = {array.shape[:1] for array in (*feed.values(), *answers.values())}
    rows = range(counts.pop()[0] if feed and len(counts) == 1 else 0)
    return [
        ({n: a[row, ...] for n, a in feed.items()}, {n: a[row, ...] for n, a in answers.items()})
        for row in rows
    ]


def _batches(feed: Tensors, answers: Tensors, interface: DataInterface) -> list[tuple[Tensors, Tensors]]:
    """The runs in arrays that hold several batches of the fixed size. An input that fits as it is serves in all."""
    counts = {}
    for name, array in feed.items():
        shape = interface.inputs[name].shape or (None,)
        if (
            array.ndim
            and isinstance(batch := shape[0], int)
            and 0 < batch < len(array)
            and not len(array) % batch
        ):
            counts[name] = len(array) // batch
    if len(set(counts.values())) != 1:
        return []
    count = max(counts.values())
    if not all(array.ndim and len(array) % count == 0 for array in answers.values()):
        return []
    inputs = {name: np.split(a, count) if name in counts else [a] * count for name, a in feed.items()}
    outputs = {name: np.split(array, count) for name, array in answers.items()}
    return [
        ({n: parts[row] for n, parts in inputs.items()}, {n: parts[row] for n, parts in outputs.items()})
        for row in range(count)
    ]


def _arrays(path: Path) -> Tensors:
    refuse_lfs_pointer(path, head_of(path))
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
    dtype = array.dtype if port.dtype is None else port.dtype
    if dtype.kind == "O" and array.dtype.kind in "SU":
        return array.astype(str).astype(object)
    if dtype.kind != "O" and array.dtype.kind in ("biufc" if dtype.kind == "c" else "biuf"):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype, order="C")
        if dtype.kind not in "biu" or np.array_equal(converted, array):
            return converted
    raise InputError(f"{path}: the {array.dtype} values of {port.name!r} do not fit its type, {dtype}.")
