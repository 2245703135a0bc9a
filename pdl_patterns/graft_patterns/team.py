"""Reductions and scans over a team: the adjacent threads of a workgroup that share one row."""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import iree_graft.language as gl

_RADIX = 4  # values that a thread reads between two barriers
_SUBGROUPS = frozenset({"arithmetic", "shuffle"})


class Monoid(NamedTuple):
    combine: Callable[[Any, Any], Any]
    in_subgroup: str  # the name of the function in `gl`


def _larger(a: Any, b: Any) -> Any:
    return gl.where(b > a, b, a)  # one instruction, as `max` is not; it passes over a NaN in b


def _smaller(a: Any, b: Any) -> Any:
    return gl.where(b < a, b, a)


SUM = Monoid(operator.add, "subgroup_sum")
MAX = Monoid(_larger, "subgroup_max")
MIN = Monoid(_smaller, "subgroup_min")


def reduce(monoid: Monoid, values: list[Any], team: int, threads: int) -> list[Any]:
    """Each scalar combined over the team, in all its threads. The whole workgroup must call it, and not in a loop."""
    if team == 1:
        return values
    dtype = values[0].dtype
    # A subgroup may have any size, so it can serve only where the team is the whole workgroup.
    if team < threads or dtype.bits > 32 or not gl.target().features >= _SUBGROUPS:
        return _exchange(monoid, values, team, threads)[1]
    cells = gl.shared(dtype, len(values), threads)
    values = [getattr(gl, monoid.in_subgroup)(value) for value in values]
    if gl.lane_id() == 0:
        for k, value in enumerate(values):
            cells[k, gl.subgroup_id()] = value
    gl.barrier()
    totals = [cells[k, 0] for k in range(len(values))]
    for other in range(1, gl.subgroup_count()):
        totals = [monoid.combine(total, cells[k, other]) for k, total in enumerate(totals)]
    return totals


def scan(value: Any, team: int, threads: int) -> tuple[Any, Any]:
    """The sum over the team's earlier threads, and over all of them. The whole workgroup must call it."""
    if team == 1:
        return gl.cast(0, value.dtype), value
    (before,), (total,) = _exchange(SUM, [value], team, threads)
    gl.barrier()  # before a loop writes the cells again
    return before, total


def _exchange(monoid: Monoid, totals: list[Any], team: int, threads: int) -> tuple[list[Any], list[Any]]:
    """A butterfly through workgroup memory: each round joins `_RADIX` groups of threads into one."""
    dtype, me = totals[0].dtype, gl.thread_id()
    cells = gl.shared(dtype, 2, len(totals), threads)  # rounds take turns, which saves a barrier in each
    befores = [gl.cast(0, dtype) for _ in totals]
    size, turn = 1, 0
    while size < team:
        radix = min(_RADIX, team // size)
        for k, total in enumerate(totals):
            cells[turn, k, me] = total
        gl.barrier()
        own, first = me // size % radix, me // (size * radix) * (size * radix)
        groups = [[cells[turn, k, first + g * size] for g in range(radix)] for k in range(len(totals))]
        totals = [functools.reduce(monoid.combine, parts) for parts in groups]
        befores = [
            sum([gl.where(g < own, part, 0) for g, part in enumerate(parts[:-1])], before)
            for before, parts in zip(befores, groups, strict=True)
        ]
        size, turn = size * radix, 1 - turn
    return befores, totals
