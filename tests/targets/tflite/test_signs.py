"""The proofs that a tensor holds no negative number."""

import numpy as np
import pytest

from graphport.ops import cast, multi, op, placeholder
from graphport.targets.tflite.lowering.signs import is_nonnegative

X, SIZES = placeholder("x", np.float32, (4,)), placeholder("sizes", np.int64, (2,))
BYTES, CODES = placeholder("bytes", np.uint8, (4,)), placeholder("codes", np.int8, (4,))
HALF, SIZE = np.float32(0.5), op("Abs", X)
BEST, PLACES = multi("TopK", 2, X, [2])
ROWS = [
    (X, False),
    (BYTES, True),
    (PLACES, True),
    (BEST, False),
    (multi("Dropout", 2, X)[0], False),
    (multi("DynamicQuantizeLinear", 3, X)[1], False),
    (op("Neg", cast(BYTES, np.int32)), False),
    (op("Transpose", SIZE), True),
    (op("Neg", SIZE), False),
    (op("Add", SIZE, SIZE), True),
    (op("Add", SIZE, X), False),
    (op("Sub", op("Add", op("Shape", op("Reshape", X, SIZES)), 2), 1), True),
    (cast(SIZE, np.int32), True),
    (cast(SIZE, np.int8), False),
    (op("Clip", X, 0, 1), True),
    (op("Clip", X, None, 1), False),
    (op("DequantizeLinear", BYTES, HALF), True),
    (op("DequantizeLinear", CODES, HALF), False),
    (op("DequantizeLinear", CODES, HALF, np.int8(-128)), True),
    (op("DequantizeLinear", BYTES, HALF, np.uint8(3)), False),
    (op("DequantizeLinear", BYTES, HALF, placeholder("zero", np.uint8, ())), False),
]


@pytest.mark.parametrize("row", range(len(ROWS)))
def test_proof(row):
    x, expected = ROWS[row]
    assert is_nonnegative(x) == expected
