"""Between our values and ONNX's messages: element types, tensors, types and attributes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from graphport.graph import schemas, sizes
from graphport.graph.facts import DType, Facts
from graphport.graph.sizes import Size, Symbolic

Dimension = onnx.TensorShapeProto.Dimension

#: ONNX packs these types into less than a byte each; NumPy gives each a byte.
_PACKED_WIDTHS = ("2", "4", "6")
ELEMENT_CODES = frozenset(onnx.helper.get_all_tensor_dtypes())


@cache
def dtype_of(code: int) -> DType:
    """The NumPy type for one of ONNX's element type codes."""
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))


@cache
def code_of(dtype: DType) -> int:
    return int(onnx.helper.np_dtype_to_tensor_dtype(dtype))


@cache
def type_name(dtype: DType) -> str:
    """As ONNX's schemas write it: `float`, `int64`."""
    return str(onnx.TensorProto.DataType.Name(code_of(dtype))).lower()  # type: ignore[arg-type,unused-ignore]


@cache
def is_plain(dtype: DType) -> bool:
    """Whether ONNX's raw bytes for this type are the array's own bytes."""
    width = type_name(dtype).removeprefix("u").removeprefix("int").removeprefix("float").partition("e")[0]
    return dtype.kind != "O" and width not in _PACKED_WIDTHS


def facts_of(proto: onnx.TypeProto, size: Callable[[Dimension], Size]) -> Facts:
    """The facts that a type states. `size` interprets each dimension that is not a plain number."""
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        return Facts(container=_without_shapes(proto) if kind else None)
    tensor = proto.tensor_type
    shape = None
    if tensor.HasField("shape"):
        shape = tuple(
            dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else size(dim)
            for dim in tensor.shape.dim
        )
    return Facts(dtype_of(tensor.elem_type) if tensor.elem_type in ELEMENT_CODES else None, shape)


def any_size(_: Dimension) -> Size:
    return sizes.unknown()


def type_of(facts: Facts, word: Callable[[Symbolic], str | None] = lambda size: size.name) -> onnx.TypeProto:
    """The type that states `facts`. `word` names each symbolic size, or leaves it blank."""
    if facts.container is not None:
        return facts.container
    proto = onnx.TypeProto()
    if facts.dtype is None:
        return proto
    proto.tensor_type.elem_type = code_of(facts.dtype)
    if facts.shape is not None:
        proto.tensor_type.shape.SetInParent()
        for size in facts.shape:
            dim = proto.tensor_type.shape.dim.add()
            if isinstance(size, int):
                dim.dim_value = size
            elif name := word(size):
                dim.dim_param = name
    return proto


def attribute_value(proto: AttributeProto) -> Any:
    """An attribute that holds no graph or tensor, as a plain value. Rare kinds stay messages, to be written back."""
    value = schemas.plain(onnx.helper.get_attribute_value(proto))
    first = value[0] if isinstance(value, tuple) and value else value
    return value if isinstance(first, int | float | str) else proto


def attribute_proto(name: str, value: Any, kind: int | None = None) -> AttributeProto:
    """The message for a plain value. `kind` is the type that the operator's schema asks for."""
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, np.ndarray):
        value = numpy_helper.from_array(value)
    elif kind == AttributeProto.FLOAT:
        value = float(value)
    elif kind == AttributeProto.FLOATS:
        value = tuple(map(float, value))
    elif isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    elif isinstance(value, tuple) and value and isinstance(value[0], str):
        value = [text.encode(errors="surrogateescape") for text in value]
    if isinstance(value, tuple) and not value:
        return AttributeProto(name=name, type=kind or AttributeProto.INTS)  # type: ignore[arg-type,unused-ignore]
    return onnx.helper.make_attribute(name, value)


def node_proto(
    op_type: str, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, Any], opset: int
) -> onnx.NodeProto:
    """A standard node. Its subgraphs must be messages already."""
    kinds = schemas.attribute_types(op_type, opset)
    proto = onnx.NodeProto(op_type=op_type, input=inputs, output=outputs)
    proto.attribute.extend(
        attribute_proto(name, value, kinds.get(name)) for name, value in attributes.items()
    )
    return proto


def _without_shapes(proto: onnx.TypeProto) -> onnx.TypeProto:
    """A container's elements change as it is filled, so only their element type is a fact."""
    copy = onnx.TypeProto()
    copy.CopyFrom(proto)
    inner = copy
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return copy
