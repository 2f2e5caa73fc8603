"""Data movement and Casts: the fewest nodes that put the same elements in the same places."""

from graphport.passes.movement import casts, chains, merges, needless, padding, regions, selection, stacks

__all__ = ["casts", "chains", "merges", "needless", "padding", "regions", "selection", "stacks"]
