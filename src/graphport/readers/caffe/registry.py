"""The table of layer types, and the view of a layer that the function for its type gets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from graphport.errors import InputError
from graphport.formats.prototxt import Message
from graphport.graph import Array, Size, Value
from graphport.readers.caffe.definition import LayerDefinition
from graphport.readers.caffe.weights import Weights


class Layer:
    """One layer of a net, with its bottoms built."""

    def __init__(
        self, definition: LayerDefinition, block: str | None, bottoms: list[Value], weights: Weights
    ):
        self.name = definition.name
        self.bottoms = bottoms
        self.top_count = len(definition.tops)
        #: All fields of the layer, and those of its own parameter block.
        self.fields = definition.message
        self.parameters = self.fields.message(block) if block else Message()
        self.is_training = definition.is_training
        self.warnings: list[str] = []
        self.took_blobs = False
        self._definition, self._weights = definition, weights

    @property
    def bottom(self) -> Value:
        return self.bottoms[0]

    def blobs(self, *shapes: Sequence[Size]) -> list[Array]:
        """All the layer's weights, which must have these shapes. The arrays are read-only."""
        self.took_blobs = True
        return self._weights.take(self._definition, self.parameters, shapes)

    def axis(self, name: str = "axis", default: int = 1) -> int:
        """A parameter that names an axis of the first bottom, counted from the front."""
        axis, rank = self.parameters.integer(name, default), self.bottom.rank
        if not -rank <= axis < rank:
            raise InputError(f"its {name} is {axis}, but its bottom has shape {self.bottom.shape}.")
        return axis % rank

    def warn(self, text: str) -> None:
        """Tell the user something. `text` continues a sentence that begins with the layer's name."""
        self.warnings.append(text)


Build = Callable[[Layer], Value | Sequence[Value]]
_B = TypeVar("_B", bound=Build)


class LayerType(NamedTuple):
    build: Build
    block: str | None
    least_bottoms: int
    most_bottoms: int | None


LAYER_TYPES: dict[str, LayerType] = {}


def layer(
    *types: str, block: str | None = None, bottoms: int | tuple[int, int | None] = 1
) -> Callable[[_B], _B]:
    """Register the function that builds the tops of layers of these types. A later one replaces an earlier.

    `block` names the layer's parameters, such as "scale_param". `bottoms` is their number, or the least
    and the most, with `None` for no limit.
    """
    least, most = (bottoms, bottoms) if isinstance(bottoms, int) else bottoms

    def register(build: _B) -> _B:
        LAYER_TYPES.update(dict.fromkeys(types, LayerType(build, block, least, most)))
        return build

    return register
