"""One workgroup's tile of a matrix product, for the matmul, convolution and attention kernels on GPUs.

Each thread keeps a block of sums in registers. Operands pass through workgroup memory in the order in which they
lie in their buffers, so that every access on the way is a vector and no transpose is needed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import iree_graft.language as gl
from graft_patterns.operands_vulkan import QUAD, Operand, receive, request
from iree_graft import f32


@dataclass(frozen=True)
class Tiling:
    down: int  # threads
    across: int
    rows: int  # for each thread
    columns: int
    depth: int  # of one step
    slices: int = 1  # groups of threads that split each step's depth
    staged: bool = True

    @property
    def height(self) -> int:
        return self.down * self.rows

    @property
    def width(self) -> int:
        return self.across * self.columns

    @property
    def threads(self) -> int:
        return self.down * self.across * self.slices

    @property
    def cost(self) -> int:
        """Of one tile for each unit of depth, in multiplications: those, loads to registers, and loads from buffers."""
        loads = self.down * self.across * (self.rows + self.columns)
        return (self.height * self.width + loads + 8 * (self.height + self.width)) * (2 if self.staged else 3) // 2

    def halves(self, along_depth: tuple[bool, bool]) -> int:
        return 0

    def floats(self, along_depth: tuple[bool, bool]) -> int:
        """The workgroup memory that it needs, for operands that lie so."""
        stage = stage_size(self.height, self.depth, along_depth[0]) + stage_size(self.width, self.depth, along_depth[1])
        return max(2 * stage * self.staged, self.slices * self.height * self.width * (self.slices > 1))


def stage_size(extent: int, depth: int, along_depth: bool) -> int:
    """Lines along the depth are an odd number of quads apart, which puts eight neighbours in different banks."""
    return extent * (depth + QUAD * along_depth)


def place(tiling: Tiling, split_first: bool = False) -> tuple[Any, Any, Any]:
    """This thread's number down, across and among the slices. With `split_first`, neighbours differ in the last."""
    thread, plane = gl.thread_id(), tiling.down * tiling.across
    part, thread = divmod(thread, plane) if not split_first else divmod(thread, tiling.slices)[::-1]
    # Pairs of threads share columns and every second one shares rows: workgroup memory serves that twice as fast.
    pair = min(2, tiling.down)
    return thread // (pair * tiling.across) * pair + thread % pair, thread // pair % tiling.across, part


