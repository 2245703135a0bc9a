"""The matmul kernel for CPUs, on packed weights: a tile of the result stays in registers while a panel streams past."""

from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import shares, tile
from graft_patterns.tile import Tiling
from iree_graft import Out, Tensor, f32, ops

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
B, M, N, K, P, W = gr.dims("B M N K P W")

_BLOCK_ROWS = 200  # rows that share one pass over a panel, while both stay in the second-level cache
_PANEL_BYTES = 256 * 1024  # half of a small second-level cache, which also holds the next panel


def choose(target: gr.Target, rows: Any, columns: Any, depth: Any) -> Tiling:
    """The tile that takes the fewest cycles, padding included."""

    def cycles(tiling: Tiling) -> tuple[float, int]:
        down = tiling.cost / tiling.rows
        if isinstance(rows, int):
            tiles, short = _tiles(rows, tiling.rows)
            down = (tiles - short) * tiling.cost + short * Tiling(tiling.rows - 1, tiling.vectors, tiling.lanes).cost
        across = gl.cdiv(columns, tiling.width) if isinstance(columns, int) else 1 / tiling.width
        is_reused = not isinstance(rows, int) or rows > tiling.rows
        spills = is_reused and isinstance(depth, int) and depth * tiling.width * 4 > _PANEL_BYTES
        return down * across * (1 + spills * tiling.vectors / 24), tiling.width

    return min((t for t in tile.fitting(target) if not isinstance(rows, int) or t.rows <= rows), key=cycles)


def multiply(x: ops.Array, w: ops.Array, epilogue: gr.Epilogue, target: gr.Target) -> Any:
    """`epilogue(x[B, M, K] @ w[B, K, N])`. The weights are packed as early as they are known."""
    batch, depth, columns = w.shape
    tiling = choose(target, x.shape[1], columns, depth)
    padded = ops.pad(w, [(0, 0), (0, 0), (0, -columns % tiling.width)])
    panels = padded.reshape(batch, depth, -1, tiling.width).transpose(0, 2, 1, 3)
    return matmul(x, panels, epilogue, tiling, N=columns, U=epilogue.dtype)


def _tiles(rows: Any, height: int) -> tuple[Any, Any]:
    """How many tiles cover the rows, and how many of them are a row short, so that no row is computed twice."""
    tiles = gl.cdiv(rows, height)
    return tiles, min(tiles * height - rows, tiles)


@gr.kernel
def matmul(
    x: Tensor[T, B, M, K], panels: Tensor[T, B, P, K, W], epilogue: gr.Epilogue, tiling: Tiling, y: Out[U, B, M, N]
) -> None:
    height = tiling.rows
    tiles, short = _tiles(M, height)
    each = max(gl.cdiv(tiles, max(gl.cdiv(M, _BLOCK_ROWS), 1)), 1)
    if isinstance(K * P, int) and K * P * W * 4 <= _PANEL_BYTES // 2:
        each = 1  # all panels stay in the cache, so the result can be written row after row
    # The tiles of a block take turns to prefetch the next panel, which is seldom in any cache.
    stride = gl.cdiv(W, each)
    # The sums go through memory, so that the epilogue, whose code can be long, is a loop.
    result = gl.scratch(f32, height, W)
    units = B * P * tiles
    workgroups = shares.count(units, max(height, 4) * W * K)
    for workgroup in gl.grid(workgroups):
        begin, end = shares.bounds(workgroup, workgroups, units)
        for unit in range(begin, end):
            b, rest = divmod(unit, P * tiles)
            block, rest = divmod(rest, P * each)
            panel, turn = divmod(rest, each if tiles % each == 0 else max(min(each, tiles - block * each), 1))
            number = block * each + turn
            first = max(number * height - min(number, short), 0)
            rows = height - gl.where(number < short, 1, 0)
            # The last tile moves up to fit: rows at fixed distances from one pointer load much faster.
            top = max(min(first, M - rows), 0)
            ahead = panels[b, panel + 1, 0, turn * K * stride :]
            if height >= M:
                _alone(x[b], panels[b, panel], result, tiling)
            elif short != 0 and number < short:
                _among_others(x[b, top:], height - 1, panels[b, panel], ahead, stride, result, tiling)
            else:
                _among_others(x[b, top:], height, panels[b, panel], ahead, stride, result, tiling)
            for row in range(first, min(first + rows, M)):
                if N % W == 0 or panel * W + W <= N:
                    for j in gl.unroll(0, W, tiling.lanes):
                        value = gl.load(result[row - top, j:], tiling.lanes)
                        gl.store(y[b, row, panel * W + j :], epilogue(value, b, row, panel * W + j))
                else:
                    finish(result[row - top], epilogue, y, (b, row, panel * W), N % W, tiling.lanes)


def finish(sums: Any, epilogue: gr.Epilogue, y: Any, at: tuple[Any, ...], count: Any, lanes: int) -> None:
    """Store `count` sums of a row, through the epilogue, from the index `at` on. Only a row's end is ragged."""
    b, row, left = at

    def put(j: Any, width: int, masked: bool = False) -> None:
        value = epilogue(gl.load(sums[j:], width), b, row, left + j, masked=masked)
        gl.store(y[b, row, left + j :], value, masked=masked)

    for vector in range(count // lanes):
        put(vector * lanes, lanes)
    if N % lanes != 0 and count % lanes != 0:
        if isinstance(N, int):  # a masked store takes some processors 40 cycles
            put(count // lanes * lanes, N % lanes)
        else:
            put(count // lanes * lanes, lanes, masked=True)


def _among_others(x: Any, height: int, panel: Any, ahead: Any, stride: Any, result: Any, tiling: Tiling) -> None:
    sums, rows = tile.zeros(height, tiling.vectors, tiling.lanes), [x[r] for r in range(height)]
    for k in range(K):
        gl.prefetch(ahead[k * stride :], level=2)
        gl.prefetch(x[height, k * height :], level=2)  # the next tile's rows, which another core may have written
        tile.step(sums, rows, panel, k, tiling.lanes)
    tile.store(result, sums, tiling.lanes)


def _alone(x: Any, panel: Any, result: Any, tiling: Tiling) -> None:
    """A lone tile waits for memory, which serves two streams faster than one."""
    sums = tile.zeros(tiling.rows, tiling.vectors, tiling.lanes)
    rows = [x[min(r, M - 1)] for r in range(tiling.rows)]
    for k in range(K // 2):
        tile.step(sums, rows, panel, k, tiling.lanes)
        tile.step(sums, rows, panel, k + K // 2, tiling.lanes)
    if K % 2 != 0:
        tile.step(sums, rows, panel, K - 1, tiling.lanes)
    tile.store(result, sums, tiling.lanes)
