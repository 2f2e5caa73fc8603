"""Only loading a file, at its runtime's default settings."""

from pathlib import Path

from graphport.runtimes import Run

FATAL_ONLY = 4


def load(path: str) -> Run:
    (_load_tflite if path.lower().endswith(".tflite") else _load_onnx)(path)
    return lambda _: {}


def _load_onnx(path: str) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _load_tflite(path: str) -> None:
    from ai_edge_litert.interpreter import Interpreter

    # LiteRT cannot open every name that Python can.
    lite = Interpreter(path) if path.isascii() else Interpreter(model_content=Path(path).read_bytes())
    try:
        lite.allocate_tensors()
    except RuntimeError as error:
        # Symbolic sizes start at 1, which may be too small to run. XNNPACK sets itself up before it sees them.
        is_open = any(-1 in details["shape_signature"] for details in lite.get_input_details())
        if not is_open or "create XNNPACK runtime" in str(error):
            raise
