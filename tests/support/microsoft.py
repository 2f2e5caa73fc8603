"""One small model for each operator of ONNX Runtime's own domain, and for each form that it takes."""

from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

_RANDOM = np.random.default_rng(0)


class Fed:
    """An operand that is an input of the model. Any other array is stored in it."""

    def __init__(self, array):
        self.array = array


def f(*shape):
    return _RANDOM.standard_normal(shape).astype(np.float32)


def x(*shape):
    return Fed(f(*shape))


def u8(*shape):
    return _RANDOM.integers(0, 256, shape).astype(np.uint8)


def i8(*shape):
    """Small enough that no x86 kernel saturates."""
    return _RANDOM.integers(-63, 64, shape).astype(np.int8)


def steps(*shape):
    return _RANDOM.uniform(0.005, 0.02, shape).astype(np.float32)


def i32(numbers):
    return Fed(np.array(numbers, np.int32))


def scale(step, zero, dtype=np.uint8):
    return np.array(step, np.float32), np.array(zero, dtype)


def codes(*shape):
    return Fed(u8(*shape)), *scale(0.02, 120)


@dataclass
class Case:
    kind: str
    operands: tuple
    attributes: dict
    outputs: tuple = ("y",)
    #: What the comparison with ONNX Runtime allows.
    allowed: dict = field(default_factory=dict)

    @property
    def feeds(self):
        return {f"x{i}": each.array for i, each in enumerate(self.operands) if isinstance(each, Fed)}

    @property
    def model(self):
        names = ["" if each is None else f"x{i}" for i, each in enumerate(self.operands)]
        domain = "" if self.kind == "SimplifiedLayerNormalization" else "com.microsoft"
        graph = helper.make_graph(
            [helper.make_node(self.kind, names, self.outputs, domain=domain, **self.attributes)],
            "g",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
                for name, a in self.feeds.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in self.outputs if name],
            [
                numpy_helper.from_array(each, name)
                for name, each in zip(names, self.operands, strict=True)
                if isinstance(each, np.ndarray)
            ],
        )
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


CASES = []
ONE_STEP, DYNAMIC = {"absolute": 1}, {"tolerance": 0.02}


def case(kind, *operands, outputs=("y",), allowed=None, **attributes):
    CASES.append(Case(kind, operands, attributes, outputs, allowed or {}))


# Layers, activations and normalizations
_CONV = x(1, 3, 6, 6), f(4, 3, 3, 3), f(4)
case("FusedConv", *_CONV, activation="Relu", pads=[1, 1, 1, 1])
case("FusedConv", *_CONV, x(1, 4, 4, 4), activation="Clip", activation_params=[-1.0, 2.0])
case("FusedConv", *_CONV, activation="HardSigmoid", activation_params=[0.3, 0.4])
case("FusedConv", *_CONV, activation="LeakyRelu", activation_params=[0.3])
case("FusedGemm", x(2, 3), f(4, 3), f(4), transB=1, alpha=0.5, activation="LeakyRelu", activation_alpha=0.2)
case("FusedGemm", x(2, 3), f(3, 4), activation="Tanh")
case("FusedMatMul", x(2, 4, 3), x(2, 5, 4), transA=1, transB=1, alpha=0.25)
case("FusedMatMul", x(3, 2, 4), x(4, 2, 5), transBatchA=1, transBatchB=1)
case("FusedMatMul", x(4, 2, 3), x(2, 4, 5), transBatchA=1, transA=1)
case("TransposeMatMul", x(3, 4), f(5, 4), transB=1)
case("Gelu", x(2, 8))
case("BiasGelu", x(2, 8), f(8))
case("FastGelu", x(2, 8), f(8))
case("QuickGelu", x(2, 8))
_WITH_SUM = "y", "", "", "sum"
case("SkipLayerNormalization", x(2, 3, 8), x(2, 3, 8), f(8), f(8), f(8), outputs=_WITH_SUM, epsilon=0.1)
case("SkipLayerNormalization", x(2, 3, 8), x(3, 8), f(8))
case("SkipSimplifiedLayerNormalization", x(2, 3, 8), x(2, 3, 8), f(8), f(8), outputs=_WITH_SUM, epsilon=0.1)
case("SimplifiedLayerNormalization", x(2, 3, 8), f(3, 8), axis=1, epsilon=0.1)
_IDS, _SEGMENTS, _MASK = i32([[1, 4, 2], [0, 3, 3]]), i32([[0, 0, 1], [0, 1, 1]]), i32([[1, 1, 1], [1, 1, 0]])
_TABLES = f(5, 8), f(6, 8), f(2, 8), f(8), f(8)
case("EmbedLayerNormalization", _IDS, _SEGMENTS, *_TABLES, _MASK, outputs=("y", "counts", "sum"))
case(
    "EmbedLayerNormalization",
    _IDS,
    None,
    *_TABLES[:2],
    None,
    *_TABLES[3:],
    None,
    _IDS,
    outputs=("y", "counts"),
)

