"""How a CPU kernel's work is shared among workgroups, so that all cores finish together.

IREE hands out workgroups in order, eight at a time, and a core that has waited 10 µs for the others falls asleep.
So the shares shrink: the first ones are long, which keeps their data in one core's cache, and the last are tiny.
"""

from typing import Any

import iree_graft.language as gl

MOST = 512
_CLAIM = 8
_GRAIN = 1 << 18  # multiply-adds that are worth a claim


def count(units: Any, cost: Any) -> Any:
    """The workgroups for that many units of work, of `cost` multiply-adds each."""
    claims = min(units * cost // _GRAIN, 2 * units, MOST // _CLAIM)
    return gl.where(claims < 2, 1, claims * _CLAIM)


def bounds(workgroup: Any, workgroups: Any, units: Any) -> tuple[Any, Any]:
    """The first unit of this workgroup, and of the next."""

    def first(number: Any) -> Any:
        left = max(workgroups - number, 0)
        return max(units - gl.cdiv(units * left * left, workgroups * workgroups), 0)

    return first(workgroup), first(workgroup + 1)
