"""Write example.onnx: a residual block as a channels-last framework exports it, with random weights."""

import numpy as np
import onnx
import onnx.parser

TEXT = """
<ir_version: 8, opset_import: ["": 17]>
example (float[batch, 32, 32, 8] image) => (float[batch, 10] scores) <int64[1] rest = {-1}> {
    a = Transpose <perm = [0, 3, 1, 2]> (image)
    b = Conv <pads = [1, 1, 1, 1]> (a, kernel1)
    c = Transpose <perm = [0, 2, 3, 1]> (b)
    d = Mul(c, scale)
    e = Add(d, offset)
    f = Relu(e)
    g = Transpose <perm = [0, 3, 1, 2]> (f)
    h = Conv <pads = [1, 1, 1, 1]> (g, kernel2)
    i = Transpose <perm = [0, 2, 3, 1]> (h)
    j = Add(i, image)
    k = ReduceMean <axes = [1, 2]> (j)
    count = Shape <end = 1> (k)
    target = Concat <axis = 0> (count, rest)
    l = Reshape(k, target)
    m = MatMul(l, dense)
    scores = Add(m, bias)
}
"""
WEIGHTS = {
    "kernel1": (8, 8, 3, 3),
    "scale": (8,),
    "offset": (8,),
    "kernel2": (8, 8, 3, 3),
    "dense": (8, 10),
    "bias": (10,),
}

model = onnx.parser.parse_model(TEXT)
random = np.random.default_rng(0)
for name, shape in WEIGHTS.items():
    model.graph.initializer.append(
        onnx.numpy_helper.from_array(random.standard_normal(shape, np.float32), name)
    )
onnx.save(model, "example.onnx")
