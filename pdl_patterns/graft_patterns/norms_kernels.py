"""Softmax and the norms, for both targets.

Each picks an origin for a line, sums powers of terms that are measured from it, and scales the terms by those sums.
The origin keeps the sums small: it is the maximum for softmax, and a first estimate of the mean for layer norm.
"""

from dataclasses import dataclass
from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns.team import MAX, SUM
from graft_patterns.tile import exp_nonpositive
from graft_patterns.walk import Source, Spot, Walk, for_each_chunk
from graft_patterns.walk_plan import plan_for
from iree_graft import Out, Tensor, f32

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
A, P, Q, S, CP, CQ = gr.dims("A P Q S CP CQ")

_AHEAD = 1024  # elements; memory's latency is longer than a short line takes
_LOWEST = -3.4028234663852886e38  # not -inf, so that a chunk that is wholly masked sums to 0


@dataclass(frozen=True)
class RmsNorm:
    """The simplest, which the others refine."""

    eps: float = 0.0
    sums = 1
    has_costly_terms = False

    def origin(self, walk: Walk, value: Source, weight: Source, count: Any) -> Any:
        return 0.0

    def summing(self, walk: Walk) -> Walk:
        return walk

    def term(self, x: Any, origin: Any) -> Any:
        return x

    def summands(self, term: Any) -> list[Any]:
        return [term * term]

    def moved(self, sums: list[Any], by: Any, count: Any) -> list[Any]:
        """The sums of `count` terms, had their origin been less `by` that much."""
        return sums

    def scaling(self, sums: list[Any], count: Any) -> Any:
        """The function from a term to the result."""
        scale = 1 / gl.sqrt(sums[0] / count + self.eps)
        return lambda term: term * scale


class LayerNorm(RmsNorm):
    sums = 2

    def origin(self, walk: Walk, value: Source, weight: Source, count: Any) -> Any:
        return walk.reduce(SUM, f32(0), lambda spot: [value(spot) * weight(spot)])[0] * (1 / count)

    def term(self, x: Any, origin: Any) -> Any:
        return x - origin

    def summands(self, term: Any) -> list[Any]:
        return [term, term * term]

    def moved(self, sums: list[Any], by: Any, count: Any) -> list[Any]:
        return [sums[0] + count * by, sums[1] + by * (2 * sums[0] + count * by)]

    def scaling(self, sums: list[Any], count: Any) -> Any:
        mean = sums[0] * (1 / count)
        variance = sums[1] * (1 / count) - mean * mean
        scale = 1 / gl.sqrt(gl.where(variance < 0, 0, variance) + self.eps)
        return lambda term: (term - mean) * scale


class Softmax(RmsNorm):
    has_costly_terms = True

    def origin(self, walk: Walk, value: Source, weight: Source, count: Any) -> Any:
        return walk.reduce(MAX, f32(_LOWEST), lambda spot: [value(spot)])[0]

    def summing(self, walk: Walk) -> Walk:
        return walk._replace(ways=gl.target().vector_registers // 8)  # more exponentials at once would spill

    def term(self, x: Any, origin: Any) -> Any:
        return exp_nonpositive(x - origin)

    def summands(self, term: Any) -> list[Any]:
        return [term]

    def moved(self, sums: list[Any], by: Any, count: Any) -> list[Any]:
        return [sums[0] * exp_nonpositive(by)]

    def scaling(self, sums: list[Any], count: Any) -> Any:
        scale = 1 / sums[0]
        return lambda term: term * scale


class LogSoftmax(Softmax):
    has_costly_terms = False

    def term(self, x: Any, origin: Any) -> Any:
        return x - origin

    def summands(self, term: Any) -> list[Any]:
        return [exp_nonpositive(term)]

    def scaling(self, sums: list[Any], count: Any) -> Any:
        shift = gl.log(sums[0])
        return lambda term: term - shift


def normalize(x: Any, epilogue: Any, norm: RmsNorm, across: bool, target: gr.Target) -> Any:
    """`x` and `epilogue` have the shape that `Plan` describes."""
    plan, parts = plan_for(target, x.shape, across), None
    if plan.is_split:
        middle, last = (plan.chunks, plan.columns) if across else (1, plan.chunks)
        parts = measure_chunks(x, norm, across, S=2 + norm.sums, CP=middle, CQ=last)
    return normalize_lines(x, parts, epilogue, norm, across, U=epilogue.dtype)


@gr.kernel
def measure_chunks(x: Tensor[T, A, P, Q], norm: RmsNorm, across: bool, parts: Out[f32, S, A, CP, CQ]) -> None:
    plan = plan_for(gl.target(), (A, P, Q), across)

    def visit(walk: Walk) -> None:
        count = f32(walk.stop - walk.start)
        origin = norm.origin(walk, lambda spot: f32(walk.load(x, spot)), lambda _: 1, count)
        sums = norm.summing(walk).reduce(
            SUM, f32(0), lambda s: norm.summands(norm.term(f32(walk.load(x, s)), origin)), norm.sums
        )
        for k, value in enumerate([count, origin, *sums]):
            walk.put(parts[k], walk.chunk, gl.full(plan.width, 0.0) + value if across else value)

    for_each_chunk(plan, A, gl.where(plan.chunks > 1, plan.chunks, 0), visit)


@gr.kernel
def normalize_lines(
    x: Tensor[T, A, P, Q],
    parts: Tensor[f32, S, A, CP, CQ] | None,
    epilogue: gr.Epilogue,
    norm: RmsNorm,
    across: bool,
    y: Out[U, A, P, Q],
) -> None:
    plan = plan_for(gl.target(), (A, P, Q), across)
    count = f32(plan.length)
    # The terms wait in the result, which is then in the cache. A GPU would sooner compute them again.
    stashes = norm.has_costly_terms and y.dtype is f32 and not plan.held and not gl.target().is_gpu

    def whole(walk: Walk) -> None:
        value = walk.keep(lambda spot: f32(walk.load(x, spot)))
        origin = norm.origin(walk, value, lambda _: 1, count)
        term = walk.keep(lambda spot: norm.term(value(spot), origin))

        def summands(spot: Spot) -> list[Any]:
            found = term(spot)
            walk.prefetch(x, spot, 1, _AHEAD)
            walk.prefetch(y, spot, 0, _AHEAD)
            if stashes:
                walk.store(y, spot, found)
            return norm.summands(found)

        scaling = norm.scaling(norm.summing(walk).reduce(SUM, f32(0), summands, norm.sums), count)
        walk.each(lambda spot: walk.store(y, spot, scaling(walk.load(y, spot) if stashes else term(spot)), epilogue))

    def from_parts(walk: Walk) -> None:
        others = walk.over_chunks(plan.chunks)

        def part(k: int) -> Source:
            return lambda spot: others.load(parts[k], spot)  # type: ignore[index]

        def moved(spot: Spot) -> list[Any]:
            return norm.moved([part(2 + k)(spot) for k in range(norm.sums)], part(1)(spot) - origin, part(0)(spot))

        origin = norm.origin(others, part(1), part(0), count)
        scaling = norm.scaling(others.reduce(SUM, f32(0), moved, norm.sums), count)
        walk.each(lambda spot: walk.store(y, spot, scaling(norm.term(f32(walk.load(x, spot)), origin)), epilogue))

    for_each_chunk(plan, A, plan.chunks, lambda walk: whole(walk) if plan.chunks == 1 else from_parts(walk))
