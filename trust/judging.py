"""Whether a converted model computes what its source does. It shares nothing with graphport's verifier."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime

from graphport import targets
from graphport.targets.onnx.writer import to_proto

#: A result is right if it is this close, relative to the largest element, by the bytes of its type.
CLOSE = {2: 2e-3, 4: 1e-5, 8: 1e-5}
#: Otherwise it may still differ by this many times what small rounding errors do to the source.
AMPLIFIED = 4

onnxruntime.set_default_logger_severity(4)


def session_of(model, *, as_users_run=False):
    """Users leave the runtime's own optimizer on."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False
    if not as_users_run:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.enable_mem_pattern = options.enable_mem_reuse = False
        # Packed weights take another kernel, so the last bits would depend on what is a constant.
        options.add_session_config_entry("session.disable_prepacking", "1")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )


def run_onnx(model, feeds, *, as_users_run=False):
    """For each feed, the outputs in their order."""
    session = session_of(model, as_users_run=as_users_run)
    return [session.run(None, feed) for feed in feeds]


def run_tflite(content, feeds, names, dtypes=None, *, as_users_run=False):
    """Likewise. Given the `dtypes` of the source's outputs, the file may take and give quantized integers."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    results = []
    for feed in feeds:
        kernels = OpResolverType.AUTO if as_users_run else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        lite = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
        signature = lite.get_signature_runner()
        inputs, outputs = signature.get_input_details(), signature.get_output_details()
        del signature  # LiteRT refuses to run while it lives
        for name, array in feed.items():
            lite.resize_tensor_input(inputs[name]["index"], array.shape, strict=True)
        lite.allocate_tensors()
        for name, array in feed.items():
            end = inputs[name]
            if array.size:
                given = _recoded(array, end["dtype"], *end["quantization"]) if dtypes else array
                lite.set_tensor(end["index"], given.astype(end["dtype"]))
        lite.invoke()
        final = {details["index"]: details for details in lite.get_output_details()}
        final_details = [final[outputs[name]["index"]] for name in names]
        got = [
            lite.get_tensor(e["index"]) if all(e["shape"]) else np.zeros(e["shape"], e["dtype"])
            for e in final_details
        ]
        for at, dtype in enumerate(dtypes or ()):
            got[at] = _recoded(got[at], dtype, *final_details[at]["quantization"])
        results.append(got)
    return results


def _recoded(array, dtype, scale, zero):
    """From floats or 8-bit integers to the other, or to the 8-bit integers of the other sign."""
    if array.dtype == dtype or not scale:
        return array
    if array.dtype.kind == "f":
        return np.asarray(
            np.clip(np.rint(array / np.float32(scale)) + zero, np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
    if np.dtype(dtype).kind == "f":
        return np.asarray((array.astype(dtype) - zero) * np.float32(scale))
    return np.asarray(array.astype(int) - np.iinfo(array.dtype).min + np.iinfo(dtype).min).astype(dtype)


def written(result, target):
    """A transformed model as a message, or as the bytes of a TFLite file."""
    if target == "onnx":
        return to_proto(result)
    with tempfile.TemporaryDirectory() as folder:
        targets.write(result, path := Path(folder, "result.tflite"))
        return path.read_bytes()


def error_of(expected, got):
    """The largest difference. It is infinite for another shape, or another number that is not finite."""
    if expected.shape != got.shape:
        return np.inf
    if expected.dtype.kind in "OUS":
        return 0 if np.array_equal(expected, got) else np.inf
    with np.errstate(all="ignore"):
        differs = (expected != got) & ~((expected != expected) & (got != got))
        errors = np.abs(expected.astype(np.float64) - got.astype(np.float64))[differs]
    return max(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max(), 1e-300) if errors.size else 0


def allowance(expected, close=CLOSE):
    if expected.dtype.kind != "f":
        return 0
    return close[expected.itemsize] * max(float(np.abs(expected[np.isfinite(expected)]).max(initial=0)), 0.1)