# Static quantization
_OUT = scale(0.03, 100)
case("QLinearAdd", *codes(2, 8), *codes(8), *_OUT, allowed=ONE_STEP)
case("QLinearMul", *codes(2, 8), u8(8), *scale(0.01, 3), *_OUT, allowed=ONE_STEP)
case("QLinearAdd", Fed(i8(8)), steps(), i8(), i8(8), steps(), i8(), steps(), i8(), allowed=ONE_STEP)
case("QLinearSigmoid", *codes(2, 8), *scale(1 / 256, 0), allowed=ONE_STEP)
case("QLinearLeakyRelu", *codes(2, 8), *_OUT, alpha=0.2, allowed=ONE_STEP)
case("QLinearSoftmax", *codes(2, 3, 4), *scale(1 / 256, 0), axis=1, opset=13, allowed=ONE_STEP)
case("QLinearSoftmax", *codes(2, 3, 4), *scale(1 / 256, 0), axis=1, opset=11, allowed=ONE_STEP)
case("QLinearAveragePool", *codes(1, 2, 4, 4), *_OUT, kernel_shape=[2, 2], allowed=ONE_STEP)
case("QLinearGlobalAveragePool", *codes(1, 4, 4, 2), *_OUT, channels_last=1, allowed=ONE_STEP)
case("QLinearConcat", *_OUT, *codes(2, 3), Fed(u8(2, 2)), *_OUT, axis=1, allowed=ONE_STEP)
case("QLinearWhere", Fed(f(2, 3) > 0), *codes(2, 3), *codes(2, 3), *_OUT, allowed=ONE_STEP)
_KERNEL = i8(4, 2, 3, 3), *scale(0.002, 0, np.int8)
case("QLinearConv", *codes(1, 5, 5, 2), *_KERNEL, *_OUT, channels_last=1, allowed=ONE_STEP)
case("NhwcMaxPool", Fed(u8(1, 4, 4, 2)), kernel_shape=[2, 2])
_MATRIX, _BIAS = (i8(4, 8), steps(4), np.zeros(4, np.int8)), np.array([900, -700, 0, 50], np.int32)
case("QGemm", *codes(2, 8), *_MATRIX, _BIAS, *_OUT, transB=1, alpha=0.5, allowed=ONE_STEP)
case("QGemm", *codes(8, 2), i8(8, 4), *_MATRIX[1:], _BIAS, transA=1)
case("QuantizeLinear", x(2, 8), *scale(0.001, 0, np.int16), allowed=ONE_STEP)
case("DequantizeLinear", Fed(u8(2, 3)), steps(3), u8(3), axis=1)
case("MatMulIntegerToFloat", Fed(u8(2, 8)), i8(8, 4), steps(), steps(4), u8(), None, f(4))
_CODED = (
    u8(5, 8),
    u8(6, 8),
    u8(2, 8),
    u8(8),
    u8(8),
    _MASK,
    *(steps() for _ in range(5)),
    *(u8() for _ in range(5)),
)
case("QEmbedLayerNormalization", _IDS, _SEGMENTS, *_CODED, outputs=("y", "counts"), epsilon=1e-5)

# Dynamic range
case("DynamicQuantizeMatMul", x(2, 3, 16), i8(16, 4), steps(4), None, f(4), allowed=DYNAMIC)
case("DynamicQuantizeMatMul", x(3, 16), u8(16, 4), *scale(0.01, 100), allowed=DYNAMIC)
for _count, _direction, _shape in ((1, "reverse", (1,)), (2, "bidirectional", (2, 16))):
    _SCALES = (steps(*_shape), np.zeros(_shape, np.int8)) * 2
    _OPERANDS = (
        x(5, 2, 6),
        i8(_count, 6, 16),
        i8(_count, 4, 16),
        f(_count, 32),
        None,
        x(_count, 2, 4),
        None,
        None,
    )
    _OPTIONS = {"hidden_size": 4, "direction": _direction, "outputs": ("y", "h", "c")}
    case("DynamicQuantizeLSTM", *_OPERANDS, *_SCALES, **_OPTIONS, allowed={"tolerance": 0.03})

