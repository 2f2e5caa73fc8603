"""The child process in which a runtime loads and runs one model at a time.

A model can crash its runtime or never end, and this way it takes only the child with it. The file is run as a
script and imports nothing of graphport, so that it starts quickly. Requests and replies are pickled pairs on
standard input and output.
"""

import contextlib
import os
import pickle
import queue
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Run = Callable[[dict[str, Any]], dict[str, Any]]

MEMORY_SHARE = 0.75  # of the machine's memory; past it an allocation fails, where it would start to swap
FATAL_ONLY = 4

# TensorFlow's stateful operators that touch nothing outside the session and leave its variables alone,
# and those that reach outside although they are not all marked as stateful.
HARMLESS = re.compile(
    "Assert|Case|If|While|StatefulPartitionedCall|TensorArray.*|Stack.*|Print|"
    "Variable|VariableV2|VarHandleOp|ReadVariableOp|VariableShape|ResourceGather|ResourceGatherNd"
)
REACHES_OUT = re.compile("File|PyFunc|Dataset|Debug|Immutable|Rpc|Send|Recv|Save|Vocab")


def _threads() -> int:
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return int(wanted) if wanted.isdecimal() else 0


def open_onnx(path: str, content: bytes | None, outputs: list[str]) -> Run:
    """Load the file, or `content` with its weights beside the file, in ONNX Runtime without its optimizer."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = FATAL_ONLY
    options.intra_op_num_threads = _threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.disable_prepacking", "1")  # a second copy of the weights
    folder = Path(path).parent
    if content is not None:
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    os.chdir(folder)  # where versions without that entry look for weights
    try:
        session = onnxruntime.InferenceSession(content or path, options, providers=["CPUExecutionProvider"])
    finally:
        os.chdir(folder.anchor)

    def run(feed: dict[str, Any]) -> dict[str, Any]:
        tensors: dict[str, Any] = {}
        for name, value in zip(outputs, session.run(outputs, feed), strict=True):
            tensors[name] = _as_array(value)
        return tensors

    return run


def _as_array(value: Any) -> Any:
    """One array for any output. A sequence becomes its items in a row, each after its shape."""
    if isinstance(value, dict):
        return np.array([value[key] for key in sorted(value)], np.float32)
    if isinstance(value, list):
        items = [_as_array(item) for item in value]
        parts = [part for item in items for part in (np.array(item.shape).astype(item.dtype), item.ravel())]
        return np.concatenate(parts) if parts else np.zeros(0)
    return np.zeros(0) if value is None else value


def open_tflite(path: str, content: bytes | None, inputs: dict[str, int], outputs: dict[str, int]) -> Run:
    """Load the file, or `content`, in LiteRT with its builtin kernels. The ends are tensor indices."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    def load() -> Any:
        return Interpreter(
            model_path=None if content else path,
            model_content=content,
            num_threads=_threads() or os.cpu_count(),
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )

    def read(lite: Any, index: int) -> Any:
        try:
            return lite.get_tensor(index)
        except ValueError:  # the interpreter cannot return a tensor without elements
            details = next(d for d in lite.get_output_details() if d["index"] == index)
            if all(details["shape"]):
                raise
            return np.zeros(details["shape"], details["dtype"])

    def run(feed: dict[str, Any]) -> dict[str, Any]:
        lite = load()  # anew, since an LSTM or a variable keeps its state between calls
        for name, array in feed.items():
            lite.resize_tensor_input(inputs[name], array.shape, strict=True)
        lite.allocate_tensors()
        for name, array in feed.items():
            if array.size:
                lite.set_tensor(inputs[name], array)
        lite.invoke()
        return {name: read(lite, index) for name, index in outputs.items()}

    load()
    return run


