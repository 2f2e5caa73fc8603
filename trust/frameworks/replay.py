"""A recorded GraphDef against TensorFlow's answers, and a recorded TFLite file against LiteRT."""

import numpy as np
import onnx

from graphport.api import formats
from graphport.api.options import Options
from graphport.api.pipeline import transform
from graphport.errors import InputError
from trust import judging
from trust.trials import Finding, gist, if_killed


def trial(path):
    with np.load(path.with_suffix(".npz")) as file:
        recorded = dict(file)
    feed, names = {"x": recorded["x"]}, sorted(name for name in recorded if name.startswith("y"))
    expected, options = [recorded[name] for name in names], Options(outputs=tuple(names))
    if path.suffix == ".tflite":
        if_killed("no reference", "LiteRT died on the source")
        try:
            (expected,), options = judging.run_tflite(path.read_bytes(), [feed], names), Options()
        except (RuntimeError, ValueError) as error:
            return Finding("no reference", gist(error))
        if_killed("killed")
    try:
        result = judging.written(transform(formats.read(path, options), options), "onnx")
    except InputError as error:
        return Finding("refused", gist(str(error).replace(str(path), "")))
    kinds = " ".join(sorted({node.op_type for node in result.graph.node}))
    try:
        onnx.checker.check_model(result, full_check=True)
        is_read = bool(result.graph.input)  # a gradient need not depend on the input
        got = judging.session_of(result).run(names, feed if is_read else {})
    except Exception as error:  # the runtime's errors share no narrower base class
        return Finding("invalid", gist(error), str(error)[:400])
    status = "right"
    for name, wanted, array in zip(names, expected, got, strict=True):
        error, allowed = judging.error_of(wanted, array), judging.allowance(wanted)
        if wanted.dtype != array.dtype or error > allowed + judging.AMPLIFIED * recorded[f"spread_{name}"]:
            return Finding("wrong", kinds, f"{name} is off by {error:.3g}: {array.shape} for {wanted.shape}")
        status = "within rounding" if error > allowed else status
    return Finding(status)
