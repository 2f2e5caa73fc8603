"""The standard operators that builtins stand for, so that the analyses of values can follow them."""

from graphport.ops import traits
from graphport.ops.ranges import Range, bounds
from graphport.targets.tflite.builtins.table import DOMAIN

_SAME_NAME = traits.kinds("""
    Abs Add Cast Ceil Cos Div Equal Exp Floor Gather Greater Less Log Mul Neg Pow Range Relu Reshape Round Shape
    Sign Sin Slice Softmax Sqrt Squeeze Sub Tanh Tile Transpose""")
_OTHERS = {
    "ARG_MAX": "ArgMax",
    "ARG_MIN": "ArgMin",
    "AVERAGE_POOL_2D": "AveragePool",
    "BROADCAST_TO": "Expand",
    "CONCATENATION": "Concat",
    "DEPTH_TO_SPACE": "DepthToSpace",
    "EXPAND_DIMS": "Unsqueeze",
    "FLOOR_MOD": "Mod",
    "GATHER_ND": "GatherND",
    "GREATER_EQUAL": "GreaterOrEqual",
    "HARD_SWISH": "HardSwish",
    "LESS_EQUAL": "LessOrEqual",
    "LOGISTIC": "Sigmoid",
    "MAXIMUM": "Max",
    "MAX_POOL_2D": "MaxPool",
    "MEAN": "ReduceMean",
    "MINIMUM": "Min",
    "NOT_EQUAL": "Equal",
    "REDUCE_MAX": "ReduceMax",
    "REDUCE_MIN": "ReduceMin",
    "RSQRT": "Reciprocal",  # as far as anyone asks: it has no bounds, and a pole at zero
    "SELECT_V2": "Where",
    "SPACE_TO_DEPTH": "SpaceToDepth",
    "STRIDED_SLICE": "Slice",
    "TOPK_V2": "TopK",
    "WHERE": "NonZero",
    # Their weights lie in other orders, which no analysis of a Gemm relies on.
    **dict.fromkeys(("BATCH_MATMUL", "CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), "Gemm"),
    **dict.fromkeys(("CONV_3D_TRANSPOSE", "TRANSPOSE_CONV"), "Gemm"),
}

traits.COUNTERPARTS.update({f"{DOMAIN}.{kind.upper()}": kind for kind in _SAME_NAME})
traits.COUNTERPARTS.update({f"{DOMAIN}.{name}": kind for name, kind in _OTHERS.items()})
bounds.TRANSFERS[f"{DOMAIN}.SQUARE"] = lambda *_: Range(low=0)
