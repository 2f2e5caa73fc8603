"""Fit the operators of a rewritten part to the tensors of the file that it came from."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from graphport.formats import tflite
from graphport.readers.tflite.tensors import contents, numbers
from graphport.targets.tflite.builtins import BUILTINS
from graphport.targets.tflite.revision.linked import Operator, Subgraph, Tensor, scales_of
from graphport.targets.tflite.revision.parts import Part, replaced


def spliced(part: Part, result: Subgraph) -> list[Operator] | None:
    """The operators of `result`, between the part's own inputs and outputs. `None` if they do not fit these."""
    if (len(result.inputs), len(result.outputs)) != (len(part.inputs), len(part.outputs)):
        return None
    own = dict(zip([*result.inputs, *result.outputs], [*part.inputs, *part.outputs], strict=True))
    if any(new.type != old.type or not give_scale(result, new, old) for new, old in own.items()):
        return None
    sparse = _still_sparse(part, result)
    own |= {tensor: densify.outputs[0] for tensor, densify in sparse.items()}
    operators = [replaced(operator, own) for operator in result.operators]
    if any(map(_flattens, part.operators)):
        operators = _without_flattening(operators, part.outputs)
    known = {_kernel(operator): operator for operator in part.operators}
    return [
        *dict.fromkeys(sparse.values()),
        *(_as_before(each, known.get(_kernel(each))) for each in operators),
    ]


def _flattens(layer: Operator) -> bool:
    return _is_flat_layer(layer) and len(numbers(layer.given[0].shape)) != 2


def _is_flat_layer(layer: Operator) -> bool:
    return layer.kind == "FULLY_CONNECTED" and not getattr(layer.table.options, "keepNumDims", False)


def _without_flattening(operators: list[Operator], outputs: Sequence[Tensor]) -> list[Operator]:
    """FULLY_CONNECTED flattens its input by itself. Not every delegate does, so only a source may rely on it."""
    reads = Counter([*outputs, *(tensor for operator in operators for tensor in operator.given)])
    reshapes = {each.outputs[0]: each for each in operators if each.kind == "RESHAPE"}
    spare = set()
    for layer in filter(_is_flat_layer, operators):
        if (reshape := reshapes.get(x := layer.given[0])) and reads[x] == 1:
            is_plain = all(tensor.data is not None for tensor in reshape.given[1:])
            if is_plain and scales_of(reshape.given[0]) == scales_of(x):
                layer.inputs[0] = reshape.given[0]
                spare.add(reshape)
    return [operator for operator in operators if operator not in spare]


def _kernel(operator: Operator) -> Hashable:
    """All that decides which version of its kernel an operator needs."""
    tensors = tuple(
        (each.type, len(numbers(each.shape)), len((scales_of(each) or [()])[0]) > 1)
        for each in operator.tensors
    )
    options = vars(operator.table.options or SimpleNamespace()) | {"quantizedBiasType": 0}  # its tensor tells
    flags = sorted((name, repr(value)) for name, value in options.items() if np.any(value))
    return operator.kind, tensors, tuple(flags), _is_grouped(operator)


def _is_grouped(operator: Operator) -> bool:
    return operator.kind == "CONV_2D" and len({numbers(each.shape)[-1:] for each in operator.given[:2]}) > 1


def _as_before(operator: Operator, old: Operator | None) -> Operator:
    """With the version of an operator like it in the source, so that the result runs wherever that did."""
    if old is None or old.code.version >= operator.code.version:
        return operator
    omitted = [None] * (len(old.inputs) - len(operator.inputs))
    return replace(operator, code=old.code, inputs=[*operator.inputs, *omitted])


def give_scale(graph: Subgraph, tensor: Tensor, like: Tensor) -> bool:
    """Give a tensor the scale of `like`, and with it all that must have the same. False if one has another.

    Integers that are only copied are rewritten as plain numbers, and so come back without a scale.
    """
    wanted = scales_of(like)
    if tensor.type in _unscaled_types() or wanted == scales_of(tensor):
        return True
    if wanted is None or len(wanted[0]) > 1:
        return False
    tied: dict[Tensor, list[Tensor]] = defaultdict(list)
    for operator in filter(_keeps_scale, graph.operators):
        same = [each for each in operator.tensors if each.type == tensor.type]
        for each in same:
            tied[each] += same
    pending, found = [tensor], set()
    while pending:
        if (each := pending.pop()) not in found:
            found.add(each)
            pending += tied[each] if scales_of(each) is None else ()
    if any(scales_of(each) not in (None, wanted) for each in found):
        return False
    for each in found:
        each.quantization = like.quantization
    return True


def _unscaled_types() -> Iterable[int]:
    """No kernel looks at the scale that some converters give to tensors of these types."""
    types = tflite.schema().TensorType
    return types.FLOAT32, types.FLOAT16, types.INT32, types.INT64, types.BOOL


def _keeps_scale(operator: Operator) -> bool:
    return operator.kind == "GATHER_ND" or BUILTINS[operator.kind].int8 == "same"


def _still_sparse(part: Part, result: Subgraph) -> dict[Tensor, Operator]:
    """For each constant of the result that a DENSIFY of the source makes, that operator."""
    stored = defaultdict(list)
    for tensor in result.tensors:
        if tensor.data is not None:
            stored[tensor.type, numbers(tensor.shape)].append(tensor)
    found = {}
    for densify in (operator for operator in part.operators if operator.kind == "DENSIFY"):
        sparse = densify.given[0]
        dense = contents(sparse, sparse.data)
        for tensor in stored[sparse.type, numbers(sparse.shape)]:
            is_equal = np.array_equal(contents(tensor, tensor.data), dense)
            if is_equal and scales_of(tensor) == scales_of(densify.outputs[0]):
                found[tensor] = densify
    return found
