"""From the newest version to an opset's, where one node can say the same."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from graphport.graph import Node, NotKnown, protos, schemas
from graphport.ops import traits
from graphport.ops.build import constant
from graphport.ops.parameters import axes_in, axis_in, window
from graphport.ops.shapes.layers import slid
from graphport.ops.versions.changes import (
    LEGACY,
    LEGACY_OPSETS,
    MOVES,
    NEWEST_MEANING_ABSENT,
    OLD_GRID_MODES,
    OLD_HAMMING,
    OLD_RESIZE,
    VALUE_OPSETS,
    NodeForm,
    NotInOpset,
    enlarges,
)


def downgrade(source: Node, opset: int) -> NodeForm:
    """The node as `opset` writes it. Raises `NotInOpset`."""
    node = NodeForm(source.domain, source.op_type, list(source.inputs), dict(source.attributes))
    if source.domain == LEGACY:
        if opset not in LEGACY_OPSETS[source.op_type] or ("spatial" in node.attributes and opset > 8):
            raise NotInOpset("the operator of this name means something else there")
        node.domain = ""
        return node
    if source.domain or schemas.schema(source.op_type) is None:
        return node
    try:
        if special := _DOWNGRADES.get(source.op_type):
            special(node, source, opset)
        for move in MOVES.get(node.op_type, ()):
            if opset < move.since and (value := node.input(move.index_)) is not None:
                elements = value.array.astype(float if value.dtype.kind == "f" else np.int64).ravel().tolist()
                if not elements and move.attribute in ("starts", "ends"):
                    raise NotInOpset("it slices no axis")
                if elements or move.attribute == "pads":
                    single = move.scalar or move.attribute == "k"
                    node.attributes[move.attribute] = elements[0] if single else tuple(elements)
                node.inputs[move.index_] = None
        if opset < 11:
            _count_axes_from_the_front(node, source)
    except NotKnown as missing:
        raise NotInOpset(str(missing)) from None
    while node.inputs and node.inputs[-1] is None:
        node.inputs.pop()
    if node.op_type == "Loop":  # its two optional inputs must be there, if only as blanks
        node.set_input(1, node.input(1))
    _fit_schema(node, source, opset)
    return node


def obstacle(node: Node, opset: int) -> str | None:
    """Why `opset` cannot hold this node, element types included, or `None` if it can."""
    try:
        downgraded = downgrade(node, opset)
    except NotInOpset as reason:
        return str(reason)
    allowed = () if downgraded.domain else schemas.input_types(downgraded.op_type, opset)
    for index, value in enumerate(downgraded.inputs if allowed else ()):
        types = allowed[min(index, len(allowed) - 1)]
        if value is not None and value.facts.dtype is not None:
            if f"tensor({protos.type_name(value.dtype)})" not in types:
                return f"it does not take {protos.type_name(value.dtype)} there"
        elif value is not None and value.facts.container and all(t.startswith("tensor") for t in types):
            return "it takes only tensors there"
    if node.kind == "Cast" and f"tensor({protos.type_name(node.output.dtype)})" not in allowed[0]:
        return f"it cannot make {protos.type_name(node.output.dtype)} there"
    return None


def _fit_schema(node: NodeForm, source: Node, opset: int) -> None:
    schema = schemas.schema(node.op_type, opset)
    if (
        schema is None
        or schema.deprecated
        or (not source.domain and opset in NEWEST_MEANING_ABSENT.get(node.op_type, ()))
    ):
        raise NotInOpset("it has no such operator")
    if len(node.inputs) > schema.max_input:
        raise NotInOpset(f"it takes at most {schema.max_input} inputs there")
    if len(node.inputs) < schema.min_input:
        raise NotInOpset(f"it needs at least {schema.min_input} inputs there")
    known, defaults = schemas.attribute_types(node.op_type, opset), schemas.defaults(source.op_type)
    for name, value in list(node.attributes.items()):
        if isinstance(value, str) and opset not in VALUE_OPSETS.get((node.op_type, name, value), [opset]):
            raise NotInOpset(f"it has no {name} {value!r} there")
        if name not in known and name in schemas.attribute_types(source.op_type):
            if value != defaults.get(name) and not (name == "dilations" and set(value) == {1}):
                raise NotInOpset(f"it has no attribute {name!r} there")
            del node.attributes[name]


def _count_axes_from_the_front(node: NodeForm, source: Node) -> None:
    """Negative axes came with opset 11. Runtimes take them earlier too, so they stay if the rank is unknown."""
    ranked = source.output if node.op_type in ("Unsqueeze", "OneHot") else source.optional(0)
    if ranked is not None and ranked.facts.shape:
        if node.attributes.get("axis", 0) < 0:
            node.attributes["axis"] = axis_in(node.attributes["axis"], ranked.rank)
        if "axes" in node.attributes:
            node.attributes["axes"] = axes_in(node.attributes["axes"], ranked.rank)
    if (
        node.op_type in ("Squeeze", "Unsqueeze") and "axes" in node.attributes
    ):  # their oldest inference needs this
        node.attributes["axes"] = tuple(sorted(node.attributes["axes"]))


def _downgrade_softmax(node: NodeForm, source: Node, opset: int) -> None:
    if opset < 13:
        axis = node.attributes["axis"] = source.attr("axis")
        if axis != -1 and any(size != 1 for size in node.data.shape[axis:][1:]):
            raise NotInOpset("it takes in all later axes there")


def _downgrade_resize(node: NodeForm, source: Node, opset: int) -> None:
    if opset >= 13:
        return
    if opset >= 11:
        for index in (1, 2):
            node.set_input(index, node.input(index) or constant([], np.float32))
        return
    scales, mode = source.optional(2), source.attr("mode")
    wanted = OLD_RESIZE if mode == "nearest" else {"coordinate_transformation_mode": "asymmetric"}
    plain = mode != "cubic" and all(source.attr(name) == value for name, value in wanted.items())
    if scales is None or not plain or source.attr("antialias") or source.attr("axes"):
        raise NotInOpset("it only scales asymmetrically there")
    if (opset == 10 and not enlarges(scales, node.attributes)) or (
        opset < 10 and scales.constant is not None and (scales.constant < 1).any()
    ):
        raise NotInOpset("it cannot shrink in this way there")
    node.op_type = "Resize" if opset == 10 else "Upsample"
    node.inputs, node.attributes = [node.data, scales], {"mode": mode}


def _downgrade_split(node: NodeForm, source: Node, opset: int) -> None:
    uneven_allowed = node.attributes.pop("num_outputs", None)
    if node.input(1) is not None:
        return
    if opset >= 18:
        node.attributes["num_outputs"] = len(source.outputs)
    elif uneven_allowed and node.data.shape[source.attr("axis")] % len(source.outputs) != 0:
        node.set_input(1, constant([part.size(source.attr("axis")) for part in source.outputs], np.int64))


def _downgrade_slice(node: NodeForm, _: Node, opset: int) -> None:
    if opset < 10 and (steps := node.input(4)) is not None and set(steps.ints) <= {1}:
        node.inputs[4] = None


def _downgrade_dropout(node: NodeForm, source: Node, opset: int) -> None:
    if opset < 12 and not traits.has_effects(source):
        del node.inputs[2:]
        node.attributes.pop("seed", None)


def _downgrade_clip(node: NodeForm, _: Node, opset: int) -> None:
    low, high = node.input(1), node.input(2)
    if opset < 11 and low and high and (low.array > high.array).all():  # as attributes, runtimes refuse these
        node.set_input(1, high)


def _downgrade_gemm(node: NodeForm, _: Node, opset: int) -> None:
    if opset < 11 and node.input(2) is None:
        node.set_input(2, constant([0], node.data.dtype))


def _downgrade_scatter(node: NodeForm, _: Node, opset: int) -> None:
    if opset < 11:
        node.op_type = "Scatter"


def _downgrade_roi_align(node: NodeForm, _: Node, opset: int) -> None:
    if opset < 16 and node.attributes.pop("coordinate_transformation_mode", None) != "output_half_pixel":
        raise NotInOpset("it has no half-pixel offset there")


def _downgrade_grid_sample(node: NodeForm, source: Node, opset: int) -> None:
    if opset < 20:
        node.attributes["mode"] = OLD_GRID_MODES.get(source.attr("mode"), source.attr("mode"))
        if node.data.facts.shape is not None and node.data.rank != 4:
            raise NotInOpset("it takes only images there")


def _downgrade_dft(node: NodeForm, _: Node, opset: int) -> None:
    if opset < 20 and node.input(2) is None:
        node.attributes["axis"] = node.data.rank - 2


def _require_one_float_type(quantizer: Node, opset: int) -> None:
    x, scale = (value.facts.dtype for value in quantizer.given[:2])
    is_mixed = x is not None and scale is not None and traits.is_float(x) and x != scale
    if quantizer.kind == "QuantizeLinear" and opset < 23 and is_mixed:
        raise NotInOpset("its scale must have the type of its input there")


def _downgrade_quantizer(node: NodeForm, source: Node, opset: int) -> None:
    _require_one_float_type(source, opset)
    if opset < 13:
        node.attributes.pop("axis", None)
        if any(size != 1 for size in source.input(1).facts.shape or ()):
            raise NotInOpset("it has one scale per tensor there")


def _downgrade_without_broadcast(_: NodeForm, source: Node, opset: int) -> None:
    if opset < 8 and any(value.facts.shape != source.output.facts.shape for value in source.given):
        raise NotInOpset("it does not broadcast there")


def _downgrade_hamming(node: NodeForm, _: Node, opset: int) -> None:
    if opset < 29 <= schemas.NEWEST_OPSET and any(
        node.attributes.pop(k, 0) != v for k, v in OLD_HAMMING.items()
    ):
        raise NotInOpset("it has other coefficients there")


def _downgrade_mod(node: NodeForm, source: Node, opset: int) -> None:
    dtype = node.data.facts.dtype
    if opset < 28 and dtype is not None and dtype.kind not in "iu" and not source.attr("fmod"):
        raise NotInOpset("it takes floats only with fmod there")


def _downgrade_variance_norm(node: NodeForm, source: Node, _: int) -> None:
    node.attributes["axes"] = source.attr("axes")  # ONNX's checker fails on the default


def _downgrade_pool(node: NodeForm, source: Node, opset: int) -> None:
    """Before opset 22, ONNX's inference counts a last window that runtimes leave out."""
    if (
        opset < 22
        and node.attributes.get("ceil_mode")
        and node.data.facts.shape
        and source.output.facts.shape
    ):
        with suppress(ValueError):
            if tuple(slid(list(node.data.shape[2:]), window(source))) == source.output.shape[2:]:
                del node.attributes["ceil_mode"]


_DOWNGRADES: dict[str, Callable[[NodeForm, Node, int], None]] = {
    **dict.fromkeys(traits.SOFTMAXES, _downgrade_softmax),
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), _downgrade_quantizer),
    **dict.fromkeys(("Max", "Mean", "Min", "Sum"), _downgrade_without_broadcast),
    **dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _downgrade_pool),
    "Clip": _downgrade_clip,
    "DFT": _downgrade_dft,
    "Dropout": _downgrade_dropout,
    "Gemm": _downgrade_gemm,
    "GridSample": _downgrade_grid_sample,
    "HammingWindow": _downgrade_hamming,
    "MeanVarianceNormalization": _downgrade_variance_norm,
    "Mod": _downgrade_mod,
    "Resize": _downgrade_resize,
    "RoiAlign": _downgrade_roi_align,
    "ScatterElements": _downgrade_scatter,
    "Slice": _downgrade_slice,
    "Split": _downgrade_split,
}
