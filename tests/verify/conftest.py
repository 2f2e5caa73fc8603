import itertools

import onnx
import pytest

from graphport.verify import Subject, verify


@pytest.fixture
def write(tmp_path):
    """Saves a graph in ONNX's text form, with weights given as arrays, and returns its Subject."""
    numbers = itertools.count()

    def write(text, weights=None, opset=17, **details):
        model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> {text}')
        for name, array in (weights or {}).items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        path = tmp_path / f"model{next(numbers)}.onnx"
        onnx.save(model, path)
        return Subject(path, "onnx", **details)

    return write


@pytest.fixture
def check(write):
    """Verifies one body against another under the same signature."""

    def check(signature, source, result, weights=None, opset=17, **arguments):
        subjects = [write(f"g {signature} {{ {body} }}", weights, opset) for body in (source, result)]
        return verify(*subjects, **arguments)

    return check
