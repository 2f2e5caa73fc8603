"""The classes that take an operator into its neighbour."""

from dataclasses import replace

from graphport.finn.transformation import Transformation
from graphport.ops.qonnx import kinds
from graphport.rewrite.registry import STEPS
from graphport.targets.qonnx import absorbing, linear, moves, reweighting
from graphport.targets.qonnx import single_steps as single
from graphport.targets.qonnx.linear import FACTORS, LINEAR, OFFSETS
from graphport.targets.qonnx.selections import RuleSelection


class CollapseRepeatedOp(Transformation):
    """For Mul or Add. Their constants merge in only one way, so FINN's function for it is not needed."""

    _selection = RuleSelection([linear.collapse_linear])

    def __init__(self, op_name: str, make_collapsed_param_fxn: object = None) -> None:
        if op_name not in LINEAR:
            raise ValueError(f"CollapseRepeatedOp takes one of {', '.join(LINEAR)}, not {op_name!r}")
        self._selection = replace(self._selection, at=[op_name])


class CollapseRepeatedAdd(Transformation):
    _selection = RuleSelection([linear.collapse_linear], at=OFFSETS)


class CollapseRepeatedMul(Transformation):
    _selection = RuleSelection([linear.collapse_linear], at=FACTORS)


class AbsorbSignBiasIntoMultiThreshold(Transformation):
    _selection = RuleSelection([absorbing.absorb_offset_into_levels])


class AbsorbAddIntoMultiThreshold(Transformation):
    _selection = RuleSelection([absorbing.absorb_linear_into_thresholds], behind=OFFSETS)


class AbsorbMulIntoMultiThreshold(Transformation):
    _selection = RuleSelection([absorbing.absorb_linear_into_thresholds], behind=FACTORS)


class Absorb1BitMulIntoMatMul(Transformation):
    _selection = RuleSelection([reweighting.absorb_sign_into_weights], behind=["MatMul"])


class Absorb1BitMulIntoConv(Transformation):
    _selection = RuleSelection([reweighting.absorb_sign_into_weights], behind=["Conv", "ConvTranspose"])


class AbsorbTransposeIntoMultiThreshold(Transformation):
    _selection = RuleSelection([single.move_transpose_down], at=[kinds.MULTI_THRESHOLD])


class AbsorbTransposeIntoResize(Transformation):
    _selection = RuleSelection([single.move_transpose_down], at=["Resize"])


class AbsorbTransposeIntoFlatten(Transformation):
    _selection = RuleSelection([single.absorb_transpose_into_reshape])


class AbsorbConsecutiveTransposes(Transformation):
    _selection = RuleSelection(
        [STEPS["merge_transposes"].function, STEPS["drop_idle_movement"].function], at=["Transpose"]
    )


class AbsorbScalarMulAddIntoTopK(Transformation):
    _selection = RuleSelection([moves.move_linear_past_ranking])
