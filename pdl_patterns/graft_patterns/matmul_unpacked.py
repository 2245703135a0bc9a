"""The matmul kernel for CPUs that reads its weights where they lie, as K x N or N x K, with no packing pass.

A few rows are bound by memory, so they read the weights once, in long runs. More rows share a copy of a piece of the
weights, which each workgroup stages in its own cache. Where the rows are dynamic, the kernel chooses in each call.
"""

import math
from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import matmul_cpu, shares, tile
from graft_patterns.tile import Tiling
from iree_graft import Out, Strided, Tensor, f32, ops

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
B, M, N, K, P, OUTER, INNER = gr.dims("B M N K P OUTER INNER")

FEW_ROWS = 7
_RUN = 4096  # the most columns that few rows sum at once
_WORTH_SPLITTING = 1 << 18  # weights
_STAGED, _SUMS = 4096, 3456  # weights and sums; together they nearly fill the first-level cache
_LINE = 16  # elements of a cache line


def multiply(x: ops.Array, w: ops.Array, epilogue: gr.Epilogue, target: gr.Target) -> Any:
    """`epilogue(x[B, M, K] @ w[B, K, N])`."""
    (batch, rows, _), (_, depth, columns) = x.shape, w.shape
    transposed = columns == 1 or (w.strides[1] == 1 and depth != 1)
    if not transposed and (parts := _parts(batch, rows, depth, columns)) > 1:
        lanes = target.lanes(f32)
        sums = partial_sums(x, w, lanes, P=parts, OUTER=math.prod(_group(rows)), INNER=columns + -columns % _LINE)
        return add_parts(sums, epilogue, lanes, M=rows, N=columns, U=epilogue.dtype)
    tiling = matmul_cpu.choose(target, rows, columns, 1)
    return unpacked(x, w.mT if transposed else w, epilogue, transposed, tiling, N=columns, U=epilogue.dtype)


