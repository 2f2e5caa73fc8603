"""FINN's transformations by name, for `qonnx.core.modelwrapper.ModelWrapper.transform`.

Each class runs a selection of the rules behind `--streamline`, so each is right at forks, at outputs and on
shared constants. docs/qonnx.md lists them, and says how they differ from FINN's own.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import onnx

from graphport.graph import Model
from graphport.ops.qonnx import kinds
from graphport.options import Options
from graphport.passes.cleanup.folding import fold_constants
from graphport.passes.qonnx import absorbing, channels_last, joins, layers, linear, moves, pools, quantizers
from graphport.passes.qonnx import single_steps as single
from graphport.passes.qonnx.linear import FACTORS, LINEAR, OFFSETS
from graphport.passes.qonnx.selections import Selection, apply_selection, streamline
from graphport.readers.onnx import from_proto
from graphport.rewrite.steps import STEPS
from graphport.writers.onnx import to_proto

_THRESHOLDS = (kinds.MULTI_THRESHOLD,)
_WEIGHTS = (
    fold_constants,
    quantizers.rearrange_quantized_constant,
    quantizers.convert_weights_to_integers,
    quantizers.fold_quantized_constants,
)
_ACTIVATIONS = (
    quantizers.convert_quantizer_to_thresholds,
    absorbing.absorb_activation_into_thresholds,
    absorbing.absorb_smooth_activation_into_thresholds,
)
_POOLS = (
    quantizers.convert_quantizer_to_thresholds,
    pools.sum_integer_windows,
    pools.absorb_thresholds_into_pool,
)
_IDENTITIES = (linear.drop_neutral_linear, STEPS["drop_identity"].function)
_SUMS = (joins.move_offsets_past_sum, joins.move_factors_past_sum)


class _Transformation:
    _selection: Selection

    def apply(self, model: Any) -> tuple[Any, bool]:
        """Rewrite a `ModelWrapper` to a fixed point. The flag says that there is no need to call again."""
        proto = to_proto(self._rewrite(from_proto(model.model, Options(freeze_initializers=True)), model))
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


class Streamline(_Transformation):
    """All that `--streamline` does."""

    def _rewrite(self, model: Model, wrapper: Any) -> Model:
        return streamline(model)


class ConvertQuantActToMultiThreshold(_Transformation):
    """`filter_function(model, node)` may return False for a Quant on an activation that is to stay."""

    _selection = Selection(_ACTIVATIONS, at=(kinds.QUANT, kinds.INT_QUANT, kinds.BIPOLAR_QUANT, *_THRESHOLDS))

    def __init__(self, filter_function: Callable[[Any, onnx.NodeProto], bool] | None = None) -> None:
        self._filter = filter_function

    def _rewrite(self, model: Model, wrapper: Any) -> Model:
        stored = {tensor.name for tensor in wrapper.model.graph.initializer}
        spared = {
            node.output[0]
            for node in wrapper.model.graph.node
            if node.op_type in ("Quant", "IntQuant", "BipolarQuant") and node.input[0] not in stored
            if self._filter and not self._filter(wrapper, node)
        }
        return apply_selection(model, self._selection, lambda node: node.output.name in spared)


class ConvertQONNXtoFINN(ConvertQuantActToMultiThreshold):
    _selection = Selection(
        (layers.split_gemm, layers.extract_bias, *_WEIGHTS, *_ACTIVATIONS, *_POOLS[1:], *_IDENTITIES)
    )


class MoveOpPastFork(_Transformation):
    _selection = Selection([single.copy_past_fork])

    def __init__(self, op_name_list: Sequence[str]) -> None:
        self._selection = replace(self._selection, behind=op_name_list)


class MoveIdenticalOpPastJoinOp(_Transformation):
    _selection = Selection((*_SUMS, joins.move_linear_past_concat, single.move_transpose_down), insists=True)

    def __init__(self, identical_op_list: Sequence[str], join_node_list: Sequence[str]) -> None:
        self._selection = replace(self._selection, at=join_node_list, behind=identical_op_list)


class MoveAffinePastJoinConcat(_Transformation):
    _selection = Selection([joins.move_linear_past_concat], insists=True)

    def __init__(self, linear_ops: Sequence[str] = LINEAR) -> None:
        self._selection = replace(self._selection, behind=linear_ops)


class CollapseRepeatedOp(_Transformation):
    """For Mul or Add. Their constants merge in only one way, so FINN's function for it is not needed."""

    _selection = Selection([linear.collapse_linear])

    def __init__(self, op_name: str, make_collapsed_param_fxn: object = None) -> None:
        if op_name not in LINEAR:
            raise ValueError(f"CollapseRepeatedOp takes one of {', '.join(LINEAR)}, not {op_name!r}")
        self._selection = replace(self._selection, at=[op_name])


