"""From the many ways to write a net to one: its inputs, and the layers that run at inference time.

This settles V1 types, the three ways to declare an input, phase and stage rules, and the layers that
exist only for training. It does not look at what a layer computes.
"""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from graphport.errors import InputError
from graphport.formats.prototxt import Message, at_line

_T = TypeVar("_T")
_PHASES = ("TRAIN", "TEST")
_SHARE_MODES = ("STRICT", "PERMISSIVE")
#: Fields, at any depth of a layer, that only set up training or choose between equivalent kernels.
TRAINING_FIELDS = frozenset(
    {"engine", "loss_weight", "propagate_down", "decay_mult", "weight_decay", "debug_info"}
    | {"filler", "weight_filler", "bias_filler", "scale_filler"}
)

# In the order of V1's enum. Its names are these in capitals, with underscores between the words.
_V1_TYPES = """None Accuracy BNLL Concat Convolution Data Dropout EuclideanLoss Flatten HDF5Data HDF5Output
    Im2col ImageData InfogainLoss InnerProduct LRN MultinomialLogisticLoss Pooling ReLU Sigmoid
    Softmax SoftmaxWithLoss Split TanH WindowData Eltwise Power SigmoidCrossEntropyLoss HingeLoss MemoryData ArgMax
    Threshold DummyData Slice MVN AbsVal Silence ContrastiveLoss Exp Deconvolution"""
_FROM_V1 = {
    spelling: name
    for number, name in enumerate(_V1_TYPES.split())
    for spelling in (str(number), name.replace("With", "").upper())
}
_METRICS = frozenset({"Accuracy", "DetectionEvaluate", "HDF5Output"})
#: How many bottoms of a loss are the net's predictions, where that is not one.
_PREDICTION_COUNTS = {"ContrastiveLoss": 2, "MultiBoxLoss": 2}


class Sharing(NamedTuple):
    """What a layer's `param` entry says about one of its blobs."""

    name: str
    permissive: bool
    frozen: bool


@dataclass(eq=False, slots=True)
class LayerDefinition:
    name: str
    type: str
    bottoms: list[str]
    tops: list[str]
    message: Message
    sharing: list[Sharing] = field(default_factory=list)
    #: A prototxt may force single layers into the TRAIN phase.
    is_training: bool = False

    @property
    def label(self) -> str:
        return f"layer {self.name!r} of type {self.type}{at_line(self.message.line)}"


@dataclass(eq=False)
class InputDefinition:
    name: str
    shape: tuple[int, ...] | None
    #: Labels and other tops of data layers become inputs only if an output needs them.
    only_if_needed: bool = False
    #: What to tell the user if it does become an input.
    warning: str = ""


