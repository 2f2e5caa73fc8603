"""Several operators that one standard operator can do."""

from graphport.passes.fusion import activations, matrices, normalizations, padding, rectifiers, reshaped
from graphport.rewrite import steps

STEPS = steps(
    activations.fuse_gelu,
    activations.fuse_hard_swish,
    activations.fuse_hard_sigmoid,
    activations.fuse_mish,
    activations.fuse_swish,
    activations.fuse_leaky_relu,
    activations.fuse_sigmoid,
    matrices.transpose_inside_gemm,
    normalizations.fuse_layer_norm,
    normalizations.fuse_distributed_layer_norm,
    normalizations.fuse_rms_norm,
    normalizations.fuse_softmax,
    padding.fuse_pad,
    rectifiers.fuse_prelu,
    reshaped.fuse_upsampling,
    reshaped.fuse_reshaped_layer_norm,
)
#: Tried after the steps of every family.
LATE = steps(
    matrices.fuse_gemm,
)
