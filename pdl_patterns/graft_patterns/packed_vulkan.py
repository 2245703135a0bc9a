"""The matmul kernel for GPUs: tiles of both operands are staged in workgroup memory, for all its threads."""

from dataclasses import dataclass
from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, f32

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
R, N, K, B, P, W = gr.dims("*R N K B P W")


@dataclass(frozen=True)
class Tiling:
    down: int  # threads
    across: int
    rows: int  # for each thread
    columns: int
    depth: int = 16  # of the staged tiles

    @property
    def width(self) -> int:
        return self.across * self.columns


def choose(target: gr.Target, rows: int, columns: int, depth: int) -> Tiling:
    """Sizes are negative where dynamic. The largest tile takes 12 KB and 128 threads, which every device has."""
    if min(rows, columns) >= 1024:  # enough tiles to fill a GPU, so reuse counts for more
        return Tiling(down=8, across=16, rows=8, columns=8)
    return Tiling(
        down=8,
        across=16,
        rows=4 if rows < 0 else min(4, gl.cdiv(rows, 8)),
        columns=4 if columns < 0 else min(4, gl.cdiv(columns, 16)),
    )


@gr.kernel
def matmul(
    x: Tensor[T, R, K], panels: Tensor[T, B, P, K, W], epilogue: gr.Epilogue, tiling: Tiling, y: Out[U, R, N]
) -> None:
    threads, height, depth = tiling.down * tiling.across, tiling.down * tiling.rows, tiling.depth
    # The extra column keeps the threads that write one row of x in different banks.
    left, right = gl.shared(f32, depth, height + 1), gl.shared(f32, depth, W)
    M = R // B
    for batch, block, panel in gl.grid(B, gl.cdiv(M, height), P, threads=threads):
        thread, top = gl.thread_id(), batch * M + block * height
        # A thread's rows and columns are interleaved with its neighbours', so their accesses are adjacent.
        rows = [thread // tiling.across + r * tiling.down for r in range(tiling.rows)]
        columns = [thread % tiling.across + c * tiling.across for c in range(tiling.columns)]
        sums = [[0.0 for _ in columns] for _ in rows]
        for start in range(0, K, depth):
            for first in gl.unroll(0, height * depth, threads):
                i, k = divmod(first + thread, depth)
                left[k, i] = _element(x[min(top + i, R - 1)], start + k, depth)
            for first in gl.unroll(0, W * depth, threads):
                k, j = divmod(first + thread, W)
                right[k, j] = _element(panels[batch, panel, :, j], start + k, depth)
            gl.barrier()
            for k in range(depth):
                a, b = [left[k, i] for i in rows], [right[k, j] for j in columns]
                sums = [
                    [gl.fma(p, q, total) for q, total in zip(b, line, strict=True)]
                    for p, line in zip(a, sums, strict=True)
                ]
            gl.barrier()
        for i, line in zip(rows, sums, strict=True):
            for j, total in zip(columns, line, strict=True):
                row, column = top + i, panel * W + j
                if (M % height == 0 or row < (batch + 1) * M) and (N % W == 0 or column < N):
                    y[row, column] = epilogue(total, row, column)


def _element(line: Any, k: Any, depth: int) -> Any:
    """Zero past the end of the line, without a branch."""
    if isinstance(K, int) and K % depth == 0:
        return line[k]
    return gl.where(k < K, line[min(k, K - 1)], 0)
