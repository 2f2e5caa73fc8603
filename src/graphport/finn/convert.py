"""The classes that bring operators into the forms that FINN wants, and `Streamline`."""

from collections.abc import Callable
from typing import Any

import onnx

from graphport.finn.transformation import Transformation
from graphport.graph import Model
from graphport.ops.qonnx import kinds
from graphport.passes.cleanup.folding import fold_constants
from graphport.rewrite.registry import STEPS
from graphport.targets.qonnx import absorbing, dips, layers, linear, pools, quantizers
from graphport.targets.qonnx import single_steps as single
from graphport.targets.qonnx.selections import RuleSelection, apply_selection, streamline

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
    dips.absorb_gated_activation_into_thresholds,
)
_POOLS = (
    quantizers.convert_quantizer_to_thresholds,
    pools.sum_integer_windows,
    pools.absorb_thresholds_into_pool,
)
_IDENTITIES = (linear.drop_neutral_linear, STEPS["drop_identity"].function)


class Streamline(Transformation):
    """All that `--streamline` does."""

    def _rewrite(self, model: Model, wrapper: Any) -> Model:
        return streamline(model)


class ConvertQuantActToMultiThreshold(Transformation):
    """`filter_function(model, node)` may return False for a Quant on an activation that is to stay."""

    _selection = RuleSelection(
        _ACTIVATIONS, at=(kinds.QUANT, kinds.INT_QUANT, kinds.BIPOLAR_QUANT, kinds.MULTI_THRESHOLD)
    )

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
    _selection = RuleSelection(
        (layers.split_gemm, layers.extract_bias, *_WEIGHTS, *_ACTIVATIONS, *_POOLS[1:], *_IDENTITIES)
    )


class ExtractBiasFromConv(Transformation):
    _selection = RuleSelection([layers.extract_bias])


class GemmToMatMul(Transformation):
    _selection = RuleSelection([layers.split_gemm, fold_constants])


class FoldTransposeIntoQuantInit(Transformation):
    _selection = RuleSelection([quantizers.rearrange_quantized_constant], at=["Transpose"])


class FoldQuantWeights(Transformation):
    _selection = RuleSelection(_WEIGHTS)


class AvgPoolAndTruncToQuantAvgPool(Transformation):
    _selection = RuleSelection(
        _POOLS, at=("AveragePool", "GlobalAveragePool", kinds.TRUNC, kinds.MULTI_THRESHOLD)
    )


class ConvertSubToAdd(Transformation):
    _selection = RuleSelection([linear.spell_as_mul_and_add], at=["Sub"], insists=True)


class ConvertDivToMul(Transformation):
    _selection = RuleSelection([linear.spell_division_as_mul])


class BatchNormToAffine(Transformation):
    _selection = RuleSelection([linear.spell_batch_norm_as_linear])


class RemoveIdentityOps(Transformation):
    _selection = RuleSelection(_IDENTITIES)


class ConvertSignToThres(Transformation):
    _selection = RuleSelection([quantizers.convert_sign_to_thresholds])


class ExtractNormScaleBias(Transformation):
    _selection = RuleSelection([linear.extract_norm_scale_and_bias], insists=True)


class RoundAndClipThresholds(Transformation):
    _selection = RuleSelection([absorbing.round_thresholds])


class FactorOutMulSignMagnitude(Transformation):
    _selection = RuleSelection([single.split_sign_from_factor], insists=True)


AvgPoolAndTruncv1ToQuantAvgPool = AvgPoolAndTruncv2ToQuantAvgPool = AvgPoolAndTruncToQuantAvgPool
