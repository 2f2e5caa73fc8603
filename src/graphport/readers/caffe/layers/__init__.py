"""The built-in layers, a module per family. The first line of each docstring is the layer's row in the docs."""

from graphport.readers.caffe.layers import (  # noqa: F401
    activations,
    arithmetic,
    arrangement,
    detection,
    linear,
    normalization,
    pooling,
    recurrent,
    regions,
    resampling,
    selection,
)
