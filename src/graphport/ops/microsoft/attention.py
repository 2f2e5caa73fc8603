"""ONNX Runtime's attention operators and its rotary embedding, as its CPU kernels compute them.

Between the functions here, queries, keys and values have the axes batch, head, token and channel.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphport.graph import Value
from graphport.ops.build import cast, constant, multi, op, transpose
from graphport.ops.lengths import BEYOND, int64, length, positions, scalar, unsqueezed
from graphport.ops.microsoft.fused import plus
from graphport.ops.microsoft.quantized import matmul_integer_to_float
from graphport.ops.microsoft.registry import defines, refuse_unless

_SWAP_TOKENS_AND_HEADS = (0, 2, 1, 3)


def _heads(x: Value, count: int) -> Value:
    return transpose(op("Reshape", x, [0, 0, count, x.size(2) // count]), _SWAP_TOKENS_AND_HEADS)


def _merged(x: Value) -> Value:
    return op("Reshape", transpose(x, _SWAP_TOKENS_AND_HEADS), [0, 0, x.size(1) * x.size(3)])


def _appended(past: Value | None, new: Value) -> Value:
    return op("Concat", past, new, axis=2) if past else new


def _scores(q: Value, k: Value, scale: float) -> Value:
    return op("Mul", op("MatMul", q, transpose(k, [0, 1, 3, 2])), scale or 1 / math.sqrt(q.size(3)))


def _penalty(is_seen: Value, like: Value, penalty: float | None = None, seen: Value | None = None) -> Value:
    """What to add to the scores. By default a hidden key gets the lowest number of their type."""
    lowest = float(np.finfo(like.dtype).min)
    hidden = constant(lowest if penalty is None else max(penalty, lowest), like.dtype)
    return op("Where", is_seen, seen or constant(0, like.dtype), hidden)


def _unpadded(mask: Value, q: Value, keys: Value) -> Value:
    """Which keys a mask shows: it has a flag for each, or for each row an end, or the ends and then the starts."""
    refuse_unless(mask.rank <= 3, "a mask with four axes")
    if mask.rank > 1:
        return op("Greater", unsqueezed(mask, *range(1, 5 - mask.rank)), 0)
    bounds, count, batch = int64(mask), mask.shape[0], q.shape[0]
    if count == batch:
        return op("Less", keys, unsqueezed(bounds, 1, 2, 3))
    is_known = isinstance(count, int) and isinstance(batch, int)
    refuse_unless(count == 2 * batch or not is_known, f"a mask of {count} numbers for a batch of {batch}")
    # Without starts, zeros stand for them.
    rows = op("Concat", bounds, op("Mul", bounds, 0), axis=0)
    size = length(q, 0)
    ends, starts = (
        unsqueezed(op("Slice", rows, *limits), 1, 2, 3)
        for limits in (([0], size), (size, op("Add", size, size)))
    )
    return op("And", op("Less", keys, ends), op("GreaterOrEqual", keys, starts))


def _attend(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    bias: Value | None,
    *,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
    unidirectional: int = 0,
) -> Value:
    keys = positions(length(k, 2))
    penalty = mask and _penalty(_unpadded(mask, q, keys), q, mask_filter_value)
    if unidirectional:
        queries = op("Add", positions(length(q, 2)), op("Sub", length(k, 2), length(q, 2)))
        penalty = _penalty(op("LessOrEqual", keys, unsqueezed(queries, 1)), q, seen=penalty)
    return _merged(op("MatMul", op("Softmax", plus(_scores(q, k, scale), bias, penalty)), v))


def _self_attention(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    do_rotary: int = 0,
    rotary_embedding_dim: int = 0,
    past_present_share_buffer: int = 0,
    **options: Any,
) -> Sequence[Value | None]:
    refuse_unless(not do_rotary, "do_rotary")
    refuse_unless(not past_present_share_buffer, "past_present_share_buffer")
    widths = list(qkv_hidden_sizes or [projected.size(2) // 3] * 3)
    q, k, v = (_heads(part, num_heads) for part in multi("Split", 3, projected, widths, axis=2))
    k, v = (
        _appended(past and op("Gather", past, constant(i, np.int64)), new) for i, new in enumerate((k, v))
    )
    present = op("Concat", unsqueezed(k, 0), unsqueezed(v, 0), axis=0) if widths[1] == widths[2] else None
    return _attend(q, k, v, mask, bias, **options), present


@defines("Attention")
def attention(
    x: Value,
    weights: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    **options: Any,
) -> Sequence[Value | None]:
    return _self_attention(plus(op("MatMul", x, weights), bias), mask, past, attention_bias, **options)


@defines("QAttention")
def quantized_attention(
    x: Value,
    weights: Value,
    bias: Value,
    x_step: Value,
    weight_step: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    past: Value | None = None,
    **options: Any,
) -> Sequence[Value | None]:
    projected = matmul_integer_to_float(x, weights, x_step, weight_step, x_zero, weight_zero, bias)
    return _self_attention(projected, mask, past, None, **options)


@defines("MultiHeadAttention")
def multi_head_attention(
    query: Value,
    key: Value,
    value: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    *,
    num_heads: int,
    **options: Any,
) -> Sequence[Value]:
    """Keys and values that come in heads already get no bias."""
    width = query.size(2)
    bounds = [(0, width), (width, 2 * width), (2 * width, BEYOND)]
    q, k, v = (
        x if x.rank == 4 else _heads(plus(x, bias and op("Slice", bias, [start], [end])), num_heads)
        for x, (start, end) in zip((query, key, value), bounds, strict=True)
    )
    k, v = _appended(past_key, k), _appended(past_value, v)
    is_self_attention = key.rank == 3 and key.shape[1] == query.shape[1]
    refuse_unless(
        is_self_attention or not options.get("unidirectional"), "a causal mask on other tokens' keys"
    )
    return _attend(q, k, v, mask, attention_bias, **options), k, v


def _rotated(
    x: Value, places: Value, cosines: Value, sines: Value, interleaved: int, width: int = 0
) -> Value:
    """`places` has the axes batch and token. Only the first `width` channels turn."""
    half = width // 2 or cosines.size(1)
    tables = (op("Slice", table, [0], [half], [1]) for table in (cosines, sines))
    cos, sin = (unsqueezed(op("Gather", table, places), 1) for table in tables)
    bounds = [(0, 2 * half, 2), (1, 2 * half, 2)] if interleaved else [(0, half, 1), (half, 2 * half, 1)]
    a, b = (op("Slice", x, [start], [end], [3], [step]) for start, end, step in bounds)
    parts = [op("Sub", op("Mul", a, cos), op("Mul", b, sin)), op("Add", op("Mul", b, cos), op("Mul", a, sin))]
    if interleaved:
        parts = [op("Reshape", op("Concat", *(unsqueezed(p, 4) for p in parts), axis=4), [0, 0, 0, 2 * half])]
    rest = [op("Slice", x, [2 * half], [BEYOND], [3])] if 2 * half < x.size(3) else []
    return op("Concat", *parts, *rest, axis=3)


@defines("RotaryEmbedding")
def rotary_embedding(
    x: Value,
    places: Value,
    cosines: Value,
    sines: Value,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
    is_packed_batching: int = 0,
) -> Value:
    """A single place is that of the first token."""
    refuse_unless(scale == 1, "a scale")
    refuse_unless(not is_packed_batching, "is_packed_batching")
    heads = x if x.rank == 4 else _heads(x, num_heads or x.size(2) // (2 * cosines.size(1)))
    if places.rank < 2:
        places = unsqueezed(op("Add", positions(length(heads, 2)), places), 0)
    y = _rotated(heads, places, cosines, sines, interleaved, rotary_embedding_dim)
    return y if x.rank == 4 else _merged(y)


def _cached(past: Value | None, new: Value, kept: Value, slots: Value) -> Value:
    """In each row of the batch: the first `kept` tokens of the past, then the new ones, then zeros."""
    old, blank = length(past, 2) if past else constant([0], np.int64), length(new, 2)
    after = op("Add", op("Min", op("Sub", slots, kept), blank), old)
    sources = op("Where", op("Less", slots, kept), slots, after)
    tokens = transpose(op("Pad", _appended(past, new), [0, 1], None, [2]), _SWAP_TOKENS_AND_HEADS)
    return transpose(op("GatherND", tokens, unsqueezed(sources, 2), batch_dims=1), _SWAP_TOKENS_AND_HEADS)


@defines("GroupQueryAttention")
def group_query_attention(
    query: Value,
    key: Value | None,
    value: Value | None,
    past_key: Value | None,
    past_value: Value | None,
    last_places: Value,
    total: Value,
    cosines: Value | None = None,
    sines: Value | None = None,
    position_ids: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = 0,
    causal: int = 1,
    qk_output: int = 0,
) -> Sequence[Value]:
    """The cache may be longer than what it holds. A first prompt, whose length is the total, has no past."""
    refuse_unless(smooth_softmax != 1 and causal and not qk_output, "smooth_softmax, qk_output or causal=0")
    if key is None or value is None:
        size = query.size(2) // (num_heads + 2 * kv_num_heads)
        widths = [size * count for count in (num_heads, kv_num_heads, kv_num_heads)]
        query, key, value = multi("Split", 3, query, widths, axis=2)
    q, k, v = _heads(query, num_heads), _heads(key, kv_num_heads), _heads(value, kv_num_heads)
    count, total = length(q, 2), scalar(int64(total))
    ends = op("Add", op("Reshape", int64(last_places), [-1, 1]), 1)
    kept = op("Mul", op("Sub", ends, count), cast(op("Less", count, total), np.int64))
    places = op("Add", kept, positions(count))
    if do_rotary and cosines and sines:
        q, k = (_rotated(x, position_ids or places, cosines, sines, rotary_interleaved) for x in (q, k))
    slots = positions(op("Max", total, length(past_key, 2)) if past_key else total)
    k, v = _cached(past_key, k, kept, slots), _cached(past_value, v, kept, slots)

    # The queries of a group become further rows, so that its keys and values need no copies.
    members, width = num_heads // kv_num_heads, q.size(3)
    scores = _scores(op("Reshape", q, [0, kv_num_heads, -1, width]), k, scale)
    scores = op("Mul", op("Tanh", op("Div", scores, softcap)), softcap) if softcap else scores
    rows = unsqueezed(op("Tile", places, [1, members]), 1, 3)
    is_seen = op("LessOrEqual", slots, op("Min", rows, unsqueezed(op("Sub", ends, 1), 2, 3)))
    if local_window_size >= 0:
        is_seen = op("And", is_seen, op("Greater", slots, op("Sub", rows, local_window_size)))
    y = op("MatMul", op("Softmax", op("Add", scores, _penalty(is_seen, q))), v)
    return _merged(op("Reshape", y, [0, num_heads, -1, width])), k, v
