"""Walks a line of a tensor with vectors, on either target: what softmax, the norms, argmax and cumsum share."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import iree_graft.language as gl
from graft_patterns import team
from graft_patterns.walk_plan import Plan, is_static
from iree_graft import i32


class Spot(NamedTuple):
    """Where one vector of a line is."""

    position: Any
    is_tail: bool  # it may reach past the line's end
    number: int | None = None  # in a line that is held in registers


Source = Callable[[Spot], Any]


class Walk(NamedTuple):
    """One thread's part in one chunk of a line."""

    plan: Plan
    outer: Any
    column: Any
    is_ragged: bool  # some lanes have no line
    chunk: Any
    start: Any
    stop: Any
    member: Any  # of the team
    is_active: Any  # spare threads go along, for the barriers, and must not write

    def index(self, position: Any) -> tuple[Any, Any, Any]:
        return (self.outer, position, self.column) if self.plan.across else (self.outer, 0, position)

    def over_chunks(self, count: Any) -> "Walk":
        """A walk over the line's first `count` entries in a tensor that has one for each chunk."""
        return self._replace(plan=self.plan._replace(held=False, length=self.plan.chunks), start=0, stop=count)

    def load(self, array: Any, spot: Spot) -> Any:
        outer, middle, last = self.index(spot.position)
        return gl.load(array[outer, middle, last:], self.plan.width, masked=spot.is_tail or self.is_ragged)

    def store(self, array: Any, spot: Spot, value: Any, epilogue: Any = None) -> None:
        outer, middle, last = self.index(spot.position)
        masked = spot.is_tail or self.is_ragged
        if self.is_active:
            if epilogue is not None:
                value = epilogue(value, outer, middle, last, masked=masked)
            gl.store(array[outer, middle, last:], value, masked=masked)

    def put(self, array: Any, position: Any, value: Any) -> None:
        """Store a result of `reduce`."""
        if self.plan.across:
            self.store(array, Spot(position, False), value)
        elif self.is_active and self.member == 0:
            array[self.index(position)] = value

    def prefetch(self, array: Any, spot: Spot) -> None:
        """Ask for what the next unit will need at this spot."""
        outer, middle, last = self.index(spot.position)
        gl.prefetch(array[outer, middle, last + (self.plan.width if self.plan.across else self.plan.chunk) :])

    def positions(self, spot: Spot) -> Any:
        """Each lane's place in its line."""
        first = gl.cast(spot.position, i32)
        return gl.full(self.plan.width, first) if self.plan.across else first + gl.iota(self.plan.width)

    def inside(self, spot: Spot, value: Any, otherwise: Any) -> Any:
        return gl.where(self.positions(spot) < gl.cast(self.stop, i32), value, otherwise) if spot.is_tail else value

    def keep(self, source: Source) -> Source:
        """The same values, computed only once if the line is held in registers."""
        if not self.plan.held:
            return source
        values = tuple([source(spot) for spot in self._held_spots()])
        return lambda spot: values[spot.number]

    def _held_spots(self) -> list[Spot]:
        length, step = self.plan.length, self.plan.step
        own = self.member * self.plan.width
        return [Spot(first + own, first + step > length, first // step) for first in gl.unroll(0, length, step)]

    def fold(self, step: Callable[[Any, Spot], Any], state: Any, merge: Callable[[Any, Any], Any] | None = None) -> Any:
        """`state = step(state, spot)` for each spot in order. With `merge`, several states overlap their latency."""
        if self.plan.held:
            return functools.reduce(step, self._held_spots(), state)
        stride, own, start = self.plan.step, self.member * self.plan.width, self.start
        count = self.stop - start if is_static(start, self.stop) else max(self.stop - start, 0)
        if merge is not None and not self.plan.across and not (is_static(count) and count < 8 * stride):
            states = [state] * 4
            for first in range(start, start + count // (4 * stride) * (4 * stride), 4 * stride):
                states = [step(each, Spot(first + k * stride + own, False)) for k, each in enumerate(states)]
            state = merge(merge(states[0], states[1]), merge(states[2], states[3]))
            start, count = start + count // (4 * stride) * (4 * stride), count % (4 * stride)
        if not is_static(count) or count >= stride:
            for first in range(start, start + count // stride * stride, stride):
                state = step(state, Spot(first + own, False))
        if stride > 1 and count % stride != 0:
            state = step(state, Spot(start + count // stride * stride + own, True))
        return state

    def each(self, visit: Callable[[Spot], None]) -> None:
        self.fold(lambda state, spot: (visit(spot), state)[1], ())

    def reduce(self, monoid: team.Monoid, neutral: Any, source: Source, count: int = 1) -> list[Any]:
        """`source` gives `count` vectors; each is combined over the chunk. `neutral` is a typed scalar."""

        def merge(these: Any, those: Any) -> Any:
            return tuple([monoid.combine(a, b) for a, b in zip(these, those, strict=True)])

        def step(totals: Any, spot: Spot) -> Any:
            return merge(totals, [self.inside(spot, value, neutral) for value in source(spot)])

        return self.join(monoid, list(self.fold(step, (gl.full(self.plan.width, neutral),) * count, merge)))

    def join(self, monoid: team.Monoid, vectors: list[Any]) -> list[Any]:
        """Combine the lanes and threads that share a line."""
        if self.plan.across:
            return vectors
        distance = self.plan.width // 2
        while distance:
            vectors = [monoid.combine(v, permute(v, [i ^ distance for i in range(v.width)])) for v in vectors]
            distance //= 2
        return team.reduce(monoid, [vector[0] for vector in vectors], self.plan.team, self.plan.threads)


def permute(vector: Any, lanes: list[int]) -> Any:
    return gl.pick(vector, vector, lanes)


def for_each_chunk(plan: Plan, outer: Any, chunks: Any, visit: Callable[[Walk], None]) -> None:
    """The kernel's grid: `visit` gets each of the first `chunks` chunks of each line."""
    blocks = gl.cdiv(plan.columns, plan.width)
    units = outer * chunks * blocks

    def run(unit: Any, member: Any, is_active: Any) -> None:
        rest, block = (unit, 0) if is_static(blocks) and blocks == 1 else divmod(unit, blocks)
        line, chunk = divmod(rest, chunks) if plan.is_split else (rest, 0)
        start, column = chunk * plan.chunk if plan.is_split else 0, block * plan.width
        stop = min(start + plan.chunk, plan.length) if plan.is_split else plan.length
        fits = not plan.across or plan.width == 1 or (is_static(plan.columns) and plan.columns % plan.width == 0)
        if fits or column + plan.width <= plan.columns:
            visit(Walk(plan, line, column, False, chunk, start, stop, member, is_active))
        else:
            visit(Walk(plan, line, column, True, chunk, start, stop, member, is_active))

    for group in gl.grid(gl.cdiv(units, plan.units_each), threads=plan.threads):
        first, thread = group * plan.units_each, gl.thread_id()
        if not gl.target().is_gpu:
            for unit in range(first, min(first + plan.units_each, units)):
                run(unit, 0, True)
        elif plan.team == plan.threads:
            run(group, thread, True)
        elif plan.team == 1:
            if first + thread < units:
                run(first + thread, 0, True)
        else:
            unit = first + thread // plan.team
            run(gl.where(unit < units, unit, 0), thread % plan.team, unit < units)
