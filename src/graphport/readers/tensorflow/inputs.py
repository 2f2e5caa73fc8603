"""The type and shape of each input, which a file may leave unsaid, above all at a cut."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphport.errors import InputError
from graphport.formats.tensorflow.graph import FunctionDef, NodeDef, Ref
from graphport.formats.tensorflow.tensors import Shape as DeclaredShape
from graphport.graph import Facts, Shape, Value, sizes
from graphport.ops import placeholder
from graphport.ops.traits import kinds
from graphport.options import ReadOptions
from graphport.readers.interface import open_shape, pinned, requested_shape

#: Up to this version of the graph format, an empty shape on a Placeholder means an unknown one.
_LAST_WITHOUT_UNKNOWN_RANK = 21
_DECLARING = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
_TAKING_IMAGES = kinds("""
    AvgPool Conv2D DepthToSpace DepthwiseConv2dNative FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 LRN MaxPool
    ResizeArea ResizeBicubic ResizeBilinear ResizeNearestNeighbor SpaceToDepth""")
#: By operator and the place of the input.
_DEMANDED_RANKS = {
    **{(kind, 0): 4 for kind in _TAKING_IMAGES},
    **{(kind, 0): 5 for kind in ("AvgPool3D", "Conv3D", "MaxPool3D")},
    **dict.fromkeys([("MatMul", 0), ("MatMul", 1), ("AudioSpectrogram", 0)], 2),
    **dict.fromkeys([("Switch", 1), ("If", 0), ("StatelessIf", 0)], 0),
    ("Conv2DBackpropInput", 2): 4,
    ("ReverseSequence", 1): 1,
}
_KEEPING_RANK = kinds("BiasAdd Cast ConcatV2 Identity MirrorPad Pad PadV2 Relu ReverseV2 Split Transpose")
_BROADCASTING = kinds("Add AddV2 Div Maximum Minimum Mul RealDiv Sub")
#: By the place of an input: the attributes that may hold its type.
_TYPE_ATTRIBUTES = {0: ("SrcT", "Tparams", "T"), 1: ("Tindices",)}
_RESULT_TYPES = {
    **dict.fromkeys(("DecodeAndCropJpeg", "DecodeBmp", "DecodeGif", "DecodeJpeg", "DecodePng"), np.uint8),
    "StringToHashBucketFast": np.int64,
}


class Inputs:
    """Makes the values that stand for inputs."""

    def __init__(self, function: FunctionDef, producer: int, options: ReadOptions) -> None:
        self._nodes, self._producer, self._options = function.nodes, producer, options
        self._readers: dict[Ref, list[tuple[NodeDef, int]]] = defaultdict(list)
        for node in function.nodes.values():
            for place, ref in enumerate(node.inputs):
                self._readers[ref].append((node, place))
        self.warnings: list[str] = []

    def value(
        self, name: str, node: NodeDef, port: int, offered: DeclaredShape, computed: Callable[[], Facts]
    ) -> Value:
        """The input `name`, which stands for an output of `node`.

        `offered` is what a signature says of it, and `computed` gives what importing its makers shows.
        """
        found = Facts() if node.op in _DECLARING else computed()
        ref = Ref(node.name, port)
        dtype = self._dtype(name, node, ref) if found.dtype is None else found.dtype
        declared = self._declared(node, port)
        if found.shape is not None:
            declared = tuple(size if isinstance(size, int) else None for size in found.shape)
        declared = offered if declared is None else declared
        requested = self._options.inputs.get(name)
        consts = self._options.consts
        shape: Shape | None
        if requested is not None:
            shape = requested_shape(name, requested, declared)
        elif declared is not None:
            shape = open_shape(name, declared)
        else:
            shape = None if name in consts else open_shape(name, [None] * self._rank(name, node, ref))
        if name in consts:
            return pinned(name, consts[name], Facts(dtype, shape))
        return placeholder(name, dtype, shape)

    def as_declared(self, node: NodeDef) -> Value:
        """A Placeholder that is cut off, whose rank may stay unknown."""
        shape = self._declared(node, 0)
        known = None if shape is None else [sizes.unknown() if size is None else size for size in shape]
        return placeholder(node.name, self._dtype(node.name, node, Ref(node.name)), known)

    def _declared(self, node: NodeDef, port: int) -> DeclaredShape:
        shape = node.attributes.get("shape") if node.op in _DECLARING else None
        if shape == () and node.op == "Placeholder" and self._producer <= _LAST_WITHOUT_UNKNOWN_RANK:
            shape = None
        for key in ("output_shapes", "_output_shapes"):
            if shape is None and isinstance(listed := node.attributes.get(key), list) and port < len(listed):
                shape = listed[port]
        return shape if isinstance(shape, tuple) else None

    def _dtype(self, name: str, node: NodeDef, ref: Ref) -> np.dtype[Any]:
        dtype = next((each for each in self._type_hints(node, ref) if isinstance(each, np.dtype | str)), None)
        if dtype is None:
            self.warnings.append(f"Nothing in the graph tells the type of the input {name!r}. It is float32.")
            return np.dtype(np.float32)
        if isinstance(dtype, str) or dtype.kind == "c":
            raise InputError(f"The input {name!r} has the type {dtype}. Cut the graph after it with --input.")
        return dtype

    def _type_hints(self, node: NodeDef, ref: Ref) -> Iterator[object]:
        """The surest first."""
        for key in ("output_types", "component_types", "Tout", "dtype", "out_type", "DstT"):
            hint = node.attributes.get(key)
            yield from hint[ref.port : ref.port + 1] if isinstance(hint, list) else [hint]
        if node.op in _RESULT_TYPES:
            yield np.dtype(_RESULT_TYPES[node.op])
        for reader, place in self._readers[ref]:
            keys = ("TI",) if reader.op == "OneHot" else _TYPE_ATTRIBUTES.get(place, ())
            yield from map(reader.attributes.get, keys)
        yield node.attributes.get("T")

    def _rank(self, name: str, node: NodeDef, start: Ref) -> int:
        """The rank that a reader demands. ONNX wants one for every input."""
        pending, seen = [start], {start}
        while pending:
            for reader, place in self._readers[pending.pop()]:
                if (reader.op, place) in _DEMANDED_RANKS:
                    return _DEMANDED_RANKS[reader.op, place]
                if self._keeps_rank(reader, place) and (result := Ref(reader.name)) not in seen:
                    seen.add(result)
                    pending.append(result)
        if node.attributes.get("shape") == () or node.attributes.get("dtype") == np.dtype(bool):
            self.warnings.append(
                f"The input {name!r} was taken for a scalar. If it is not, give its shape with --input."
            )
            return 0
        raise InputError(
            f"The graph does not say how many axes the input {name!r} has. Give its shape, as in "
            f"--input {name}=n,224,224,3, or --input {name}= for a scalar, or pin it with --const."
        )

    def _keeps_rank(self, reader: NodeDef, place: int) -> bool:
        """What is broadcast against anything but a constant may have any rank, as a dropout rate has none."""
        if reader.op not in _BROADCASTING:
            return place == 0 and reader.op in _KEEPING_RANK
        partners = (self._nodes.get(ref.node) for other, ref in enumerate(reader.inputs) if other != place)
        return all(partner is not None and partner.op == "Const" for partner in partners)
