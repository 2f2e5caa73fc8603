"""Loops: tidying them, and finding the recurrent operators that they spell out.

Steps run in the order of their modules' names, and each prepares the next: a loop is made lean (`cleanup`),
counted (`counting`), and given scan outputs (`filling`) before it is tried as a network (`fusion`) whose
directions may then be joined (`pairing`), and whose results may be read more directly (`results`).
"""

from graphport.passes.recurrent import cleanup, counting, empty, filling, fusion, pairing, results  # noqa: F401
