"""What every class has in common: from a `ModelWrapper` to our graph, and back."""

from typing import Any

import onnx

from graphport.graph import Model
from graphport.options import ReadOptions
from graphport.readers.onnx import from_proto
from graphport.targets.onnx.writer import to_proto
from graphport.targets.qonnx.selections import RuleSelection, apply_selection


class Transformation:
    """A subclass names its rules in `_selection`, or has a `_rewrite` of its own."""

    _selection: RuleSelection

    def apply(self, model: Any) -> tuple[Any, bool]:
        """Rewrite a `ModelWrapper` to a fixed point. The flag says that there is no need to call again."""
        proto = to_proto(self._rewrite(from_proto(model.model, ReadOptions(freeze_initializers=True)), model))
        shaped = {info.name for info in proto.graph.value_info}
        proto.graph.value_info.extend(  # QONNX looks up the shape of a constant there
            onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in proto.graph.initializer
            if tensor.name not in shaped
        )
        model.model = proto
        return model, False

    def _rewrite(self, model: Model, wrapper: Any) -> Model:
        return apply_selection(model, self._selection)
