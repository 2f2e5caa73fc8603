"""The phase of the passes that fit a model to ONNX Runtime."""

from graphport.rewrite import Phase

#: Its passes run one by one, each at its place in the pipeline.
KERNELS = Phase("onnx kernels", priced=False, required=True)
