"""Every operator against TensorFlow's recorded answers, with sizes known and unknown."""

import numpy as np
import pytest

from graphport.errors import InputError
from support import run
from support.tensorflow_answers import answers, key_of
from support.tensorflow_examples import EXAMPLES, NEED_SIZES
from support.tensorflow_files import write_checkpoint
from support.tensorflow_graphs import TextGraph, converted


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("results", EXAMPLES, ids=key_of)
def test_example_matches_tensorflow(results, symbolic, tmp_path):
    graph = TextGraph(results, symbolic=symbolic)
    if symbolic and results in NEED_SIZES:
        with pytest.raises(InputError, match="--input"):
            converted(tmp_path, graph.text, outputs=graph.outputs)
        return
    checkpoint = write_checkpoint(tmp_path / "checkpoint", graph.variables) if graph.variables else None
    got = run(converted(tmp_path, graph.text, outputs=graph.outputs, weights=checkpoint), graph.feeds)
    expected = answers()[key_of(results)]
    assert list(got) == list(expected)
    for name, array in expected.items():
        assert (got[name].dtype, got[name].shape) == (array.dtype, array.shape), name
        if array.dtype.kind == "f":
            ordinary = np.abs(array[np.abs(array) < np.finfo(array.dtype).max])
            np.testing.assert_allclose(got[name], array, 0, 2e-5 * ordinary.max(initial=0), err_msg=name)
        else:
            np.testing.assert_array_equal(got[name], array, err_msg=name)
