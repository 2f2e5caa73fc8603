"""The handlers, one module per family. Importing a module registers its operators."""

from graphport.readers.tensorflow.operators import (  # noqa: F401
    arithmetic,
    blocks,
    cells,
    convolutions,
    detection,
    gradients,
    indexing,
    normalization,
    pools,
    quantization,
    reductions,
    resizing,
    shapes,
    slicing,
    spectra,
    state,
    tails,
)
