"""GraphDef: a list of nodes and a library of functions.

Attributes and functions are decoded when first asked for. Most of a SavedModel serves training, and a
node that no output needs may hold anything.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from graphport.errors import InputError
from graphport.formats.tensorflow.graph import ARGUMENT, FunctionDef, FunctionName, NodeDef, Ref
from graphport.formats.tensorflow.messages import parse_file
from graphport.formats.tensorflow.tensors import decode_shape, decode_tensor, decode_text, decode_type

FirstPort = Callable[[NodeDef, str], int]
"""Gives the port at which a named output of a node begins."""


class GraphDef:
    """The nodes by name, the version of TensorFlow's graph format that wrote them, and their functions."""

    def __init__(self, message: Any, contents: list[memoryview]) -> None:
        self._contents = contents
        self._functions = {function.signature.name: function for function in message.library.function}
        self.producer: int = message.versions.producer
        self.nodes = _by_name(self._node(node, Ref.parse) for node in message.node)

    def has_function(self, name: str) -> bool:
        return name in self._functions

    def function(self, name: str, first_port: FirstPort) -> FunctionDef:
        """Decode a function. Its nodes name an input `node:output:index`; ours have ports throughout."""
        if name not in self._functions:
            raise InputError(f"The graph calls the function {name!r}, which its library lacks.")
        function = self._functions[name]
        messages = {node.name: node for node in function.node_def}
        # An argument may share its name with a node, since only a node's outputs are written with colons.
        arguments = {
            argument.name: Ref(f"{argument.name}/argument" if argument.name in messages else argument.name)
            for argument in function.signature.input_arg
        }

        def resolve(text: str) -> Ref:
            parts = text.rsplit(":", 2)
            if len(parts) < 3 and parts[0] in arguments:
                return arguments[parts[0]]
            producer, (output, index) = messages.get(parts[0]), Ref.parse(":".join(parts[1:]))
            if producer is None:
                raise InputError(f"The function {name!r} reads {text!r}, which none of its nodes makes.")
            if producer.op in self._functions:
                declared = self._functions[producer.op].signature.output_arg
                return Ref(
                    producer.name, [*(argument.name for argument in declared), output].index(output) + index
                )
            node = NodeDef(producer.name, producer.op, attributes=_Attributes(producer.attr, self._contents))
            return Ref(node.name, first_port(node, output) + index)

        nodes = [NodeDef(ref.node, ARGUMENT) for ref in arguments.values()]
        nodes += (self._node(node, resolve) for node in function.node_def)
        returned = {entry.key: entry.value for entry in function.ret}
        results = tuple(
            resolve(returned.get(argument.name, argument.name)) for argument in function.signature.output_arg
        )
        effects = tuple(sorted(entry.value for entry in function.control_ret))
        return FunctionDef(name, _by_name(nodes), tuple(arguments.values()), results, effects)

    def _node(self, message: Any, resolve: Callable[[str], Ref]) -> NodeDef:
        texts = list(message.input)
        inputs = tuple(resolve(text) for text in texts if not text.startswith("^"))
        controls = tuple(text[1:] for text in texts if text.startswith("^"))
        return NodeDef(message.name, message.op, inputs, controls, _Attributes(message.attr, self._contents))


def read_graph(path: Path, *, text: bool = False) -> GraphDef:
    """Read a file that holds a GraphDef."""
    return GraphDef(*parse_file("Graph", path, text=text))


def _by_name(nodes: Iterable[NodeDef]) -> dict[str, NodeDef]:
    named: dict[str, NodeDef] = {}
    for node in nodes:
        if named.setdefault(node.name, node) is not node:
            raise InputError(f"Two nodes have the name {node.name!r}. Rename one.")
    return named


class _Attributes(Mapping[str, Any]):
    __slots__ = ("_contents", "_entries")

    def __init__(self, entries: Any, contents: list[memoryview]) -> None:
        self._entries, self._contents = entries, contents

    def __iter__(self) -> Iterator[str]:
        return (entry.key for entry in self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<attributes {', '.join(self)}>"

    def __getitem__(self, name: str) -> Any:
        for entry in self._entries:
            if entry.key == name:
                kind = entry.value.WhichOneof("kind")
                return self._decode(kind, getattr(entry.value, kind)) if kind else []
        raise KeyError(name)

    def _decode(self, kind: str, value: Any) -> Any:
        match kind:
            case "list":
                return [self._decode(field.name, each) for field, many in value.ListFields() for each in many]
            case "s":
                return decode_text(value)
            case "type":
                return decode_type(value)
            case "shape":
                return decode_shape(value)
            case "tensor":
                return decode_tensor(value, self._contents)
            case "func":
                return FunctionName(value.name, _Attributes(value.attr, self._contents))
            case "placeholder":
                raise InputError(f"it leaves ${value} to its caller; function templates are not supported")
        return value
