"""Walks a line of a tensor with vectors, on either target: what softmax, the norms, argmax and cumsum share."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import iree_graft.language as gl
from graft_patterns import shares, team
from graft_patterns.walk_plan import Plan, is_static
from iree_graft import i32

_CACHE_LINE = 64
_AHEAD = 8
_ELEMENT_COST = 12  # in multiply-adds


class Spot(NamedTuple):
    """Where one vector of a line is."""

    position: Any
    width: int
    is_tail: bool  # it may reach past the line's end
    number: int = 0  # in a line that is held in registers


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
    ways: int = 4  # vectors in flight; a power of two

    def _place(self, position: Any) -> tuple[Any, Any, Any]:
        return (self.outer, position, self.column) if self.plan.across else (self.outer, 0, position)

    def over_chunks(self, count: Any) -> "Walk":
        """A walk over the line's first `count` entries in a tensor that has one for each chunk."""
        return self._replace(plan=self.plan._replace(held=False, length=self.plan.chunks), start=0, stop=count)

    def load(self, array: Any, spot: Spot) -> Any:
        outer, middle, last = self._place(spot.position)
        self._look_ahead(array, spot)
        return gl.load(array[outer, middle, last:], spot.width, masked=spot.is_tail or self.is_ragged)

    def store(self, array: Any, spot: Spot, value: Any, epilogue: Any = None) -> None:
        outer, middle, last = self._place(spot.position)
        masked = spot.is_tail or self.is_ragged
        self._look_ahead(array, spot)
        if self.is_active:
            if epilogue is not None:
                value = epilogue(value, outer, middle, last, masked=masked)
            gl.store(array[outer, middle, last:], value, masked=masked)

    def put(self, array: Any, position: Any, value: Any) -> None:
        """Store a result of `reduce`."""
        if self.plan.across:
            gl.store(array[self.outer, position, self.column :], value, masked=self.is_ragged)
        elif self.is_active and self.member == 0:
            array[self._place(position)] = value

    def prefetch(self, array: Any, spot: Spot, units: int, beyond: int) -> None:
        """Ask for this spot of the unit that many further on; along a line, for that many elements beyond it."""
        outer, middle, last = self._place(spot.position)
        ahead = last + (units * spot.width if self.plan.across else units * self.plan.chunk + beyond)
        _prefetch(array, outer, middle, ahead, spot.width)

    def _look_ahead(self, array: Any, spot: Spot) -> None:
        """A CPU's own prefetcher does not follow long strides."""
        if self.plan.across and not self.plan.held and spot.width * array.dtype.bytes >= _CACHE_LINE:
            _prefetch(array, self.outer, spot.position + _AHEAD, self.column, spot.width)

    def positions(self, spot: Spot) -> Any:
        """Each lane's place in its line."""
        first = gl.cast(spot.position, i32)
        return gl.full(spot.width, first) if self.plan.across else first + gl.iota(spot.width)

    def inside(self, spot: Spot, value: Any, otherwise: Any) -> Any:
        return gl.where(self.positions(spot) < gl.cast(self.stop, i32), value, otherwise) if spot.is_tail else value

    def keep(self, source: Source) -> Source:
        """The same values, computed only once if the line is held in registers."""
        if not self.plan.held:
            return source
        values = tuple([source(spot) for spot in self._held_spots()])
        return lambda spot: values[spot.number]

    def _held_spots(self) -> list[Spot]:
        length, step, width = self.plan.length, self.plan.step, self.plan.width
        own = self.member * width
        return [Spot(first + own, width, first + step > length, first // step) for first in gl.unroll(0, length, step)]

    def fold(self, step: Callable[[Any, Spot], Any], state: Any, merge: Callable[[Any, Any], Any] | None = None) -> Any:
        """`state = step(state, spot)` for each spot in order.

        With `merge`, the state is a tuple of vectors, and several of them overlap their latency.
        """
        if self.plan.held:
            return functools.reduce(step, self._held_spots(), state)
        stride, width, start = self.plan.step, self.plan.width, self.start
        own = self.member * width
        count = self.stop - start if is_static(start, self.stop) else max(self.stop - start, 0)
        if merge is not None and not self.plan.across and (not is_static(count) or count >= self.ways * stride):
            stop = start + count // (self.ways * stride) * (self.ways * stride)
            if count >= self.ways * stride:
                state = functools.reduce(merge, self._fold_in_ways(step, state, stop))
            start, count = stop, count % (self.ways * stride)
        if not is_static(count) or count >= stride:
            for first in range(start, start + count // stride * stride, stride):
                state = step(state, Spot(first + own, width, False))
        if stride > 1 and count % stride != 0:
            state = step(state, Spot(start + count // stride * stride + own, width, True))
        return state

    def _fold_in_ways(self, step: Callable[[Any, Spot], Any], state: Any, stop: Any) -> list[Any]:
        stride, width = self.plan.step, self.plan.width
        if self.plan.team > 1:
            states = [state] * self.ways
            for first in range(self.start, stop, self.ways * stride):
                own = first + self.member * width
                states = [step(each, Spot(own + k * stride, width, False)) for k, each in enumerate(states)]
            return states
        # As one long vector, whose instructions LLVM interleaves; it would leave several short ones in a row.
        state = tuple([permute(vector, list(range(width)) * self.ways) for vector in state])
        for first in range(self.start, stop, self.ways * stride):
            state = step(state, Spot(first, self.ways * width, False))
        parts = [list(range(k * width, k * width + width)) for k in range(self.ways)]
        return [tuple([permute(vector, lanes) for vector in state]) for lanes in parts]

    def each(self, visit: Callable[[Spot], None]) -> None:
        def step(nothing: Any, spot: Spot) -> Any:
            visit(spot)
            return nothing

        self.fold(step, (), lambda nothing, _: nothing)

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


def _prefetch(array: Any, outer: Any, middle: Any, last: Any, count: int) -> None:
    for offset in gl.unroll(0, count, _CACHE_LINE // array.dtype.bytes):
        gl.prefetch(array[outer, middle, last + offset :])


def permute(vector: Any, lanes: list[int]) -> Any:
    return gl.pick(vector, vector, lanes)


def for_each_chunk(plan: Plan, outer: Any, chunks: Any, visit: Callable[[Walk], None]) -> None:
    """The kernel's grid: `visit` gets each of the first `chunks` chunks of each line."""
    blocks = max(plan.columns // plan.width, min(plan.columns, 1))
    units = outer * chunks * blocks

    def run(unit: Any, member: Any, is_active: Any) -> None:
        rest, block = (unit, 0) if is_static(blocks) and blocks == 1 else divmod(unit, blocks)
        line, chunk = divmod(rest, chunks) if plan.is_split else (rest, 0)
        start, column = chunk * plan.chunk if plan.is_split else 0, block * plan.width
        stop = min(start + plan.chunk, plan.length) if plan.is_split else plan.length
        if not plan.across or plan.width == 1 or (is_static(plan.columns) and plan.columns % plan.width == 0):
            visit(Walk(plan, line, column, False, chunk, start, stop, member, is_active))
        elif plan.columns < plan.width:
            visit(Walk(plan, line, 0, True, chunk, start, stop, member, is_active))
        else:  # masks are slow, so the last unit also takes a block that overlaps its own and ends at the edge
            edge = max(plan.columns - plan.width, 0)
            for turn in range(gl.where((block == blocks - 1) & (column < edge), 2, 1)):
                visit(Walk(plan, line, gl.where(turn == 0, column, edge), False, chunk, start, stop, member, is_active))

    def run_group(group: Any) -> None:
        thread = gl.thread_id()
        unit = group * each + thread // plan.team
        if each == 1:
            run(group, thread, True)
        elif plan.team > 1:
            run(gl.where(unit < units, unit, 0), thread % plan.team, unit < units)
        elif unit < units:
            run(unit, 0, True)

    each, elements = plan.threads // plan.team, plan.chunk * (plan.width if plan.across else 1)
    for_each_group(gl.cdiv(units, each), (elements + 16) * _ELEMENT_COST, plan.threads, run_group)


def for_each_group(groups: Any, cost: Any, threads: int, visit: Callable[[Any], None]) -> None:
    """The kernel's grid. A GPU's workgroup takes one group; a CPU's a run of them, by their `cost` in multiply-adds."""
    if gl.target().is_gpu:
        for group in gl.grid(groups, threads=threads):
            visit(group)
    else:
        workgroups = shares.count(groups, cost)
        for workgroup in gl.grid(workgroups):
            for group in range(*shares.bounds(workgroup, workgroups, groups)):
                visit(group)
