"""The phase of the steps that fit a model to ONNX Runtime."""

from graphport.rewrite import Phase

#: Its passes run one by one, each at its place in the pipeline. No rule of it matches its own result.
KERNELS = Phase("onnx kernels", priced=False, required=True)
