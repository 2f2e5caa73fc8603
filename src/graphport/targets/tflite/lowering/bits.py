"""Bit operations, from BITWISE_XOR, RIGHT_SHIFT and arithmetic. An integer of 64 bits is two words of 32."""

import numpy as np
import numpy.typing as npt

from graphport.graph import Facts, Node, Value
from graphport.ops import cast, constant, op
from graphport.ops.matching import fits_within
from graphport.rewrite import NO_MATCH, Outcome
from graphport.targets.tflite.builtins import builtin
from graphport.targets.tflite.lowering.extents import INT32
from graphport.targets.tflite.lowering.folding import computed
from graphport.targets.tflite.lowering.lowerings import lowering
from graphport.targets.tflite.lowering.signs import nonnegative

#: 2**n in 64 bits, up to the first that has no bit left.
_POWERS = np.array([2**n % 2**64 for n in range(65)], np.uint64).view(np.int64)


def reinterpreted(x: Value, dtype: npt.DTypeLike) -> Value:
    """The same bytes as another type. The parts of a longer type lie along a last axis, the lowest first."""
    new = np.dtype(dtype)
    if new == x.dtype:
        return x
    parts = x.dtype.itemsize // new.itemsize
    shape = x.shape if parts == 1 else (*x.shape, parts) if parts else x.shape[:-1]
    if x.constant is not None:
        known = tuple(size for size in shape if isinstance(size, int))
        return constant(x.array.ravel().view(new).reshape(known))
    return builtin("BITCAST", x, facts=Facts(new, shape))


def _words(x: Value) -> Value:
    return cast(x, INT32) if x.dtype.itemsize < 4 else reinterpreted(x, INT32)


def _on_words(name: str, a: Value, b: Value) -> Value:
    return builtin(name, a, b, facts=Facts(a.dtype, op("Add", a, b).facts.shape))


def _halved(x: Value) -> Value:
    if x.constant is not None:
        return constant(x.array >> 1)
    return _on_words("RIGHT_SHIFT", x, constant(1, INT32))


def _and(a: Value, b: Value, *, are_short: bool) -> Value:
    """a + b = (a ^ b) + 2 (a & b). The sum of whole words could overflow, so their last bits go separately."""
    p, q = (a, b) if are_short else (_halved(a), _halved(b))
    doubled = op("Sub", op("Add", p, q), _on_words("BITWISE_XOR", p, q))
    return _halved(doubled) if are_short else op("Add", doubled, op("Mul", op("Mod", a, 2), op("Mod", b, 2)))


@lowering("BitwiseAnd", exact=True)
def mask_by_remainder(node: Node) -> Outcome:
    """FLOOR_MOD for a mask of the lowest bits"""
    for x, mask in (node.given, node.given[::-1]):
        if x.dtype in (np.int32, np.int64) and mask.constant is not None and mask.array.size == 1:
            modulus = int(mask.array.item()) + 1
            if 0 < modulus <= np.iinfo(x.dtype).max and modulus.bit_count() == 1 and fits_within(mask, x):
                return op("Mod", x, modulus)
    return NO_MATCH


@lowering("BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", exact=True)
def lower_bitwise(node: Node) -> Outcome:
    """BITWISE_XOR, with sums for And and Or"""
    dtype = node.output.dtype
    a, b = node.input(0), node.optional(1) or constant(~np.zeros((), dtype))
    is_xor, are_short = node.kind in ("BitwiseNot", "BitwiseXor"), dtype.itemsize < 4
    if is_xor and dtype.itemsize <= 4:
        return _on_words("BITWISE_XOR", a, b)
    a, b = _words(a), _words(b)
    y = _on_words("BITWISE_XOR", a, b) if is_xor else _and(a, b, are_short=are_short)
    if node.kind == "BitwiseOr":
        y = op("Add", op("Sub", a, y), b)
    return cast(y, dtype) if are_short else reinterpreted(y, dtype)


@lowering("BitShift", exact=True)
def lower_bit_shift(node: Node) -> Outcome:
    """RIGHT_SHIFT, or MUL by a power of two"""
    x, dtype, bits = node.input(0), node.output.dtype, 8 * node.output.dtype.itemsize
    wide = INT32 if bits < 32 else np.dtype(np.int64)

    def widened(value: Value) -> Value:
        return reinterpreted(value, wide) if bits == 64 else cast(value, wide)

    given = widened(node.input(1))  # a shift that is negative or too long moves every bit out
    amount = cast(computed("Where", computed("Less", given, 0), bits, computed("Min", given, bits)), INT32)
    if node.attr("direction") == "LEFT":
        y = op("Mul", widened(x), cast(_power(amount), wide))
    elif bits < 32:
        y = _on_words("RIGHT_SHIFT", widened(x), amount)
    elif bits == 32:
        return _word_shifted(x, amount)
    else:
        y = _long_shifted(x, amount)
    return reinterpreted(y, dtype) if bits == 64 else cast(y, dtype)


def _power(exponents: Value) -> Value:
    return op("Gather", _POWERS, nonnegative(exponents))


def _word_shifted(x: Value, amount: Value) -> Value:
    """To the right by up to 32 bits, which is one more than RIGHT_SHIFT takes."""
    first = op("Min", amount, 31)
    for step in (first, op("Sub", amount, first)):
        if step.constant is None or step.array.any() or step is first:
            x = _on_words("RIGHT_SHIFT", x, cast(step, x.dtype))
    return x


def _long_shifted(x: Value, amount: Value) -> Value:
    """To the right, as int64."""
    words = reinterpreted(x, INT32)
    low, high = (op("Gather", words, index, axis=-1) for index in (np.int64(0), np.int64(1)))
    high = high if x.dtype.kind == "i" else reinterpreted(high, np.uint32)
    first = op("Min", amount, 32)
    upper = cast(_word_shifted(high, op("Sub", amount, first)), np.int64)
    lower = cast(_word_shifted(reinterpreted(low, np.uint32), first), np.int64)
    return op("Add", op("Mul", upper, _power(op("Sub", 32, first))), lower)


@lowering("BitCast", exact=True)
def lower_bit_cast(node: Node) -> Outcome:
    """BITCAST"""
    return reinterpreted(node.input(0), node.output.dtype)


@lowering(
    "Add", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mul", "Sub", exact=True
)
def compute_uint64_as_signed(node: Node) -> Outcome:
    """For uint64, the builtin of int64 between BITCASTs"""
    if node.input(0).facts.dtype != np.uint64:
        return NO_MATCH

    def in_order(x: Value) -> Value:
        """Its own inverse. With the top bit flipped, signed numbers compare as the unsigned ones do."""
        return x if node.kind in ("Add", "Equal", "Mul", "Sub") else op("BitwiseXor", x, -(2**63))

    y = op(node.kind, *(in_order(reinterpreted(x, np.int64)) for x in node.given))
    return y if y.dtype == bool else reinterpreted(in_order(y), np.uint64)
