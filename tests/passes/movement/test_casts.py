"""Which types hold which, against round trips of each type's hardest values."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from graphport.passes.movement.casts import holds

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(each) for each in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]


def hardest(dtype):
    if dtype in FLOATS:
        limits = ml_dtypes.finfo(dtype)
        return np.array([limits.max, limits.smallest_subnormal, -1 - float(limits.eps)], dtype)
    if dtype in INTEGERS:
        return np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max - 1], dtype)
    return np.array([False, True])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_holds():
    for wide, narrow in itertools.product([np.dtype(bool), *INTEGERS, *FLOATS], repeat=2):
        values = hardest(narrow)
        assert holds(wide, narrow) == (values.astype(wide).tolist() == values.tolist()), (wide, narrow)