@dataclass
class NetDefinition:
    name: str
    inputs: list[InputDefinition]
    layers: list[LayerDefinition]
    warnings: list[str]


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` before the message of an `InputError`."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{subject}: {error}") from None


def block_shape(block: Message) -> tuple[int, ...]:
    return tuple(block.integers("dim"))


def one_per_top(name: str, blocks: list[_T], count: int) -> list[_T]:
    """Caffe lets one value serve all tops."""
    if len(blocks) not in (1, count):
        raise InputError(f"it needs one {name}, or one for each of its {count} tops, but has {len(blocks)}.")
    return blocks * count if len(blocks) == 1 else blocks


def define(net: Message, known_types: Container[str], *, is_snapshot: bool) -> NetDefinition:
    """The net for inference. A type in `known_types` is never taken for a data, loss or accuracy layer."""
    if "layer" in net and "layers" in net:
        raise InputError(
            "it has both `layer` and the older `layers`, which Caffe does not allow. Use one form."
        )
    if "layer" not in net and "layers" not in net:
        is_solver = any(name in net for name in ("net", "train_net", "base_lr"))
        raise InputError(
            "this is a solver file. Give the net that it names." if is_solver else "it has no layers."
        )
    result = NetDefinition(net.text("name", ""), _top_level_inputs(net), [], [])
    stages = set(net.message("state").texts("stage"))
    net.message("state").ignore("phase", "level")  # loading a net for inference overrides both
    layers = [_layer(message, is_v1=False) for message in net.messages("layer")]
    layers += [_layer(message, is_v1=True) for message in net.messages("layers")]
    net.ignore("layer", "layers", "force_backward")
    _refuse_unread(net)

    spare_inputs: list[InputDefinition] = []
    for layer in _without_automatic_splits(layers) if is_snapshot else layers:
        with about(layer.label):
            layer.is_training = layer.message.choice("phase", _PHASES, "TEST") == "TRAIN" and not is_snapshot
            is_active = _is_active(layer.message, stages)
            if _feeds_data(layer, known_types):
                (result.inputs if is_active else spare_inputs).extend(_data_inputs(layer))
            elif is_active and layer.type == "Input":
                result.inputs += _declared_inputs(layer)
            elif is_active:
                result.layers.append(layer)
    # A net may have a data layer for TRAIN alone, as every snapshot of a solver has.
    taken = {given.name for given in result.inputs} | {
        top for layer in result.layers for top in layer.tops if top not in layer.bottoms
    }
    result.inputs += {given.name: given for given in spare_inputs if given.name not in taken}.values()
    _retire_losses(result, known_types)
    return result


def _refuse_unread(message: Message) -> None:
    if unknown := list(message.unread(but=TRAINING_FIELDS)):
        raise InputError(f"unknown field {', '.join(unknown)}. Remove it if it does not affect inference.")


def _layer(message: Message, *, is_v1: bool) -> LayerDefinition:
    if is_v1 and "layer" in message:
        raise InputError("it is in Caffe's oldest (V0) form. Rewrite it with Caffe's upgrade_net_proto_text.")
    name = message.text("name", "")
    with about(f"layer {name!r}{at_line(message.line)}"):
        kind = message.text("type")
        if is_v1:
            kind = _FROM_V1.get(kind.replace("_", ""), kind)
        if kind == "Python":
            kind += ":" + message.message("python_param").text("layer", "")
            message.message("python_param").ignore("module", "share_in_parallel")
        sharing = _v1_sharing(message) if is_v1 else _sharing(message)
        return LayerDefinition(name, kind, message.texts("bottom"), message.texts("top"), message, sharing)


def _sharing(message: Message) -> list[Sharing]:
    return [
        Sharing(
            entry.text("name", ""),
            entry.choice("share_mode", _SHARE_MODES, "STRICT") == "PERMISSIVE",
            entry.number("lr_mult", 1) == 0,
        )
        for entry in message.messages("param")
    ]


def _v1_sharing(message: Message) -> list[Sharing]:
    modes = message.choices("blob_share_mode", _SHARE_MODES)
    entries = zip_longest(message.texts("param"), modes, message.numbers("blobs_lr"))
    return [Sharing(name or "", mode == "PERMISSIVE", rate == 0) for name, mode, rate in entries]


def _top_level_inputs(net: Message) -> list[InputDefinition]:
    names, sizes = net.texts("input"), net.integers("input_dim")
    shapes = [block_shape(block) for block in net.messages("input_shape")]
    shapes += [tuple(sizes[start : start + 4]) for start in range(0, len(sizes), 4)]
    if shapes and (len(shapes) != len(names) or len(sizes) not in (0, 4 * len(names))):
        raise InputError(
            f"each of its {len(names)} inputs needs one input_shape or four input_dim, but there are "
            f"{len(net.messages('input_shape'))} input_shape and {len(sizes)} input_dim."
        )
    return [InputDefinition(name, shape) for name, shape in zip_longest(names, shapes)]


def _declared_inputs(layer: LayerDefinition) -> list[InputDefinition]:
    blocks = layer.message.message("input_param").messages("shape")
    shapes = [block_shape(block) for block in blocks and one_per_top("shape", blocks, len(layer.tops))]
    _refuse_unread(layer.message)
    return [InputDefinition(name, shape) for name, shape in zip_longest(layer.tops, shapes)]


def _feeds_data(layer: LayerDefinition, known_types: Container[str]) -> bool:
    if layer.type == "DummyData":
        fillers = layer.message.message("dummy_data_param").messages("data_filler")
        return any(filler.text("type", "constant") != "constant" for filler in fillers)
    is_source = layer.type.endswith("Data") or layer.type.startswith("Python:")
    return is_source and not layer.bottoms and layer.type not in known_types


def dummy_shapes(parameters: Message, count: int) -> list[tuple[int, ...]]:
    """The shapes of the tops of a DummyData layer."""
    if "shape" in parameters:
        return [block_shape(block) for block in one_per_top("shape", parameters.messages("shape"), count)]
    axes = (
        one_per_top(name, parameters.integers(name), count) for name in ("num", "channels", "height", "width")
    )
    return list(zip(*axes, strict=True))


def _data_inputs(layer: LayerDefinition) -> list[InputDefinition]:
    shapes: list[tuple[int, ...]] = []
    if layer.type == "DummyData":
        shapes = dummy_shapes(layer.message.message("dummy_data_param"), len(layer.tops))
    elif layer.type == "MemoryData" and layer.tops:
        sizes = layer.message.message("memory_data_param")
        shapes = [tuple(sizes.integer(name) for name in ("batch_size", "channels", "height", "width"))]
    inputs = []
    for name, shape in zip_longest(layer.tops, shapes):
        warning = f"The input {name!r} stands for what {layer.label} yields"
        if steps := ", ".join(layer.message.message("transform_param")):
            warning += f", so apply its transform_param ({steps}) before you feed it"
        inputs.append(InputDefinition(name, shape, only_if_needed=True, warning=warning + "."))
    return inputs


def _is_active(layer: Message, stages: set[str]) -> bool:
    def matches(rule: Message) -> bool:
        parts = [
            rule.choice("phase", _PHASES, "TEST") == "TEST",
            rule.integer("min_level", 0) <= 0,
            rule.integer("max_level", 0) >= 0,
            stages.issuperset(rule.texts("stage")),
            stages.isdisjoint(rule.texts("not_stage")),
        ]
        _refuse_unread(rule)
        return all(parts)

    includes, excludes = ([matches(rule) for rule in layer.messages(kind)] for kind in ("include", "exclude"))
    if includes and excludes:
        raise InputError("it has both include and exclude rules, which Caffe does not allow.")
    return any(includes) if includes else not any(excludes)


def _without_automatic_splits(layers: list[LayerDefinition]) -> Iterator[LayerDefinition]:
    """Caffe saves the Split that it puts at every fork. A branch to a dropped loss must not become an output."""
    originals: dict[str, str] = {}
    for layer in layers:
        layer.bottoms = [originals.get(name, name) for name in layer.bottoms]
        if layer.type == "Split" and layer.name.endswith("_split") and len(layer.bottoms) == 1:
            originals |= dict.fromkeys(layer.tops, layer.bottoms[0])
        else:
            yield layer


def _retire_losses(net: NetDefinition, known_types: Container[str]) -> None:
    """SoftmaxWithLoss becomes Softmax. Other losses and metrics go, and leave their predictions unread."""
    inputs = {given.name: given for given in net.inputs}
    layers = []
    for layer in net.layers:
        if layer.type in known_types or not (layer.type.endswith("Loss") or layer.type in _METRICS):
            layers.append(layer)
            continue
        computed = [name for name in layer.bottoms if name not in inputs]
        labels = computed[_PREDICTION_COUNTS.get(layer.type, 1) :]
        for name in inputs.keys() & layer.bottoms:
            inputs[name].only_if_needed = True
        layers.append(LayerDefinition(layer.name, "Silence", labels, [], Message(layer.message.line)))
        if layer.type == "SoftmaxWithLoss":
            top = layer.tops[-1] if layer.tops else layer.name  # its optional second top is the probabilities
            net.warnings.append(f"The {layer.label} is read as Softmax, so {top!r} holds probabilities.")
            layer.message.ignore("loss_param")
            layers.append(LayerDefinition(layer.name, "Softmax", layer.bottoms[:1], [top], layer.message))
        else:
            net.warnings.append(f"The {layer.label} serves training only and is left out.")
    net.layers = layers
