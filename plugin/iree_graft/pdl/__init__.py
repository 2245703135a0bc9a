"""Rules in PDL, MLIR's pattern language: read from a spec, or built in Python."""

from iree_graft.pdl._builder import Builder, pattern
from iree_graft.pdl._export import export
from iree_graft.pdl._spec import load

__all__ = ["Builder", "export", "load", "pattern"]