def open_tensorflow(path: str, signature: str | None, inputs: list[str], outputs: list[str]) -> Run:
    """Load a SavedModel, checkpoint or GraphDef in a TensorFlow session without its optimizer."""
    import tensorflow.compat.v1 as tf

    meta, checkpoint = _meta_graph(tf, Path(path))
    names = [{name: name if ":" in name else f"{name}:0" for name in ends} for ends in (inputs, outputs)]
    if Path(path).is_dir():
        public = [key for key in meta.signature_def if not key.startswith("__")]
        chosen = meta.signature_def[signature or ("serving_default" if public[1:] else public[0])]
        for known, keys in zip(names, (chosen.inputs, chosen.outputs), strict=True):
            known.update((key, keys[key].name) for key in keys if key in known)
    feeds, fetches = names

    config = tf.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    config.intra_op_parallelism_threads = _threads()
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    session = tf.Session(graph=tf.Graph(), config=config)
    with session.graph.as_default():
        tf.import_graph_def(meta.graph_def, name="")
    for name in (*feeds.values(), *fetches.values()):
        session.graph.get_tensor_by_name(name)
    _refuse_effects(meta.graph_def, list(fetches.values()), list(feeds.values()), HARMLESS)
    if checkpoint and (saver := meta.saver_def).restore_op_name:
        restoring = re.compile(f"{HARMLESS.pattern}|RestoreV2|Assign|AssignVariableOp")
        _refuse_effects(meta.graph_def, [saver.restore_op_name], [], restoring)
        session.run(saver.restore_op_name, {saver.filename_tensor_name: str(checkpoint)})

    def run(feed: dict[str, Any]) -> dict[str, Any]:
        results = session.run(fetches, {feeds[name]: array for name, array in feed.items()})
        return {name: np.asarray(value) for name, value in results.items()}

    return run


def _meta_graph(tf: Any, path: Path) -> tuple[Any, Path | None]:
    """A model's graph, and the prefix of its variables' files."""
    from google.protobuf import text_format
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    def parsed(message: Any, file: Path) -> Any:
        if file.suffix.lower() == ".pbtxt":
            return text_format.Parse(file.read_text(encoding="utf-8-sig"), message)
        return message.FromString(file.read_bytes())

    if path.is_dir():
        graphs = parsed(SavedModel(), min(path.glob("saved_model.pb*"))).meta_graphs
        meta = next((graph for graph in graphs if "serve" in graph.meta_info_def.tags), graphs[0])
        stored = (path / "variables" / "variables.index").exists()
        return meta, path / "variables" / "variables" if stored else None
    if path.suffix.lower() == ".meta":
        return parsed(tf.MetaGraphDef(), path), path.with_suffix("")
    return tf.MetaGraphDef(graph_def=parsed(tf.GraphDef(), path)), None


def _refuse_effects(graph: Any, wanted: list[str], fed: list[str], allowed: re.Pattern[str]) -> None:
    """A TensorFlow graph can write files or call Python, so nothing with an unknown effect may be run."""
    from tensorflow.python.framework import op_def_registry

    def node_name(tensor: str) -> str:
        return tensor.lstrip("^").partition(":")[0]

    nodes = {node.name: node for node in graph.node}
    functions = {function.signature.name: function for function in graph.library.function}
    pending, seen = [(nodes[node_name(name)], True) for name in wanted], set[str]()
    cut = {*fed, *(name.removesuffix(":0") for name in fed)}
    while pending:
        node, outermost = pending.pop()
        definition = op_def_registry.get(node.op)
        stateful = definition is not None and definition.is_stateful
        if (stateful and not allowed.fullmatch(node.op)) or REACHES_OUT.search(node.op):
            raise ValueError(f"its {node.op} node has effects outside the model")
        called = [node.op, *(f.name for value in node.attr.values() for f in (value.func, *value.list.func))]
        for name in called:
            pending += [(inner, False) for inner in functions.pop(name).node_def] if name in functions else []
        for name in {node_name(tensor) for tensor in node.input if outermost and tensor not in cut} - seen:
            seen.add(name)
            pending.append((nodes[name], True))


OPENERS: dict[str, Callable[..., Run]] = {
    "onnx": open_onnx,
    "tflite": open_tflite,
    "tensorflow": open_tensorflow,
}


def _limit_memory() -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):  # not every system has such limits
        import resource

        limit = int(MEMORY_SHARE * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _listen(requests: "queue.SimpleQueue[tuple[str, Any]]") -> None:
    """Pass requests on. Leave at once when the parent has gone, even in the middle of an endless run."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def serve() -> None:
    """Answer requests: a runtime's name loads a model, "run" runs it, "unload" frees it."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # runtimes print
    _limit_memory()
    requests: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=[requests], daemon=True).start()
    run: Run | None = None
    while True:
        kind, argument = requests.get()
        reply: tuple[bool, Any] = (True, None)
        try:
            if kind == "run" and run:
                reply = (True, run(argument))
            else:
                run = None
                if kind != "unload":
                    run = OPENERS[kind](**argument)
        except Exception as error:  # each runtime has exception classes of its own
            reply = (False, str(error) or type(error).__name__)
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()


if __name__ == "__main__":
    serve()
