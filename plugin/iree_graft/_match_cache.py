"""What patterns have worked out about a module, and for how long it holds."""

from collections.abc import Iterable
from typing import Any

from iree.compiler import ir


class MatchCache(dict[Any, Any]):
    """Its entries hold until the IR changes. Those of `by_op`, under an op's hash, hold for as long as that op."""

    def __init__(self) -> None:
        self.by_op: dict[int, Any] = {}

    def forget(self, new: Iterable[ir.Operation] | None = None) -> None:
        """After a change that made only these ops, which may lie where erased ones did; None for any change."""
        self.clear()
        if new is None:
            self.by_op.clear()
        for op in new or ():
            self.by_op.pop(hash(op), None)
