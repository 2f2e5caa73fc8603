"""Which tensors are the model's inputs and outputs, from the flags, the signature or the graph's shape."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from graphport.errors import InputError
from graphport.formats.tensorflow.graph import FunctionDef, NodeDef, Ref
from graphport.formats.tensorflow.sources import Signature, Source, TensorInfo
from graphport.options import ReadOptions
from graphport.readers.interface import DEFAULT_SIGNATURE, check_signature, no_such_tensor
from graphport.readers.tensorflow.library import Library, is_write
from graphport.readers.tensorflow.operators.shapes import MOST_PARTS
from graphport.readers.tensorflow.planning import Unfolding, downstream, flattened
from graphport.readers.tensorflow.registry import OPERATORS
from graphport.readers.tensorflow.variables import VARIABLE_OPS

PLACEHOLDERS = ("Placeholder", "PlaceholderV2")

_WITHOUT_VALUE = ("Assert", "NoOp", "PrintV2")
# Left over from building, saving or logging a graph. Nobody reads them, yet they are no outputs.
_LEFTOVERS = (*PLACEHOLDERS, *VARIABLE_OPS, "IsVariableInitialized", "ReadVariableOp", "VarIsInitializedOp")
_READING = re.compile("Gather|TableFind")
_LEFTOVER_FAMILIES = ("Iterator", "Queue", "Restore", "Save", "Summary", "Switch", "Table", "TensorArray")


@dataclass(frozen=True)
class GraphInterface:
    """`function` has the `inputs` as arguments and the `outputs` as results, in this order.

    Placeholders that it reaches besides are inputs too.
    """

    function: FunctionDef
    #: The whole graph, for the nodes that make the inputs.
    nodes: Mapping[str, NodeDef]
    inputs: Mapping[str, Ref]
    outputs: Mapping[str, Ref]
    signature: Signature
    warnings: list[str]


def choose_interface(source: Source, library: Library, options: ReadOptions) -> GraphInterface:
    signature = _signature(source, options.signature)
    nodes = Unfolding(FunctionDef("the graph", source.graph.nodes, (), ()), library)

    def find(flag: str, name: str, keys: Mapping[str, TensorInfo]) -> Ref:
        if name in keys and not keys[name].tensor:
            raise InputError(
                f"The signature's {name!r} is a sparse or ragged tensor. Export it as dense tensors."
            )
        ref = Ref.parse(keys[name].tensor if name in keys else name)
        if nodes.get(ref.node) is None:
            raise no_such_tensor(flag, name, [*keys, *nodes.nodes])
        return ref

    named = {name: find("--input", name, signature.inputs) for name in options.inputs}
    named |= {name: find("--const", name, signature.inputs) for name in options.consts}
    if len(set(named.values())) < len(named):
        raise InputError(f"Two of {', '.join(named)} are the same tensor. Give it once, under one name.")
    offered = {key: find("The signature's input", key, signature.inputs) for key in signature.inputs}
    inputs = {key: ref for key, ref in offered.items() if key in named or ref not in named.values()} | named

    warnings: list[str] = []
    names = list(options.outputs or signature.outputs)
    if not names and source.is_saved_model and "saver_filename" in source.graph.nodes:
        # TensorFlow 2 puts only signatures in the graph, so all that is there saves and restores variables.
        raise InputError(
            "The SavedModel has no signature, so nothing says what it computes. Save it with one:\n"
            "  tf.saved_model.save(model, path, signatures=model.__call__.get_concrete_function(tf.TensorSpec(...)))"
        )
    names = names or _unread(source.graph.nodes, library, named.values(), warnings)
    chosen = {name: find("--output", name, signature.outputs) for name in names}
    effects = {name: ref.node for name, ref in chosen.items() if _has_no_value(nodes.nodes[ref.node])}
    outputs = {name: ref for name, ref in chosen.items() if name not in effects}
    function = FunctionDef(
        "the graph", nodes.nodes, (*inputs.values(),), (*outputs.values(),), (*effects.values(),)
    )
    return GraphInterface(flattened(function, library), nodes.nodes, inputs, outputs, signature, warnings)


def _signature(source: Source, key: str | None) -> Signature:
    signatures = source.signatures
    check_signature(key, signatures)
    if key is not None or DEFAULT_SIGNATURE in signatures:
        return signatures[key or DEFAULT_SIGNATURE]
    if len(signatures) > 1:
        raise InputError(
            f"The model has the signatures {', '.join(signatures)}. Choose one with --signature."
        )
    return next(iter(signatures.values()), Signature({}, {}))


def _has_no_value(node: NodeDef) -> bool:
    if is_write(node):
        return node.op.startswith("Resource") or node.op.endswith("VariableOp")
    return node.op in _WITHOUT_VALUE or (node.op == "IdentityN" and not node.inputs)


def _unread(
    nodes: Mapping[str, NodeDef], library: Library, cuts: Iterable[Ref], warnings: list[str]
) -> list[str]:
    """The tensors that no node reads, and the train ops that none waits for."""
    read = {ref.node for node in nodes.values() for ref in node.inputs} | {ref.node for ref in cuts}
    read |= {name for node in nodes.values() for name in node.controls}
    sinks = [node for node in nodes.values() if node.name not in read]
    results = [node for node in sinks if not _is_leftover(node, nodes)]
    # A loop's counter and states leave by Exits of their own, whether or not anyone wants them.
    results = [node for node in results if node.op != "Exit"] or results
    names = [str(Ref(node.name, port)) for node in results for port in range(_output_count(node, library))]
    if steps := _train_ops(nodes, sinks):
        warnings.append(
            f"The graph trains ({', '.join(steps[:3])}), so it was converted as a training step. "
            "For inference, name the results with --output."
        )
    if not names and not steps:
        raise InputError("The graph has no evident outputs. Name them with --output.")
    return names + steps


def _is_leftover(node: NodeDef, nodes: Mapping[str, NodeDef]) -> bool:
    if node.op in _LEFTOVERS or node.op in _WITHOUT_VALUE or is_write(node):
        return True
    if any(family in node.op for family in _LEFTOVER_FAMILIES) and not _READING.search(node.op):
        return True
    if node.op == "Const":
        return bool(node.attributes.get("dtype") == np.dtype(object))
    makers = {nodes[ref.node].op for ref in node.inputs if ref.node in nodes}
    if node.op == "Identity" and makers <= {*VARIABLE_OPS, "ReadVariableOp", "Switch"}:
        return True
    return any(scope.rstrip("_0123456789") in ("gradients", "save") for scope in node.name.split("/")[:-1])


def _train_ops(nodes: Mapping[str, NodeDef], sinks: list[NodeDef]) -> list[str]:
    """Those of `sinks` that are, or wait for, an optimizer's update."""
    updates = [node.name for node in nodes.values() if is_write(node) and "Apply" in node.op]
    after = downstream(nodes, updates, controls=True) if updates else set()
    return [node.name for node in sinks if node.name in after and (_has_no_value(node) or is_write(node))]


def _output_count(node: NodeDef, library: Library) -> int:
    if called := library.called(node):
        return len(called.results)
    if node.op == "IdentityN":
        return len(node.inputs)
    for counter in ("num_split", "num", "num_partitions"):
        if isinstance(count := node.attributes.get(counter), int):
            return min(count, MOST_PARTS)
    entry = OPERATORS.get(node.op)
    return len(entry.outputs) if entry and entry.outputs and "BatchNorm" not in node.op else 1
