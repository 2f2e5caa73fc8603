"""Fit the operators of a rewritten part to the tensors of the file that it came from."""

from collections import defaultdict
from collections.abc import Iterable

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
    return [*dict.fromkeys(sparse.values()), *(replaced(operator, own) for operator in result.operators)]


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
