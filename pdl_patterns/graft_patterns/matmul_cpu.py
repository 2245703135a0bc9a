"""The matmul kernel for CPUs: a tile of the result stays in vector registers while a panel streams past."""

from dataclasses import dataclass
from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, f32

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
R, N, K, B, P, W = gr.dims("*R N K B P W")

_BLOCK_ROWS = 192  # rows that share one pass over a panel, while both stay in the second-level cache
_ENOUGH_WORKGROUPS = 32
_PANEL_BYTES = 256 * 1024  # half of a small second-level cache
_SUMS_IN_FLIGHT = 8  # two multiply-add units, each four cycles deep


@dataclass(frozen=True)
class Tiling:
    """The register tile."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def choose(target: gr.Target, rows: int, columns: int, depth: int) -> Tiling:
    """The tile that takes the fewest cycles, padding included. Sizes are negative where dynamic."""
    lanes = target.lanes(f32)
    spare = 2 if target.arch.startswith("x86") and "fma" not in target.features else 1  # for x's element, and a product

    def cycles(tiling: Tiling) -> tuple[float, float]:
        sums, loads = tiling.rows * tiling.vectors, tiling.rows + tiling.vectors
        down = 1 / tiling.rows if rows < 0 else gl.cdiv(rows, tiling.rows)
        across = 1 / tiling.width if columns < 0 else gl.cdiv(columns, tiling.width)
        spills = not 0 <= rows <= tiling.rows and depth * tiling.width * 4 > _PANEL_BYTES
        return down * across * (
            max(sums, loads, _SUMS_IN_FLIGHT) + loads / 8 + spills * tiling.vectors / 2
        ), tiling.width

    tilings = [
        Tiling(r, v, lanes) for r in range(1, 9) for v in range(1, 9) if (r + 1) * v + spare <= target.vector_registers
    ]
    return min(tilings, key=cycles)


@gr.kernel
def matmul(
    x: Tensor[T, R, K], panels: Tensor[T, B, P, K, W], epilogue: gr.Epilogue, tiling: Tiling, y: Out[U, R, N]
) -> None:
    height, M = tiling.rows, R // B
    tiles = gl.cdiv(M, height)
    blocks = max(gl.cdiv(M, _BLOCK_ROWS), min(gl.cdiv(_ENOUGH_WORKGROUPS, max(B * P, 1)), tiles // 8), 1)
    tiles_each = max(gl.cdiv(tiles, blocks), 1)
    # The tiles of a workgroup take turns to prefetch the next panel, which is seldom in any cache.
    stride = gl.cdiv(W, tiles_each)
    # The sums go through memory, so that the epilogue, whose code can be long, is a loop.
    result = gl.scratch(f32, height, W)
    for b, block, panel in gl.grid(B, gl.cdiv(tiles, tiles_each), P):
        for tile in range(min(tiles_each, tiles - block * tiles_each)):
            first = (block * tiles_each + tile) * height
            # The last tile moves up to fit: rows at fixed distances from one pointer load much faster.
            top = max(min(first, M - height), 0)
            if height < M:
                ahead = panels[b, panel + 1, 0, tile * K * stride :]
                _multiply(
                    [x[b * M + top + r] for r in range(height)], panels[b, panel], result, tiling, 1, ahead, stride
                )
            else:  # a lone tile waits for memory, which serves two streams faster than one
                _multiply([x[b * M + min(r, M - 1)] for r in range(height)], panels[b, panel], result, tiling, 2)
            for row in range(first, min(first + height, M)):
                _finish(result[row - top], epilogue, y, b * M + row, panel * W, tiling.lanes)


def _multiply(
    rows: Any, panel: Any, result: Any, tiling: Tiling, streams: int, ahead: Any = None, stride: Any = 0
) -> None:
    lanes = tiling.lanes
    sums = [[gl.full(lanes, 0.0) for _ in range(tiling.vectors)] for _ in rows]

    def accumulate(k: Any) -> None:
        weights = [f32(gl.load(panel[k, v * lanes :], lanes)) for v in range(tiling.vectors)]
        for row, line in zip(rows, sums, strict=True):
            element = gl.full(lanes, f32(row[k]))
            for v, weight in enumerate(weights):
                line[v] = gl.fma(element, weight, line[v])

    for step in range(K // streams):  # unrolled further, LLVM would spill the sums
        if ahead is not None:
            gl.prefetch(ahead[step * stride :], level=2)
        for stream in gl.unroll(streams):
            accumulate(step + stream * (K // streams))
    for k in range(K - K % streams, K):
        accumulate(k)
    for r, line in enumerate(sums):
        for v, total in enumerate(line):
            gl.store(result[r, v * lanes :], total)


def _finish(sums: Any, epilogue: gr.Epilogue, y: Any, row: Any, left: Any, lanes: int) -> None:
    def put(j: Any, masked: bool) -> None:
        value = epilogue(gl.load(sums[j:], lanes), row, left + j, masked=masked)
        gl.store(y[row, left + j :], value, masked=masked)

    if N % W == 0 or left + W <= N:
        for j in gl.unroll(0, W, lanes):
            put(j, False)
    else:
        for j in range(0, N - left, lanes):
            put(j, True)