class ExtractBiasFromConv(_Transformation):
    _selection = Selection([layers.extract_bias])


class GemmToMatMul(_Transformation):
    _selection = Selection([layers.split_gemm, fold_constants])


class FoldTransposeIntoQuantInit(_Transformation):
    _selection = Selection([quantizers.rearrange_quantized_constant], at=["Transpose"])


class FoldQuantWeights(_Transformation):
    _selection = Selection(_WEIGHTS)


class AvgPoolAndTruncToQuantAvgPool(_Transformation):
    _selection = Selection(_POOLS, at=("AveragePool", "GlobalAveragePool", kinds.TRUNC, *_THRESHOLDS))


class ConvertSubToAdd(_Transformation):
    _selection = Selection([linear.spell_as_mul_and_add], at=["Sub"], insists=True)


class ConvertDivToMul(_Transformation):
    _selection = Selection([linear.spell_division_as_mul])


class BatchNormToAffine(_Transformation):
    _selection = Selection([linear.spell_batch_norm_as_linear])


class RemoveIdentityOps(_Transformation):
    _selection = Selection(_IDENTITIES)


class ConvertSignToThres(_Transformation):
    _selection = Selection([quantizers.convert_sign_to_thresholds])


class ExtractNormScaleBias(_Transformation):
    _selection = Selection([linear.extract_norm_scale_and_bias], insists=True)


class RoundAndClipThresholds(_Transformation):
    _selection = Selection([absorbing.round_thresholds])


class FactorOutMulSignMagnitude(_Transformation):
    _selection = Selection([single.split_sign_from_factor], insists=True)


class CollapseRepeatedAdd(_Transformation):
    _selection = Selection([linear.collapse_linear], at=OFFSETS)


class CollapseRepeatedMul(_Transformation):
    _selection = Selection([linear.collapse_linear], at=FACTORS)


class MoveAddPastMul(_Transformation):
    _selection = Selection([linear.move_offset_past_factor])


class MoveScalarMulPastMatMul(_Transformation):
    _selection = Selection([layers.move_factor_past_layer], at=["MatMul"])


class MoveScalarAddPastMatMul(_Transformation):
    _selection = Selection([layers.move_offset_past_matmul])


class MoveAddPastConv(_Transformation):
    _selection = Selection([layers.move_offset_past_conv])


class MoveScalarMulPastConv(_Transformation):
    _selection = Selection([layers.move_factor_past_layer], at=["Conv"])


class MoveScalarMulPastConvTranspose(_Transformation):
    _selection = Selection([layers.move_factor_past_layer], at=["ConvTranspose"])


class MoveMulPastDWConv(_Transformation):
    _selection = Selection([layers.move_factor_past_layer], at=["Conv"])


class MoveMulPastMaxPool(_Transformation):
    _selection = Selection([moves.move_linear_past_maximum], behind=FACTORS)


class MoveScalarLinearPastInvariants(_Transformation):
    _selection = Selection([moves.move_linear_past_rearrangement, moves.move_linear_past_average])


class MoveScalarLinearPastSplit(_Transformation):
    _selection = Selection([moves.move_linear_past_rearrangement], at=["Split"], insists=True)


class MoveAddPastFork(_Transformation):
    _selection = Selection([single.copy_past_fork], behind=["Add"])


class MoveMulPastFork(_Transformation):
    _selection = Selection([single.copy_past_fork], behind=["Mul"])