def _parts(batch: Any, rows: Any, depth: Any, columns: Any) -> int:
    """Memory is fastest in long runs, so for few rows the cores share out whole rows of K x N weights."""
    if not all(isinstance(size, int) for size in (batch, rows, depth, columns)) or rows > FEW_ROWS:
        return 1
    return min(depth // (32 * rows), 16 // batch) if depth * columns >= _WORTH_SPLITTING else 1


@gr.kernel
def partial_sums(
    x: Strided[T, B, M, K], w: Strided[T, B, K, N], lanes: int, sums: Out[f32, B, P, OUTER, INNER]
) -> None:
    runs, depth = gl.cdiv(N, _RUN), gl.cdiv(K, P * 24) * 24  # whole steps of `_streams`
    run, units = gl.cdiv(N, runs * _LINE) * _LINE, B * P * runs
    workgroups = shares.count(units, 8 * depth * run)
    for workgroup in gl.grid(workgroups):
        begin, end = shares.bounds(workgroup, workgroups, units)
        for unit in range(begin, end):
            b, part = divmod(unit // runs, P)
            top, left = part * depth, unit % runs * run
            piece = w[b, top : top + depth, left:]
            _streams(x[b, :, top:], piece, min(N - left, run), sums[b, part, :, left:], lanes)


@gr.kernel
def add_parts(sums: Tensor[f32, B, P, OUTER, INNER], epilogue: gr.Epilogue, lanes: int, y: Out[U, B, M, N]) -> None:
    run = 1024
    line = gl.scratch(f32, run)
    for b, row, block in gl.grid(B, M, gl.cdiv(N, run)):
        left = block * run
        count = min(N - left, run)
        for j in range(0, count, lanes):
            gl.store(line[j:], gl.load(sums[b, 0, row, left + j :], lanes))
        for part in range(1, P):
            for j in range(0, count, lanes):
                gl.store(line[j:], gl.load(line[j:], lanes) + gl.load(sums[b, part, row, left + j :], lanes))
        matmul_cpu.finish(line, epilogue, y, (b, row, left), count, lanes)


@gr.kernel
def unpacked(
    x: Strided[T, B, M, K],
    w: Strided[T, B, OUTER, INNER],
    epilogue: gr.Epilogue,
    transposed: bool,
    tiling: Tiling,
    y: Out[U, B, M, N],
) -> None:
    height, width, lanes, few = tiling.rows, tiling.width, tiling.lanes, M <= FEW_ROWS
    memory = gl.scratch(f32, _STAGED + _SUMS)
    tiles, most = gl.cdiv(M, height), _SUMS // width // height
    blocks = gl.where(few, min(M, 1), gl.cdiv(tiles, most))
    # Where there is room for their sums, neighbouring panels go together: they lie in the same pages.
    panels = 1 if transposed else max(min(most // max(tiles, 1), B * N // (8 * width), 8), 1)
    size, groups = _group(M)
    longest = max(min(len(memory) // max(size * groups, 1), _RUN) // _LINE, 1)
    runs = max(gl.cdiv(N, longest * _LINE * 2), 1) * 2
    run = _LINE if transposed else max(gl.cdiv(N, runs * _LINE), 4) * _LINE
    span = gl.where(few, run, panels * width)
    across = gl.cdiv(N, span)
    units = B * blocks * across
    workgroups = shares.count(units, max(M, 8) * K * span // max(blocks, 1))
    for workgroup in gl.grid(workgroups):
        begin, end = shares.bounds(workgroup, workgroups, units)
        for unit in range(begin, end):
            b, rest = divmod(unit, blocks * across)
            block, left = rest // across, rest % across * span
            first, count = tiles * block // blocks, min(N - left, span)
            own = tiles * (block + 1) // blocks - first
            sums = gl.view(memory, (FEW_ROWS + 2, span), (span, 1))
            if not few:
                _staged(x[b], w[b], transposed, (first, own), (left, panels), memory, tiling)
            elif transposed:
                _dots(x[b], w[b, left:], count, sums, lanes)
            else:
                _streams(x[b], w[b, :, left:], count, sums, lanes)
            for row in range(first * height, min((first + own) * height, M)):
                moved = 0 if few or row < M // height * height else -M % height
                line = memory[(row - first * height + moved) * span :]
                matmul_cpu.finish(line, epilogue, y, (b, row, left), count, lanes)


def _group(rows: Any) -> tuple[int, Any]:
    """How many of few rows go together, and how many such groups there are."""
    size = gl.cdiv(rows, gl.cdiv(rows, 3)) if isinstance(rows, int) else 1
    return size, gl.cdiv(rows, size)


def _dots(x: Any, w: Any, count: Any, sums: Any, lanes: int) -> None:
    """Dot products of few rows with `count` rows of N x K weights."""
    size, groups = _group(M)
    columns = min(lanes, 8 if size == 1 else 4, N if isinstance(N, int) else lanes)
    for j in range(0, count, columns):
        lines = [w[j + c if isinstance(N, int) and N % columns == 0 else min(j + c, count - 1)] for c in range(columns)]
        for group in range(groups):
            rows = [min(group * size + r, M - 1) for r in range(size)]
            for row, found in zip(rows, tile.dots([x[row] for row in rows], lines, K, lanes), strict=True):
                totals = tile.sum_each(found + [gl.full(lanes, 0.0)] * (lanes - columns))
                gl.store(sums[row, j:], gl.pick(totals, totals, range(columns)))


def _streams(x: Any, w: Any, count: Any, sums: Any, lanes: int) -> None:
    """Few rows times `count` columns of K x N weights, some rows of which are read side by side."""
    size, groups = _group(M)

    def add(first: Any, depth: int) -> None:
        for group in range(groups):
            rows = [group * size + r for r in range(size)]
            elements = [[gl.full(lanes, f32(x[min(row, M - 1), first + k])) for row in rows] for k in range(depth)]

            def update(j: Any, masked: bool, rows: Any = rows, elements: Any = elements) -> None:
                totals = [gl.load(sums[row, j:], lanes) for row in rows]
                for k, column in enumerate(elements):
                    gl.prefetch(w[first + k, j + 8 * _LINE :])
                    weights = f32(gl.load(w[first + k, j:], lanes, masked=masked))
                    totals = [gl.fma(element, weights, total) for element, total in zip(column, totals, strict=True)]
                for row, total in zip(rows, totals, strict=True):
                    gl.store(sums[row, j:], total)

            for j in range(count // lanes):
                update(j * lanes, False)
            if N % lanes != 0 and count % lanes != 0:
                update(count // lanes * lanes, True)

    for row in range(groups * size):
        for j in range(0, count, lanes):
            gl.store(sums[row, j:], gl.full(lanes, 0.0))
    depth = (8, 6, 4)[size - 1]
    for step in range(len(w) // depth):
        add(step * depth, depth)
    for k in range(len(w) // depth * depth, len(w)):
        add(k, 1)


def _staged(x: Any, w: Any, transposed: bool, down: Any, across: Any, memory: Any, tiling: Tiling) -> None:
    """The product for a run of tiles and a run of panels, a piece of the depth at a time, at the start of `memory`."""
    height, width, lanes = tiling.rows, tiling.width, tiling.lanes
    (first, tiles), (left, panels) = down, across
    span = panels * width
    sums = gl.view(memory, (tiles * height, span), (span, 1))
    panel = gl.view(memory[_SUMS:], (_STAGED // width, width), (width, 1))
    pieces = gl.cdiv(K, _STAGED // width // min(panels, 4) // lanes * lanes)
    depth = gl.cdiv(K, max(pieces, 1) * lanes) * lanes
    for j in range(0, tiles * height * span, lanes):
        gl.store(memory[j:], gl.full(lanes, 0.0))
    for piece in range(pieces):
        start, is_last = piece * depth, piece == pieces - 1
        count = min(K - start, depth)
        k, j = gl.where(is_last, 0, start + depth), gl.where(is_last, left + span, left)
        ahead, lines, length = (w[j:, k:], span, depth) if transposed else (w[k:, j:], depth, span)
        share = gl.cdiv(lines, panels * tiles)
        for p in range(min(panels, gl.cdiv(N - left, width))):
            _stage(w, transposed, start, count, left + p * width, panel, tiling)
            for number in range(tiles):
                turn = p * tiles + number  # the tiles take turns to prefetch the next piece
                for line in range(turn * share, min((turn + 1) * share, lines)):
                    for offset in range(0, length + _LINE - 1, _LINE):
                        gl.prefetch(ahead[line, min(offset, length - 1) :], level=2)
                top = max(min((first + number) * height, M - height), 0)
                place = sums[number * height :, p * width :]
                totals = tile.load(place, height, tiling.vectors, lanes)
                tile.accumulate(totals, [x[top + r, start:] for r in range(height)], panel, count, lanes)
                tile.store(place, totals, lanes)


def _stage(w: Any, transposed: bool, start: Any, count: Any, left: Any, panel: Any, tiling: Tiling) -> None:
    lanes, width = tiling.lanes, tiling.width
    if transposed:
        for j in range(0, width, lanes):
            tile.copy_transposed([w[min(left + j + c, N - 1), start:] for c in range(lanes)], count, panel[:, j:])
    elif N % width == 0 or left + width <= N:
        for k in range(count):
            gl.store(panel[k], f32(gl.load(w[start + k, left:], width)))
    else:
        for k in range(count):
            gl.store(panel[k], f32(gl.load(w[start + k, left:], width, masked=True)))
