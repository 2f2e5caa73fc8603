"""The classes that move an operator past another, a fork or a join."""

from collections.abc import Sequence
from dataclasses import replace

from graphport.finn.transformation import Transformation
from graphport.targets.qonnx import absorbing, channels_last, joins, layers, linear, moves
from graphport.targets.qonnx import single_steps as single
from graphport.targets.qonnx.linear import FACTORS, LINEAR, OFFSETS
from graphport.targets.qonnx.selections import RuleSelection

_SUMS = (joins.move_offsets_past_sum, joins.move_factors_past_sum)


class MoveOpPastFork(Transformation):
    _selection = RuleSelection([single.copy_past_fork])

    def __init__(self, op_name_list: Sequence[str]) -> None:
        self._selection = replace(self._selection, behind=op_name_list)


class MoveIdenticalOpPastJoinOp(Transformation):
    _selection = RuleSelection(
        (*_SUMS, joins.move_linear_past_concat, single.move_transpose_down), insists=True
    )

    def __init__(self, identical_op_list: Sequence[str], join_node_list: Sequence[str]) -> None:
        self._selection = replace(self._selection, at=join_node_list, behind=identical_op_list)


class MoveAffinePastJoinConcat(Transformation):
    _selection = RuleSelection([joins.move_linear_past_concat], insists=True)

    def __init__(self, linear_ops: Sequence[str] = LINEAR) -> None:
        self._selection = replace(self._selection, behind=linear_ops)


class MoveAddPastMul(Transformation):
    _selection = RuleSelection([linear.move_offset_past_factor])


class MoveScalarMulPastMatMul(Transformation):
    _selection = RuleSelection([layers.move_factor_past_layer], at=["MatMul"])


class MoveScalarAddPastMatMul(Transformation):
    _selection = RuleSelection([layers.move_offset_past_matmul])


class MoveAddPastConv(Transformation):
    _selection = RuleSelection([layers.move_offset_past_conv])


class MoveScalarMulPastConv(Transformation):
    _selection = RuleSelection([layers.move_factor_past_layer], at=["Conv"])


class MoveScalarMulPastConvTranspose(Transformation):
    _selection = RuleSelection([layers.move_factor_past_layer], at=["ConvTranspose"])


class MoveMulPastDWConv(Transformation):
    _selection = RuleSelection([layers.move_factor_past_layer], at=["Conv"])


class MoveMulPastMaxPool(Transformation):
    _selection = RuleSelection([moves.move_linear_past_maximum], behind=FACTORS)


class MoveScalarLinearPastInvariants(Transformation):
    _selection = RuleSelection([moves.move_linear_past_rearrangement, moves.move_linear_past_average])


class MoveScalarLinearPastSplit(Transformation):
    _selection = RuleSelection([moves.move_linear_past_rearrangement], at=["Split"], insists=True)


class MoveAddPastFork(Transformation):
    _selection = RuleSelection([single.copy_past_fork], behind=["Add"])


class MoveMulPastFork(Transformation):
    _selection = RuleSelection([single.copy_past_fork], behind=["Mul"])


class MoveLinearPastFork(Transformation):
    _selection = RuleSelection([single.copy_past_fork], behind=["Add", "Mul"])


class MoveTransposePastFork(Transformation):
    _selection = RuleSelection([single.copy_past_fork], behind=["Transpose"])


class MoveLinearPastEltwiseAdd(Transformation):
    _selection = RuleSelection(_SUMS, insists=True)


class MoveMulPastJoinAdd(Transformation):
    _selection = RuleSelection([joins.move_factors_past_sum], insists=True)


class MoveAddPastJoinAdd(Transformation):
    _selection = RuleSelection([joins.move_offsets_past_sum], insists=True)


class MoveMulPastJoinConcat(Transformation):
    _selection = RuleSelection([joins.move_linear_past_concat], behind=FACTORS, insists=True)


class MoveAddPastJoinConcat(Transformation):
    _selection = RuleSelection([joins.move_linear_past_concat], behind=OFFSETS, insists=True)


class MoveTransposePastJoinAdd(Transformation):
    _selection = RuleSelection([single.move_transpose_down], at=["Add"], insists=True)


class MoveTransposePastJoinConcat(Transformation):
    _selection = RuleSelection([single.move_transpose_down], at=["Concat"], insists=True)


class MoveTransposePastSplit(Transformation):
    _selection = RuleSelection([single.move_transpose_down], at=["Split"], insists=True)


class MoveTransposePastScalarMul(Transformation):
    _selection = RuleSelection([single.move_transpose_down], at=["Mul"])


class MoveMaxPoolPastMultiThreshold(Transformation):
    _selection = RuleSelection([absorbing.move_thresholds_up], behind=["MaxPool"])


class MakeMaxPoolNHWC(Transformation):
    _selection = RuleSelection([channels_last.make_max_pool_nhwc])


class MakeScaleResizeNHWC(Transformation):
    _selection = RuleSelection(
        [single.move_transpose_down, single.make_resize_nhwc], at=["Resize", "Transpose"]
    )


class MoveFlattenPastTopK(Transformation):
    _selection = RuleSelection([single.move_flatten_down], at=["TopK"], insists=True)


class MoveFlattenPastAffine(Transformation):
    _selection = RuleSelection([single.move_flatten_down], at=["MatMul", "Mul", "Add"])
