"""Control flow: loops, branches, and the lists that loops read and fill."""

from graphport.readers.tensorflow.control import arrays, branches, loops  # noqa: F401
