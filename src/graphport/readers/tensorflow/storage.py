"""The stored values of variables.

A variable's name is not its key in the checkpoint. The graph's own restore op links the two, in TF1 and TF2
alike: each assignment in it leads back to one port of a RestoreV2, whose constant inputs give the key.
"""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import EllipsisType

from graphport.errors import InputError
from graphport.formats.tensorflow.bundle import Bundle
from graphport.formats.tensorflow.graph import FunctionDef, NodeDef, Ref
from graphport.formats.tensorflow.sources import Source, checkpoint_prefix
from graphport.graph import Array
from graphport.graph.storage import release
from graphport.ops.evaluation import evaluated
from graphport.readers.tensorflow.importer import Importer, unavailable
from graphport.readers.tensorflow.library import Library
from graphport.readers.tensorflow.planning import flattened, origin
from graphport.readers.tensorflow.tables import Tables
from graphport.readers.tensorflow.variables import Variable, Variables

ASSIGNMENTS = ("Assign", "AssignVariableOp")


class Storage:
    """Initializers are not trained values, so they serve only where no checkpoint could say better:
    in a training step that comes without one, and for a variable that the checkpoint does not cover."""

    def __init__(self, source: Source, weights: Path | None, library: Library, *, is_training: bool) -> None:
        self._source, self._library, self._is_training = source, library, is_training
        self._prefix = checkpoint_prefix(weights) if weights else source.checkpoint
        self._arrays: dict[str, Array | None] = {}
        #: The variables that got their initializer's value.
        self.initialized: list[str] = []
        self.tables = Tables(source, library, self._computed, self._saved)

    def required(self, variable: NodeDef) -> Array:
        array = self.stored(variable) if self._prefix or self._is_training else None
        if array is None:
            raise InputError(
                f"the variable {variable.name!r} has no stored value. Freeze the graph, or give a checkpoint "
                "that holds it with --weights"
            )
        return array

    def stored(self, variable: NodeDef) -> Array | None:
        """None if there is no value, as when the initializer is random."""
        if variable.name not in self._arrays:
            array = self._restored(variable) if self._prefix else None
            if array is None and (array := self._initializer(variable)) is not None:
                self.initialized.append(variable.name)
            self._arrays[variable.name] = array
        return self._arrays[variable.name]

    @cached_property
    def _bundle(self) -> Bundle:
        assert self._prefix is not None
        return Bundle(self._prefix)

    def _saved(self, key: str) -> Array:
        if self._prefix is None:
            raise InputError(f"{key!r} has no stored value. Give the checkpoint that holds it with --weights")
        return self._bundle.read(key)

    def _restored(self, variable: NodeDef) -> Array | None:
        if variable.name in self._keys:
            key, part = self._keys[variable.name]
        elif variable.name in self._bundle or not self._keys:  # a graph without a saver: TF1's default key
            key, part = variable.name, ""
        else:
            return None
        array = self._bundle.read(key)[_place(part)]
        release(array)  # its checksum has drawn all of it into memory
        dtype = variable.attributes.get("dtype", array.dtype)
        shape = variable.attributes.get("shape") or array.shape
        fits = len(shape) == array.ndim and all(
            n in (None, m) for n, m in zip(shape, array.shape, strict=True)
        )
        if not fits or array.dtype != dtype:
            raise InputError(
                f"the variable {variable.name!r} is {dtype} {list(shape)}, but {self._prefix} holds "
                f"{array.dtype} {list(array.shape)} for it. Is the checkpoint from another model?"
            )
        return array

    @cached_property
    def _keys(self) -> dict[str, tuple[str, str]]:
        """By variable: its key, and which part of that tensor it holds."""
        graph, root = self._source.graph, Ref.parse(self._source.restore_op).node
        assignments = tuple(node.name for node in graph.nodes.values() if node.op in ASSIGNMENTS)
        roots = (root,) if root in graph.nodes else assignments
        nodes = flattened(FunctionDef("the restore op", graph.nodes, (), (), roots), self._library).nodes
        lists: dict[str, list[Array]] = {}
        keys: dict[str, tuple[str, str]] = {}
        for node in reversed(list(nodes.values())):
            if node.op in ASSIGNMENTS and len(node.inputs) == 2:
                variable, value = (origin(nodes, ref) for ref in node.inputs)
                restore = nodes[value.node]
                if restore.op == "RestoreV2":
                    if restore.name not in lists:
                        makers = (nodes[origin(nodes, ref).node] for ref in restore.inputs[1:])
                        lists[restore.name] = [maker.attributes["value"].ravel() for maker in makers]
                    names, parts = lists[restore.name]
                    keys.setdefault(variable.node, (str(names[value.port]), str(parts[value.port])))
        return keys

    @cached_property
    def _initializers(self) -> dict[str, Ref]:
        """By variable, what the assignment that TensorFlow made along with it assigns."""
        return {
            node.inputs[0].node: node.inputs[1]
            for node in self._source.graph.nodes.values()
            if node.op in ASSIGNMENTS
            and len(node.inputs) == 2
            and node.name == f"{node.inputs[0].node}/Assign"
        }

    def _initializer(self, variable: NodeDef) -> Array | None:
        if (ref := self._initializers.pop(variable.name, None)) is None:  # popped, in case it reads itself
            return None
        return self._computed(self._source.graph.nodes, ref)

    def _computed(self, nodes: Mapping[str, NodeDef], ref: Ref) -> Array | None:
        function = FunctionDef("an initializer", nodes, (), (ref,))
        try:
            (value,) = Importer(self._library, Variables(self.required), unavailable).invoke(function, ())
        except InputError:
            return None
        return evaluated(value.value if isinstance(value, Variable) else value)


def _place(part: str) -> tuple[slice | EllipsisType, ...]:
    """`4 6 0,2:-` is rows 0 to 2 and all columns of a 4 by 6 tensor; an empty text is the whole tensor."""
    extents = (extent.partition(",") for extent in part.rpartition(" ")[2].split(":") if part)
    return (
        *(slice(int(start), int(start) + int(size)) if size else slice(None) for start, _, size in extents),
        ...,
    )