def offset(threads: int, thread: Any, item: int) -> Any:
    """Where in the tile a thread's row or column is. They come in quads, interleaved with other threads'."""
    return thread * QUAD + (item // QUAD * threads * QUAD + item % QUAD)


def zeros(tiling: Tiling) -> Any:
    """A thread's sums: for each row, quads of columns."""
    return [[gl.full(QUAD, 0.0) for _ in range(tiling.columns // QUAD)] for _ in range(tiling.rows)]


class _Side(NamedTuple):
    """An operand, and this thread's part in it."""

    operand: Operand
    first: Any  # the tile's first row or column
    threads: int  # along that axis
    thread: Any
    items: int  # rows or columns for each thread

    @property
    def extent(self) -> int:
        return self.threads * self.items


def _stage_size(side: _Side, tiling: Tiling) -> int:
    return stage_size(side.extent, tiling.depth, side.operand.along_depth) * side.operand.staged


def _fetch(side: _Side, tiling: Tiling, start: Any, depth: Any) -> list[tuple[Any, Any]]:
    """This thread's share of the step from `start` on: quads, each with its place in a stage."""
    quads, found = side.extent * tiling.depth // QUAD * side.operand.staged, []
    thread = gl.thread_id() % max(quads, 1) if quads < tiling.threads else gl.thread_id()
    for done in gl.unroll(0, quads, tiling.threads):
        if side.operand.along_depth:
            # The lines of a quad lie a quarter of the stage apart, so that neighbouring threads read neighbours.
            line, k = thread // (tiling.depth // QUAD) + done // (tiling.depth // QUAD), thread * QUAD % tiling.depth
            outer = line % (side.extent // QUAD) * QUAD + line // (side.extent // QUAD)
            at = line * (tiling.depth + QUAD) + k
        else:
            at = thread * QUAD + done * QUAD
            k, outer = divmod(at, side.extent)
        found.append((at, request(side.operand, side.first + outer, start + k, QUAD, depth, tiling.depth)))
    return found


def _stage(side: _Side, tiling: Tiling, stage: Any, quads: list[tuple[Any, Any]]) -> None:
    count = side.extent * tiling.depth // QUAD
    for at, quad in quads:
        if count >= tiling.threads or gl.thread_id() < count:
            gl.store(stage[at:], receive(quad))


def _block(side: _Side, tiling: Tiling, stage: Any, start: Any, k: Any, depth: Any) -> Callable[[int], list[Any]]:
    """For each of four depths from `start + k` on, the values of this thread's rows or columns."""
    _, along_depth, staged = side.operand

    def quad(item: int, ahead: int) -> Any:
        outer = offset(side.threads, side.thread, item)
        if not staged:
            return f32(receive(request(side.operand, side.first + outer, start + k + ahead, QUAD, depth, tiling.depth)))
        if not along_depth:
            return gl.load(stage[k * side.extent + outer + ahead * side.extent :], QUAD)
        line = item % QUAD * (side.extent // QUAD) + item // QUAD * side.threads
        return gl.load(stage[side.thread * (tiling.depth + QUAD) + k + line * (tiling.depth + QUAD) :], QUAD)

    lines = [quad(item, 0) for item in range(side.items * along_depth)]

    def at(ahead: int) -> list[Any]:
        if along_depth:
            return [line[ahead] for line in lines]
        quads = [quad(item, ahead) for item in range(0, side.items, QUAD)]
        return [quads[item // QUAD][item % QUAD] for item in range(side.items)]

    return at


def accumulate(
    tiling: Tiling, memory: Any, left: Operand, right: Operand, top: Any, first: Any, depth: Any, sums: Any
) -> Any:
    """Add the product's tile from row `top` and column `first` on to this thread's sums.

    `memory` holds two stages. The next step is loaded into registers before this one is multiplied, and stored after
    it, so that one barrier a step is enough. All threads are past their last use of `memory` when this returns.
    """
    down, across, part = place(tiling, right.along_depth and not right.staged)
    sides = _Side(left, top, tiling.down, down, tiling.rows), _Side(right, first, tiling.across, across, tiling.columns)
    sizes = _stage_size(sides[0], tiling), _stage_size(sides[1], tiling)

    def stages(step: Any) -> tuple[Any, Any]:
        return memory[step % 2 * sum(sizes) :], memory[step % 2 * sum(sizes) + sizes[0] :]

    def stage(step: Any, fetched: list[Any]) -> None:
        for side, where, quads in zip(sides, stages(step), fetched, strict=True):
            _stage(side, tiling, where, quads)
        if any(sizes):
            gl.barrier()

    sums = [list(line) for line in sums]  # a loop cannot carry the caller's lists
    stage(0, [_fetch(side, tiling, 0, depth) for side in sides])
    for step in range(gl.cdiv(depth, tiling.depth)):
        start, here = step * tiling.depth, stages(step)
        fetched = [_fetch(side, tiling, start + tiling.depth, depth) for side in sides]
        for ahead in range(0, tiling.depth, QUAD * tiling.slices):
            blocks = [_block(sides[at], tiling, here[at], start, part * QUAD + ahead, depth) for at in range(2)]
            sums = _multiply(blocks[0], blocks[1], sums)
        stage(step + 1, fetched)
    return sums


def _multiply(left: Callable[[int], list[Any]], right: Callable[[int], list[Any]], sums: Any) -> Any:
    for ahead in gl.unroll(QUAD):
        rows, columns = left(ahead), right(ahead)
        quads = [gl.vector(columns[first : first + QUAD]) for first in range(0, len(columns), QUAD)]
        sums = [[gl.fma(a, b, line[at]) for at, b in enumerate(quads)] for a, line in zip(rows, sums, strict=True)]
    return sums


def each_quad(tiling: Tiling, sums: Any, visit: Callable[[Any, Any, Any], None]) -> None:
    """Call `visit(row, column, quad)` for this thread's sums, by their places in the tile.

    The quads rotate through a loop, so that there is one copy of the code and no array indexed at run time.
    """
    down, across, _ = place(tiling)
    quads, per_row = [quad for line in sums for quad in line], tiling.columns // QUAD
    for number in range(tiling.rows):
        row = offset(tiling.down, down, 0) + number // QUAD * (tiling.down * QUAD) + number % QUAD
        for group in gl.unroll(per_row):
            visit(row, offset(tiling.across, across, group * QUAD), quads[group])
        quads = quads[per_row:] + quads[:per_row]


def product(
    tiling: Tiling, memory: Any, left: Operand, right: Operand, top: Any, first: Any, depth: Any, write: Any
) -> None:
    """Compute a tile, and call `write(row, column, quad)` for all of it, even what lies outside the result."""
    left, right = (Operand(operand.read, operand.along_depth, tiling.staged) for operand in (left, right))
    sums = accumulate(tiling, memory, left, right, top, first, depth, zeros(tiling))
    if tiling.slices == 1:
        each_quad(tiling, sums, lambda row, column, quad: write(top + row, first + column, quad))
        return
    down, across, part = place(tiling, right.along_depth and not right.staged)
    area = tiling.height * tiling.width
    for row, line in enumerate(sums):
        for group, quad in enumerate(line):
            at = offset(tiling.down, down, row) * tiling.width + offset(tiling.across, across, group * QUAD)
            gl.store(memory[part * area + at :], quad)
    gl.barrier()
    for at in range(gl.thread_id() * QUAD, area, tiling.threads * QUAD):
        total = gl.load(memory[at:], QUAD)
        for other in range(1, tiling.slices):
            total += gl.load(memory[other * area + at :], QUAD)
        write(top + at // tiling.width, first + at % tiling.width, total)
