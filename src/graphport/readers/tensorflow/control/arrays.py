"""The operators on TensorFlow 1's TensorArray and TensorFlow 2's TensorList.

A TensorArray has a handle and a dummy number, the flow, that orders its operators. Only the flow goes
around a loop, so the flow is what stands for the contents here, and the handle is ignored.
"""

import numpy as np

from graphport.graph import DType, Value
from graphport.ops import cast, constant, op
from graphport.ops.lengths import flat, length, lengths, reshaped, scalar
from graphport.readers.tensorflow.call import Call
from graphport.readers.tensorflow.control.lists import TensorList, counts_up
from graphport.readers.tensorflow.registry import operator


def _list(call: Call, index: int) -> TensorList:
    item = call.items[index]
    if not isinstance(item, TensorList):
        raise call.error(f"input {index} is not a list that the graph itself makes. Cut the graph elsewhere")
    return item


def _item_type(call: Call, attribute: str) -> DType:
    dtype = call.attribute(attribute)
    if not isinstance(dtype, np.dtype):
        raise call.error(f"a list of {dtype} items, such as a list of lists, is not supported")
    return dtype


def _blank(dtype: DType, count: Value, *, grows: bool = False) -> TensorList:
    return TensorList(dtype, flat(count), grows=grows, is_blank=True)


def _gathered(items: TensorList, indices: Value) -> Value:
    if counts_up(indices) and indices.facts.shape and items.tensor().facts.shape:
        if indices.shape[0] == items.tensor().shape[0]:
            return items.tensor()
        return op("Slice", items.tensor(), [0], length(indices, 0))
    return op("Gather", items.tensor(), indices)


def _size(items: TensorList) -> Value:
    return cast(scalar(items.size()), np.int32)


def _concatenated(call: Call, items: TensorList) -> tuple[Value, Value | None]:
    """The items joined along their first axis, and how long each is."""
    if items.join is not None and 1 not in call.wanted:
        return items.join(), None
    stack = items.tensor()
    whole = reshaped(stack, op("Mul", length(stack, 0), length(stack, 1)), lengths(stack, 2))
    return whole, op("Expand", length(stack, 1), length(stack, 0))


@operator("TensorArrayV3", outputs=("handle", "flow"))
def tensor_array(call: Call) -> tuple[TensorList, TensorList]:
    blank = _blank(_item_type(call, "dtype"), call.input(0), grows=call.attribute("dynamic_size", False))
    shaped = blank.shaped(call.attribute("element_shape", None))
    return shaped, shaped


@operator("TensorArrayWriteV3")
def array_write(call: Call) -> TensorList:
    return _list(call, 3).with_item(call.input(1), call.input(2))


@operator("TensorArrayReadV3")
def array_read(call: Call) -> Value:
    return op("Gather", _list(call, 2).tensor(), call.input(1))


@operator("TensorArrayScatterV3")
def array_scatter(call: Call) -> TensorList:
    return _list(call, 3).with_rows(call.input(1), call.input(2))


@operator("TensorArrayGatherV3")
def array_gather(call: Call) -> Value:
    return _gathered(_list(call, 2).shaped(call.attribute("element_shape", None)), call.input(1))


@operator("TensorArrayConcatV3", outputs=("value", "lengths"))
def array_concat(call: Call) -> tuple[Value, Value | None]:
    return _concatenated(call, _list(call, 1))


@operator("TensorArraySizeV3")
def array_size(call: Call) -> Value:
    return _size(_list(call, 1))


@operator("TensorListReserve")
def list_reserve(call: Call) -> TensorList:
    return _blank(_item_type(call, "element_dtype"), call.input(1)).shaped(call.input(0))


@operator("EmptyTensorList")
def empty_list(call: Call) -> TensorList:
    return _blank(_item_type(call, "element_dtype"), constant(0, np.int64)).shaped(call.input(0))


@operator("TensorListFromTensor")
def list_from_tensor(call: Call) -> TensorList:
    items = call.input(0)
    return TensorList(items.dtype, length(items, 0), items)


@operator("TensorListSetItem")
def list_set_item(call: Call) -> TensorList:
    grows = call.attribute("resize_if_index_out_of_bounds", False)
    return _list(call, 0).with_item(call.input(1), call.input(2), grows=grows)


@operator("TensorListPushBack")
def list_push_back(call: Call) -> TensorList:
    return _list(call, 0).with_item(None, call.input(1))


@operator("TensorListPopBack", outputs=("output_handle", "tensor"))
def list_pop_back(call: Call) -> tuple[TensorList, Value]:
    items = _list(call, 0).shaped(call.input(1))
    return items.holding(op("Slice", items.tensor(), [0], [-1])), op("Gather", items.tensor(), np.int64(-1))


@operator("TensorListGetItem")
def list_get_item(call: Call) -> Value:
    return op("Gather", _list(call, 0).shaped(call.input(2)).tensor(), call.input(1))


@operator("TensorListGather")
def list_gather(call: Call) -> Value:
    return _gathered(_list(call, 0).shaped(call.input(2)), call.input(1))


@operator("TensorListStack")
def list_stack(call: Call) -> Value:
    return _list(call, 0).shaped(call.input(1)).tensor()


@operator("TensorListScatter", "TensorListScatterV2")
def list_scatter(call: Call) -> TensorList:
    rows, places, _, *count = call.inputs
    least = op("Max", count[0], 0) if count else constant(0, np.int64)
    return _blank(rows.dtype, least, grows=True).with_rows(places, rows)


@operator("TensorListScatterIntoExistingList")
def list_scatter_into(call: Call) -> TensorList:
    return _list(call, 0).with_rows(call.input(2), call.input(1), grows=True)


@operator("TensorListResize")
def list_resize(call: Call) -> TensorList:
    return _list(call, 0).resized(flat(call.input(1)))


@operator("TensorListConcat", "TensorListConcatV2", outputs=("tensor", "lengths"))
def list_concat(call: Call) -> tuple[Value, Value | None]:
    return _concatenated(call, _list(call, 0))


@operator("TensorListLength")
def list_length(call: Call) -> Value:
    return _size(_list(call, 0))
