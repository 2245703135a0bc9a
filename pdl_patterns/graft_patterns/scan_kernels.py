"""Cumulative sums and argmax, for both targets. A long line takes two dispatches: its chunks first, then the whole."""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import team
from graft_patterns.walk import Spot, Walk, for_each_chunk, permute
from graft_patterns.walk_plan import Plan, plan_for
from iree_graft import Out, Tensor, i32

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
V = TypeVar("V", bound=Any)
A, P, Q, CP, CQ = gr.dims("A P Q CP CQ")

_LAST = (1 << 31) - 1


def _per_chunk(plan: Plan, chunks: Any) -> dict[str, Any]:
    return {"CP": chunks, "CQ": plan.columns} if plan.across else {"CP": 1, "CQ": chunks}


def cumsum(x: Any, epilogue: Any, across: bool, target: gr.Target) -> Any:
    """`x` and `epilogue` have the shape that `Plan` describes. Narrow types are summed in 32 bits."""
    plan = plan_for(target, x.shape, across, scans=True)
    totals = sum_chunks(x, across, U=x.dtype.carrier, **_per_chunk(plan, plan.chunks)) if plan.is_split else None
    return running_sums(x, totals, epilogue, across, U=epilogue.dtype)


@gr.kernel
def sum_chunks(x: Tensor[T, A, P, Q], across: bool, totals: Out[U, A, CP, CQ]) -> None:
    """No chunk comes after the last, so its total is left out."""
    plan, wide = plan_for(gl.target(), (A, P, Q), across, scans=True), totals.dtype

    def visit(walk: Walk) -> None:
        (total,) = walk.reduce(team.SUM, wide(0), lambda spot: [wide(walk.load(x, spot))])
        walk.put(totals, walk.chunk, total)

    for_each_chunk(plan, A, plan.chunks - 1, visit)


@gr.kernel
def running_sums(
    x: Tensor[T, A, P, Q], totals: Tensor[V, A, CP, CQ] | None, epilogue: gr.Epilogue, across: bool, y: Out[U, A, P, Q]
) -> None:
    plan, wide = plan_for(gl.target(), (A, P, Q), across, scans=True), x.dtype.carrier

    def visit(walk: Walk) -> None:
        def step(carry: Any, spot: Spot) -> Any:
            sums = wide(walk.load(x, spot))
            if across:
                walk.store(y, spot, carry + sums, epilogue)
                return carry + sums
            sums = _scan_lanes(sums)
            before, total = team.scan(sums[-1], plan.team, plan.threads)
            walk.store(y, spot, carry + (sums if plan.team == 1 else before + sums), epilogue)
            return carry + gl.full(plan.width, total)

        carry = gl.full(plan.width, wide(0))
        if totals is not None:
            earlier = walk.over_chunks(walk.chunk)
            carry += earlier.reduce(team.SUM, wide(0), lambda spot: [earlier.load(totals, spot)])[0]
        walk.fold(step, carry)

    for_each_chunk(plan, A, plan.chunks, visit)


def _scan_lanes(vector: Any) -> Any:
    """Sklansky's scan, whose shuffles mostly stay within a register's 128-bit parts."""
    lanes, size = range(vector.width), 1
    while size < vector.width:
        carried = permute(vector, [i // (2 * size) * 2 * size + size - 1 for i in lanes])
        vector += gl.where(gl.iota(vector.width) & size != 0, carried, 0)
        size *= 2
    return vector


@dataclass(frozen=True)
class Search:
    largest: bool
    across: bool
    keeps_nan: bool  # in the value, as `maximumf` does. The position always passes over NaN, as IREE's op does.


def extreme(x: Any, search: Search, index_type: Any, target: gr.Target) -> Any:
    """Each line's largest or smallest value, and where it first is, with a size of 1 in the line's place."""
    plan, places = plan_for(target, x.shape, search.across), None
    if plan.is_split:
        x, places = find_extreme(x, None, search, False, U=i32, **_per_chunk(plan, plan.chunks))
    return find_extreme(x, places, search, True, U=index_type, **_per_chunk(plan, 1))


@gr.kernel
def find_extreme(
    x: Tensor[T, A, P, Q],
    places: Tensor[i32, A, P, Q] | None,
    search: Search,
    is_final: bool,
    values: Out[T, A, CP, CQ],
    indices: Out[U, A, CP, CQ],
) -> None:
    """`places` stand for the positions, and come from the chunks' pass. Their sign bit tells of a NaN in the chunk."""
    plan, wide = plan_for(gl.target(), (A, P, Q), search.across, not is_final), x.dtype.carrier
    monoid, worst = team.MAX if search.largest else team.MIN, wide(_limits(x.dtype)[not search.largest])
    keeps_nan = search.keeps_nan and x.dtype.is_float

    def visit(walk: Walk) -> None:
        def step(state: Any, spot: Spot) -> Any:
            value = walk.inside(spot, wide(walk.load(x, spot)), worst)
            if places is None:
                place, flag = walk.positions(spot), gl.where(gl.isnan(value), i32(-1), 0)
            else:
                flag = walk.inside(spot, walk.load(places, spot), 0)
                place = flag & _LAST
            is_better = value > state[0] if search.largest else value < state[0]
            return monoid.combine(state[0], value), gl.where(is_better, place, state[1]), state[2] | flag

        def merge(a: Any, b: Any) -> Any:
            best = monoid.combine(a[0], b[0])
            return best, min(gl.where(a[0] == best, a[1], _LAST), gl.where(b[0] == best, b[1], _LAST)), a[2] | b[2]

        zeros = gl.full(plan.width, i32(0))
        bests, found, flags = walk.fold(step, (gl.full(plan.width, worst), zeros, zeros), merge)
        (best,) = walk.join(monoid, [bests])
        first, *flag = walk.join(team.MIN, [gl.where(bests == best, found, _LAST), *[flags] * keeps_nan])
        if keeps_nan and is_final:
            best = gl.where(flag[0] < 0, math.nan, best)
        elif keeps_nan:
            first |= flag[0] & ~_LAST
        walk.put(values, walk.chunk, best)
        walk.put(indices, walk.chunk, first)

    for_each_chunk(plan, A, plan.chunks, visit)


def _limits(dtype: gr.DType) -> tuple[Any, Any]:
    if dtype.is_float:
        return -math.inf, math.inf
    low = -(1 << dtype.bits - 1) if dtype.is_signed else 0
    return low, low + (1 << dtype.bits) - 1
