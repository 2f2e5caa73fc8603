"""A TensorFlow session, with its optimizer off, that runs nothing with an effect outside the model."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework import op_def_registry

from graphport.runtimes import Run, threads

# TensorFlow's stateful operators that touch nothing outside the session and leave its variables alone,
# and those that reach outside although they are not all marked as stateful.
HARMLESS = re.compile(
    "Assert|Case|CheckNumerics.*|If|While|StatefulPartitionedCall|TensorArray.*|Stack.*|Print|Random.*|"
    "Variable|VariableV2|VarHandleOp|ReadVariableOp|VariableShape|ResourceGather|ResourceGatherNd|"
    "HashTableV2|LookupTableFindV2|LookupTableSizeV2"
)
REACHES_OUT = re.compile("File|PyFunc|Dataset|Debug|Immutable|Rpc|Send|Recv|Save|Vocab")


def load(path: str, signature: str | None, inputs: list[str], outputs: list[str]) -> Run:
    """Load a SavedModel, checkpoint or GraphDef."""
    meta, checkpoint = _meta_graph(Path(path))
    feeds, fetches = ({n: n if ":" in n else f"{n}:0" for n in names} for names in (inputs, outputs))
    if Path(path).is_dir():
        public = [key for key in meta.signature_def if not key.startswith("__")]
        chosen = meta.signature_def[signature or ("serving_default" if public[1:] else public[0])]
        for known, keys in ((feeds, chosen.inputs), (fetches, chosen.outputs)):
            known.update((key, keys[key].name) for key in keys if key in known)

    config = tf.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    config.intra_op_parallelism_threads = threads()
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
    if any(node.op == "HashTableV2" for node in meta.graph_def.node):
        filling = re.compile(f"{HARMLESS.pattern}|InitializeTableV2|LookupTableImportV2")
        _refuse_effects(meta.graph_def, initializers := _table_initializers(meta), [], filling)
        session.run(initializers)

    def run(feed: dict[str, Any]) -> dict[str, Any]:
        try:
            results = session.run(fetches, {feeds[name]: array for name, array in feed.items()})
        except tf.errors.OpError as error:  # the cause stands between two stack traces
            raise ValueError(re.sub(r"(?s).*Node: '.*?'|\[\[.*", "", error.message)) from error
        return {name: np.asarray(value) for name, value in results.items()}

    return run


def _meta_graph(path: Path) -> tuple[Any, Path | None]:
    """A model's graph, and the prefix of its variables' files."""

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


def _table_initializers(meta: Any) -> list[str]:
    """A SavedModel of TensorFlow 2 fills its tables in functions, and names the node that calls them."""
    if "__saved_model_init_op" in meta.signature_def:
        return [output.name for output in meta.signature_def["__saved_model_init_op"].outputs.values()]
    return [
        node.name
        for node in meta.graph_def.node
        if node.op.startswith(("InitializeTable", "LookupTableImport"))
    ]


def _refuse_effects(graph: Any, wanted: list[str], fed: list[str], allowed: re.Pattern[str]) -> None:
    """A TensorFlow graph can write files or call Python, so nothing with an unknown effect may be run."""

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
        for name in functions.keys() & called:
            pending += [(inner, False) for inner in functions.pop(name).node_def]
        for name in {node_name(tensor) for tensor in node.input if outermost and tensor not in cut} - seen:
            seen.add(name)
            pending.append((nodes[name], True))
