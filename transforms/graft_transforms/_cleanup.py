"""Replacing and erasing at the end of a pass.

The passes erase nothing while they work: their caches are keyed by value, and MLIR reuses the
address of an erased op.
"""

from __future__ import annotations

from collections.abc import Sequence

from iree.compiler import ir

from graft_transforms._views import BUFFERS, VIEWS
from graft_transforms.codegen import all_ops, is_unused

_ARITHMETIC = ("addi", "cmpi", "constant", "divui", "muli", "select")
_PURE = VIEWS | {*BUFFERS, "affine.apply", "util.sizeof", *(f"arith.{name}" for name in _ARITHMETIC)}


def sweep(root: ir.Operation) -> None:
    """Erases the buffers, views and index arithmetic under `root` that nothing uses."""
    for op in reversed(all_ops(root)):
        if op.name in _PURE and is_unused(op):
            op.erase()


class Replacements:
    """Values and ops to replace. Until `apply`, new ops may still be built on the old values."""

    def __init__(self) -> None:
        self._values: dict[ir.Value, ir.Value] = {}
        self._ops: list[ir.OpView] = []

    def add(self, old: ir.Value, new: ir.Value) -> None:
        self._values[old] = new

    def add_op(self, op: ir.OpView, values: Sequence[ir.Value]) -> None:
        self._values.update(zip(op.results, values, strict=True))
        self._ops.append(op)

    def apply(self) -> None:
        for old, new in self._values.items():
            while new in self._values:
                new = self._values[new]
            old.replace_all_uses_with(new)
        for op in self._ops:
            op.erase()
