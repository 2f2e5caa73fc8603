"""Graphs at the edges of their number types, where algebra and machine arithmetic part.

Each makes its own inputs, since the edge lies in the data as much as in the nodes. Each ends in an operator that
brings a small loss into view, as a Softmax does behind a mask, or a Log behind a tail.
"""

from trust.graphs.edges import floats, whole_numbers
from trust.graphs.edges.table import EDGES

__all__ = ["EDGES", "floats", "whole_numbers"]