class MoveLinearPastFork(_Transformation):
    _selection = Selection([single.copy_past_fork], behind=["Add", "Mul"])


class MoveTransposePastFork(_Transformation):
    _selection = Selection([single.copy_past_fork], behind=["Transpose"])


class MoveLinearPastEltwiseAdd(_Transformation):
    _selection = Selection(_SUMS, insists=True)


class MoveMulPastJoinAdd(_Transformation):
    _selection = Selection([joins.move_factors_past_sum], insists=True)


class MoveAddPastJoinAdd(_Transformation):
    _selection = Selection([joins.move_offsets_past_sum], insists=True)


class MoveMulPastJoinConcat(_Transformation):
    _selection = Selection([joins.move_linear_past_concat], behind=FACTORS, insists=True)


class MoveAddPastJoinConcat(_Transformation):
    _selection = Selection([joins.move_linear_past_concat], behind=OFFSETS, insists=True)


class MoveTransposePastJoinAdd(_Transformation):
    _selection = Selection([single.move_transpose_down], at=["Add"], insists=True)


class MoveTransposePastJoinConcat(_Transformation):
    _selection = Selection([single.move_transpose_down], at=["Concat"], insists=True)


class MoveTransposePastSplit(_Transformation):
    _selection = Selection([single.move_transpose_down], at=["Split"], insists=True)


class MoveTransposePastScalarMul(_Transformation):
    _selection = Selection([single.move_transpose_down], at=["Mul"])


class MoveMaxPoolPastMultiThreshold(_Transformation):
    _selection = Selection([absorbing.move_thresholds_up], behind=["MaxPool"])


class MakeMaxPoolNHWC(_Transformation):
    _selection = Selection([channels_last.make_max_pool_nhwc])


class MakeScaleResizeNHWC(_Transformation):
    _selection = Selection([single.move_transpose_down, single.make_resize_nhwc], at=["Resize", "Transpose"])


class MoveFlattenPastTopK(_Transformation):
    _selection = Selection([single.move_flatten_down], at=["TopK"], insists=True)


class MoveFlattenPastAffine(_Transformation):
    _selection = Selection([single.move_flatten_down], at=["MatMul", "Mul", "Add"])


class AbsorbSignBiasIntoMultiThreshold(_Transformation):
    _selection = Selection([absorbing.absorb_offset_into_levels])


class AbsorbAddIntoMultiThreshold(_Transformation):
    _selection = Selection([absorbing.absorb_linear_into_thresholds], behind=OFFSETS)


class AbsorbMulIntoMultiThreshold(_Transformation):
    _selection = Selection([absorbing.absorb_linear_into_thresholds], behind=FACTORS)


class Absorb1BitMulIntoMatMul(_Transformation):
    _selection = Selection([layers.absorb_sign_into_weights], behind=["MatMul"])


class Absorb1BitMulIntoConv(_Transformation):
    _selection = Selection([layers.absorb_sign_into_weights], behind=["Conv", "ConvTranspose"])


class AbsorbTransposeIntoMultiThreshold(_Transformation):
    _selection = Selection([single.move_transpose_down], at=_THRESHOLDS)


class AbsorbTransposeIntoResize(_Transformation):
    _selection = Selection([single.move_transpose_down], at=["Resize"])


class AbsorbTransposeIntoFlatten(_Transformation):
    _selection = Selection([single.absorb_transpose_into_reshape])


class AbsorbConsecutiveTransposes(_Transformation):
    _selection = Selection(
        [STEPS["merge_transposes"].function, STEPS["drop_idle_movement"].function], at=["Transpose"]
    )


class AbsorbScalarMulAddIntoTopK(_Transformation):
    _selection = Selection([moves.move_linear_past_ranking])


AvgPoolAndTruncv1ToQuantAvgPool = AvgPoolAndTruncv2ToQuantAvgPool = AvgPoolAndTruncToQuantAvgPool

__all__ = [
    name
    for name, kind in list(globals().items())
    if name[0] != "_" and getattr(kind, "__module__", "") == __name__
]
