"""Computed weights that go to the disk come back the same."""

import numpy as np

from graphport.graph import storage
from support import op_counts, optimized


def test_arrays_past_the_allowance_are_mapped_copies(monkeypatch):
    monkeypatch.setattr(storage, "RESIDENT_BYTES", 400_000)
    monkeypatch.setattr(storage, "ARENA_BYTES", 800_000)
    overflow, random = storage.Overflow(), np.random.default_rng(0)
    arrays = [random.random((301, 301), np.float32).T for _ in range(6)]
    kept = [overflow.kept(array) for array in arrays]
    assert [np.shares_memory(*pair) for pair in zip(arrays, kept, strict=True)] == [True] + [False] * 5
    storage.release(kept[1])
    np.testing.assert_array_equal(kept, arrays)


def test_a_fold_whose_weights_went_to_the_disk_is_right(monkeypatch):
    monkeypatch.setattr(storage, "RESIDENT_BYTES", 0)
    text = "g (float[2,300] x, float[300,300] W, float[300] S) => (float[2,300] y) { p = MatMul(x, W) y = Mul(p, S) }"
    assert op_counts(optimized(text)) == {"MatMul": 1}
