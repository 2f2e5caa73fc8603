"""Pair the inputs and outputs of two models that may come from different tools."""

from dataclasses import dataclass, replace

from graphport.errors import InputError
from graphport.verify.files import open_file
from graphport.verify.outline import Port, same_name, sizes_agree
from graphport.verify.subject import Shape, Subject


@dataclass(frozen=True)
class Pairing:
    """Two subjects that can be held against each other, and what was assumed for it."""

    reference: Subject
    result: Subject
    notes: tuple[str, ...]


def paired(reference: Subject, result: Subject) -> Pairing:
    """Inputs and outputs are paired by name, or else by shape and order. A shape also shows a change of layout."""
    first, second = open_file(reference), open_file(result)
    notes, names, permutations = [], {}, {}
    pairs: dict[str, dict[str, Port]] = {}
    for kind, ours, theirs in (
        ("input", first.inputs, second.inputs),
        ("output", first.outputs, second.outputs),
    ):
        ours = {name: port for name, port in ours.items() if name not in reference.constants}
        pairs[kind] = _counterparts(ours, theirs)
        for name, other in pairs[kind].items():
            names[name] = other.name
            if not same_name(name, [other.name]):
                notes.append(f"{kind} {other.name!r} was taken for {name!r}")
            if order := _layout(ours[name].shape, other.shape):
                permutations[name] = order
                notes.append(
                    f"{kind} {other.name!r} was taken to be channels-{'last' if order[-1] == 1 else 'first'}"
                )
        alone = [port for port in ours.values() if port.name not in pairs[kind]]
        alone += [port for port in theirs.values() if port not in pairs[kind].values()]
        alone = [port for port in alone if not port.optional]
        if alone and (kind == "input" or not pairs[kind]):
            raise InputError(
                f"The models cannot be compared: only one has the {kind} {alone[0].name!r}. "
                "Choose the inputs and outputs of the first with --input, --const and --output."
            )
        notes += [f"only one model has the output {port.name!r}" for port in alone]

    inputs: dict[str, Shape | None] = dict(reference.inputs or dict.fromkeys(first.inputs))
    for name, other in pairs["input"].items():  # sizes that only the second model fixes
        shape = inputs.get(name) or first.inputs[name].shape
        if other.shape is not None and len(shape or other.shape) == len(other.shape):
            fixed = dict(zip(permutations.get(name, range(len(other.shape))), other.shape, strict=True))
            inputs[name] = tuple(
                fixed[axis] if isinstance(fixed[axis], int) and not isinstance(size, int) else size
                for axis, size in enumerate(shape or other.shape)
            )
    ports = first.inputs | first.outputs
    retyped = any(_convertible(ports[name], other) for io in pairs.values() for name, other in io.items())
    return Pairing(
        replace(reference, inputs=inputs, outputs=tuple(pairs["output"]), overridable=tuple(pairs["input"])),
        replace(result, names=names, permutations=permutations, retyped=retyped),
        tuple(notes),
    )


def _counterparts(ours: dict[str, Port], theirs: dict[str, Port]) -> dict[str, Port]:
    found = {name: theirs[other] for name in ours if (other := same_name(name, theirs))}
    left = [port for port in ours.values() if port.name not in found and not port.optional]
    free = [port for port in theirs.values() if port not in found.values() and not port.optional]
    if len(left) != len(free):
        return found
    left.sort(key=lambda port: sum(not isinstance(size, int) for size in port.shape or ()))  # the vague last
    tests = (
        lambda a, b: sizes_agree(a.shape, b.shape),
        lambda a, b: _layout(a.shape, b.shape),
        lambda a, b: True,
    )
    for test in tests:
        for port in left:
            if port.name not in found and (fitting := [other for other in free if test(port, other)]):
                found[port.name] = fitting[0]
                free.remove(fitting[0])
    return {name: found[name] for name in ours if name in found}


def _layout(a: Shape | None, b: Shape | None) -> tuple[int, ...] | None:
    """The move of the channel axis that makes `b` of `a`, if they need one."""
    if a is None or b is None or len(a) != len(b) or len(a) < 3:
        return None
    rank = len(a)
    orders = [tuple(range(rank)), (0, *range(2, rank), 1), (0, rank - 1, *range(1, rank - 1))]
    fitting = [order for order in orders if sizes_agree(tuple(a[axis] for axis in order), b)]
    best = max(
        fitting, key=lambda o: sum(a[axis] == n for axis, n in zip(o, b, strict=True) if n), default=None
    )
    return None if best == orders[0] else best


def _convertible(a: Port, b: Port) -> bool:
    """Whether two types differ only in what a runtime takes and gives: quantized, or with narrower integers."""
    kinds = {port.dtype.kind if port.dtype else "" for port in (a, b)}
    return a.dtype != b.dtype and bool(a.grid or b.grid or kinds <= {"i", "u"})