# Weights in blocks
_BLOCKS = {"K": 96, "N": 16, "block_size": 32}
_PACKED, _SIGNED_STEPS = u8(16, 3, 16), steps(48) * np.sign(f(48))
case("MatMulNBits", x(2, 3, 96), _PACKED, _SIGNED_STEPS, **_BLOCKS)
case("MatMulNBits", x(3, 96), _PACKED, steps(16, 3), u8(16, 2), None, f(16), **_BLOCKS)
case("MatMulNBits", x(3, 96), _PACKED, steps(16, 3), 8 + f(16, 3), **_BLOCKS)
case("MatMulNBits", x(3, 96), _PACKED, steps(48), None, np.arange(96, dtype=np.int32) % 3, **_BLOCKS)
case("MatMulNBits", x(3, 80), _PACKED, steps(48), **_BLOCKS | {"K": 80})
case("MatMulNBits", x(3, 96), u8(16, 3, 32), steps(48), u8(16, 3), **_BLOCKS, bits=8)
case("MatMulNBits", x(3, 96), u8(16, 3, 8), steps(48), **_BLOCKS, bits=2)
case(
    "MatMulNBits",
    x(2, 3, 96),
    _PACKED,
    _SIGNED_STEPS,
    u8(16, 2),
    **_BLOCKS,
    accuracy_level=4,
    allowed=DYNAMIC,
)
_ROWS, _INT4 = Fed(np.array([[3, -1], [0, 3]])), helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4)
_UINT4 = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.UINT4)
case("GatherBlockQuantized", (i8(16, 64) // 8).astype(_INT4), _ROWS, steps(16, 2), block_size=32)
_UNSIGNED = (u8(16, 64) // 16).astype(_UINT4)
case("GatherBlockQuantized", _UNSIGNED, _ROWS, steps(16, 2), _UNSIGNED[:, :2].copy(), block_size=32)
case("GatherBlockQuantized", _UNSIGNED, _ROWS, steps(16, 2), block_size=32)
case("GatherBlockQuantized", u8(16, 48), _ROWS, steps(16, 3), u8(16, 2), block_size=32)
case("GatherBlockQuantized", u8(16, 64), _ROWS, steps(16, 2), block_size=32, bits=8)

# Attention
_ANGLES = f(12, 4)
_TURNS, _PLACES = (np.cos(_ANGLES), np.sin(_ANGLES)), Fed(np.array([[0, 1, 2], [5, 7, 6]]))
case("RotaryEmbedding", x(2, 3, 16), _PLACES, *_TURNS)
case("RotaryEmbedding", x(2, 2, 3, 8), Fed(np.array([4])), *_TURNS, interleaved=1)
case("RotaryEmbedding", x(2, 3, 24), _PLACES, *_TURNS, num_heads=2, rotary_embedding_dim=8)
_PROJECTION = x(2, 3, 8), f(8, 24) / 3, f(24)
for _mask in (None, _MASK, i32([3, 2]), i32([3, 2, 1, 0]), i32(f(2, 3, 3) > -1)):
    case("Attention", *_PROJECTION, _mask, num_heads=2)
_LONG_MASK = i32([[1, 1, 1, 1, 1], [0, 1, 1, 0, 1]])
case(
    "Attention",
    *_PROJECTION,
    _LONG_MASK,
    x(2, 2, 2, 2, 4),
    num_heads=2,
    unidirectional=1,
    outputs=("y", "now"),
)
case(
    "Attention", *_PROJECTION, None, None, x(1, 2, 3, 3), num_heads=2, scale=0.3, qkv_hidden_sizes=[6, 6, 12]
)
case("QAttention", Fed(u8(2, 3, 8)), i8(8, 24), f(24), steps(), steps(24), _MASK, u8(), num_heads=2)
case("MultiHeadAttention", x(2, 3, 8), x(2, 5, 8), x(2, 5, 12), f(28), _LONG_MASK, x(2, 2, 3, 5), num_heads=2)
case("MultiHeadAttention", x(2, 3, 8), x(2, 2, 5, 4), x(2, 2, 5, 4), f(24), num_heads=2)
_WITH_CACHE = "y", "keys", "values"
_PAST = None, None, None, x(2, 2, 2, 4), x(2, 2, 2, 4)
case(
    "MultiHeadAttention",
    *(x(2, 3, 8) for _ in "qkv"),
    *_PAST,
    num_heads=2,
    unidirectional=1,
    outputs=_WITH_CACHE,
)
_GROUPS, _WIDE_ANGLES = {"num_heads": 4, "kv_num_heads": 2, "outputs": _WITH_CACHE}, f(12, 8)
_WIDE_TURNS = np.cos(_WIDE_ANGLES), np.sin(_WIDE_ANGLES)
case("GroupQueryAttention", x(2, 3, 64), x(2, 3, 32), x(2, 3, 32), None, None, i32([2, 2]), i32(3), **_GROUPS)
_CACHE = x(2, 2, 4, 16), x(2, 2, 4, 16)
case(
    "GroupQueryAttention",
    x(2, 1, 128),
    None,
    None,
    *_CACHE,
    i32([4, 2]),
    i32(5),
    *_WIDE_TURNS,
    do_rotary=1,
    **_GROUPS,
)
_CHUNK = x(1, 2, 64), x(1, 2, 32), x(1, 2, 32), x(1, 2, 8, 16), x(1, 2, 8, 16), i32([5]), i32(6)
case("GroupQueryAttention", *_CHUNK, local_window_size=3, softcap=2.0, **_GROUPS)
