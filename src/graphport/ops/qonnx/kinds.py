"""The names of QONNX's operators."""

GENERAL = "qonnx.custom_op.general"
CHANNELS_LAST = "qonnx.custom_op.channels_last"

QUANT = f"{GENERAL}.Quant"
INT_QUANT = f"{GENERAL}.IntQuant"
BIPOLAR_QUANT = f"{GENERAL}.BipolarQuant"
TRUNC = f"{GENERAL}.Trunc"
FLOAT_QUANT = f"{GENERAL}.FloatQuant"
MULTI_THRESHOLD = f"{GENERAL}.MultiThreshold"
XNOR_MATMUL = f"{GENERAL}.XnorPopcountMatMul"
IM2COL = f"{GENERAL}.Im2Col"
QUANT_AVG_POOL = f"{GENERAL}.QuantAvgPool2d"
MAX_POOL_NHWC = f"{GENERAL}.MaxPoolNHWC"
QUANT_LSTM = f"{GENERAL}.QuantLSTMCell"
DEBUG_MARKER = f"{GENERAL}.DebugMarker"

LAST_CONV = f"{CHANNELS_LAST}.Conv"
LAST_MAX_POOL = f"{CHANNELS_LAST}.MaxPool"
LAST_BATCH_NORM = f"{CHANNELS_LAST}.BatchNormalization"

#: They round to evenly spaced levels.
STAIRCASES = (QUANT, INT_QUANT, BIPOLAR_QUANT, TRUNC)
QUANTIZERS = (*STAIRCASES, FLOAT_QUANT)
#: Each is a standard operator on data whose channels come last.
STANDARD_OF = {
    LAST_CONV: "Conv",
    LAST_MAX_POOL: "MaxPool",
    LAST_BATCH_NORM: "BatchNormalization",
    MAX_POOL_NHWC: "MaxPool",
}
