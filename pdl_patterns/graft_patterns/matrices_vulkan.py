"""One workgroup's tile of an f16 product, on cooperative matrices with sums in f32."""

from dataclasses import dataclass
from typing import Any

import iree_graft.language as gl
from graft_patterns.operands_vulkan import QUAD, Operand, receive, request
from graft_patterns.tiles_vulkan import Tiling

_LANES = 8  # halves in the widest access; as padding, it also spreads a stage's lines over the banks


@dataclass(frozen=True)
class MatrixTiling(Tiling):
    """`down` and `across` count subgroups, and `rows` and `columns` are one subgroup's."""

    subgroup: int = 32  # the largest that the device may choose. With a smaller one, some subgroups only load.
    matrix_size: int = 256  # elements of one sum matrix

    @property
    def threads(self) -> int:
        return self.down * self.across * self.subgroup

    @property
    def cost(self) -> int:
        return self.height * self.width // 16 + 4 * (self.height + self.width)

    def floats(self, along_depth: tuple[bool, bool]) -> int:
        return self.down * self.across * self.matrix_size

    def halves(self, along_depth: tuple[bool, bool]) -> int:
        return 2 * (_size(self.height, self.depth, along_depth[0]) + _size(self.width, self.depth, along_depth[1]))


def _size(extent: int, depth: int, along_depth: bool) -> int:
    return extent * (depth + _LANES) if along_depth else depth * (extent + _LANES)


def _fetch(tiling: MatrixTiling, operand: Operand, first: Any, extent: int, start: Any, depth: Any) -> list[Any]:
    """This thread's share of a step: vectors, each with its place in a stage. Spare threads repeat the last."""
    length, count, found = tiling.depth if operand.along_depth else extent, extent * tiling.depth // _LANES, []
    for done in gl.unroll(0, count, tiling.threads):
        line, lane = divmod(min(gl.thread_id(), count - 1) * _LANES, length)
        line += done * _LANES // length
        outer, k = (line, lane) if operand.along_depth else (lane, line)
        vector = request(operand, first + outer, start + k, _LANES, depth, tiling.depth)
        found.append((line * (length + _LANES) + lane, vector))
    return found


def product(
    tiling: MatrixTiling,
    memory: Any,
    halves: Any,
    left: Operand,
    right: Operand,
    top: Any,
    first: Any,
    depth: Any,
    write: Any,
) -> None:
    """As `tiles_vulkan.product`. `halves` holds two stages, and sums leave through `memory`."""
    subgroups, extents = tiling.down * tiling.across, (tiling.height, tiling.width)
    sizes = _size(tiling.height, tiling.depth, left.along_depth), _size(tiling.width, tiling.depth, right.along_depth)
    m, n, deep = gl.target().matrix_shape or (0, 0, 0)
    subgroup = max(gl.shuffle(gl.subgroup_id(), 0), 0)  # the shuffle shows a driver that all lanes have the same

    def stage_of(step: Any, side: int) -> Any:
        return halves[step % 2 * sum(sizes) + side * sizes[0] :]

    def fetch(start: Any) -> tuple[Any, Any]:
        return _fetch(tiling, left, top, tiling.height, start, depth), _fetch(
            tiling, right, first, tiling.width, start, depth
        )

    def stage(step: Any, fetched: tuple[Any, Any]) -> None:
        for side, vectors in enumerate(fetched):
            count = extents[side] * tiling.depth // _LANES
            for at, vector in vectors:
                if count >= tiling.threads or gl.thread_id() < count:
                    gl.store(stage_of(step, side)[at:], receive(vector))
        gl.barrier()

    def part(step: Any, side: int, outer: Any, k: int) -> Any:
        strides = (tiling.depth + _LANES, 1) if (left, right)[side].along_depth else (1, extents[side] + _LANES)
        corner = stage_of(step, side)[outer * strides[0] + k * strides[1] :]
        if side:
            return gl.matrix_load(gl.view(corner, (deep, n), strides[::-1]), "right")
        return gl.matrix_load(gl.view(corner, (m, deep), strides), "left")

    per_row = tiling.columns // n
    sums = [gl.matrix_zeros() for _ in range(tiling.rows // m * per_row)]
    stage(0, fetch(0))
    for step in range(gl.cdiv(depth, tiling.depth)):
        fetched = fetch(step * tiling.depth + tiling.depth)
        if subgroup < subgroups:
            row, column = subgroup // tiling.across * tiling.rows, subgroup % tiling.across * tiling.columns
            for k in gl.unroll(0, tiling.depth, deep):
                lefts = [part(step, 0, row + at, k) for at in range(0, tiling.rows, m)]
                rights = [part(step, 1, column + at, k) for at in range(0, tiling.columns, n)]
                sums = [gl.matrix_fma(lefts[at // per_row], rights[at % per_row], old) for at, old in enumerate(sums)]
        stage(step + 1, fetched)

    # Which thread holds which sum is the driver's secret, so the epilogue gets them through memory.
    for number in range(len(sums)):
        if subgroup < subgroups:
            gl.matrix_store(gl.view(memory[subgroup * m * n :], (m, n), (n, 1)), sums[0])
        sums = sums[1:] + sums[:1]
        gl.barrier()
        for at in range(gl.thread_id() * QUAD, subgroups * m * n, tiling.threads * QUAD):
            owner = at // (m * n)
            down = owner // tiling.across * tiling.rows + number // per_row * m + at // n % m
            across = owner % tiling.across * tiling.columns + number % per_row * n + at % n
            write(top + down, first + across, gl.load(memory[at:], QUAD))
        gl.barrier()
