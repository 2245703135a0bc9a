"""Pools and depthwise convolution for CPUs: a vector holds channels, and neighbouring pixels share their loads."""

import itertools
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import shares
from graft_patterns.conv_rows import widest
from graft_patterns.conv_window import Window
from iree_graft import Out, Tensor, f32

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
N, H, WIDTH, C, TAPS, R = gr.dims("N H WIDTH C TAPS R")

_MOST_PIXELS = 8  # side by side, to keep the multiply-add units busy
_MOST_TAPS = 7  # of a row, unrolled
_CHUNK = 256  # channels in a unit of work


@gr.kernel
def depthwise(
    x: Tensor[T, N, H, WIDTH, C], w: Tensor[T, TAPS, C], epilogue: gr.Epilogue, window: Window, y: Out[U, R, C]
) -> None:
    _slide(x, w, epilogue, window, y, lambda total, value, weight: gl.fma(value, weight, total), 0.0, 0.0)


@gr.kernel
def pool(
    x: Tensor[T, N, H, WIDTH, C],
    epilogue: gr.Epilogue,
    window: Window,
    kind: Literal["max", "sum"],
    fill: float,
    y: Out[U, R, C],
) -> None:
    if kind == "max":
        _slide(x, None, epilogue, window, y, lambda total, value, _: max(total, value), float("-inf"), fill)
    else:
        _slide(x, None, epilogue, window, y, lambda total, value, _: total + value, 0.0, fill)


@gr.kernel
def sum_pixels(x: Tensor[T, N, R, C], epilogue: gr.Epilogue, y: Out[U, N, C]) -> None:
    lanes = _lanes()
    chunks, length = _chunks(lanes, _MOST_PIXELS * lanes)
    starts = [min(start, length - lanes) for start in range(0, length, lanes)]
    workgroups = shares.count(N * chunks, R * length * 8)
    result = gl.scratch(f32, length)
    for workgroup in gl.grid(workgroups):
        for unit in range(*shares.bounds(workgroup, workgroups, N * chunks)):
            n, chunk = unit // chunks, min(unit % chunks * length, C - length)
            totals = [gl.full(lanes, 0.0) for _ in starts]
            for pixel in range(R):
                for start in gl.unroll(0, length, 16):
                    gl.prefetch(x[n, pixel + 16, chunk + start :])
                for v, start in enumerate(starts):
                    totals[v] += f32(gl.load(x[n, pixel, chunk + start :], lanes))
            for start, total in zip(starts, totals, strict=True):
                gl.store(result[start:], total)
            for position in range(0, length, lanes):
                at = min(position, length - lanes)
                gl.store(y[n, chunk + at :], epilogue(gl.load(result[at:], lanes), n, chunk + at))


def _lanes() -> int:
    return min(gl.target().lanes(f32), 1 << (C.bit_length() - 1))


def _chunks(lanes: int, most: int) -> tuple[int, int]:
    """How many runs of what length cover the channels. The last run moves back to fit, as does a run's last vector."""
    count = gl.cdiv(C, most)
    return count, min(gl.cdiv(C, count * 2 * lanes) * 2 * lanes, C)


def _reads(window: Window, pixels: int, taps: int) -> list[tuple[int, list[tuple[int, int]]]]:
    """Each column that a strip reads, with the pixels and taps that read it."""
    uses: dict[int, list[tuple[int, int]]] = {}
    for pixel, tap in itertools.product(range(pixels), range(taps)):
        uses.setdefault(pixel * window.stride[1] + tap * window.dilation[1], []).append((pixel, tap))
    return sorted(uses.items())


def _slide(
    x: Any,
    w: Any,
    epilogue: gr.Epilogue,
    window: Window,
    y: Any,
    combine: Callable[..., Any],
    start: float,
    fill: float,
) -> None:
    """Fold each window by `combine(total, value, weight)`. The padding holds `fill`."""
    lanes = _lanes()
    down, across = window.output(H, WIDTH)
    is_static, (tall, wide), stride = isinstance(across, int), window.size, window.stride[1]
    at_once = wide if wide <= _MOST_TAPS else 1
    pixels = gl.cdiv(across, gl.cdiv(across, _MOST_PIXELS)) if is_static else _MOST_PIXELS
    strips = gl.cdiv(across, pixels)
    chunks, length = _chunks(lanes, _CHUNK)
    units = N * down * strips * chunks
    workgroups = shares.count(units, pixels * (tall * wide + 8) * length * 2)
    result = gl.scratch(f32, pixels, length)
    step = widest(length, lanes, 4)
    span = (pixels - 1) * stride + window.span(1)
    reads = _reads(window, pixels, at_once)

    def add_row(totals: list[Any], line: Any, left: Any, tap: Any, channel: Any) -> None:
        """Take `at_once` taps from `tap` on, the first of which reads column `left` of the line."""
        weights = [None if w is None else f32(gl.load(w[tap + t, channel:], lanes)) for t in range(at_once)]
        for j, uses in reads:
            # Since the last strip moves back to fit, only the columns at a strip's ends can be padding.
            is_safe = is_static and at_once == wide and window.before[1] <= j < span - window.after[1]
            is_inside = line is not None and (is_safe or 0 <= left + j < WIDTH)
            value = f32(gl.load(line[left + j, channel:], lanes)) if is_inside else gl.full(lanes, fill)
            for p, t in uses:
                totals[p] = combine(totals[p], value, weights[t])

    def prefetch(row: Any, column: Any, position: Any) -> None:
        """The channels take turns to ask for the lines that are new to the strip at that column."""
        bottom = row % down * window.stride[0] + window.span(0) - 1 - window.before[0]
        for i in gl.unroll(min(window.stride[0], tall, 2)):
            for j in gl.unroll(0, pixels * min(stride, 2) * lanes, 16):
                gl.prefetch(x[row // down, max(bottom - i, 0), column * stride, position * pixels * stride + j :])
        for j in gl.unroll(0, pixels * lanes, 16):
            gl.prefetch(y[row * across + column, position * pixels + j :])

    for workgroup in gl.grid(workgroups):
        for unit in range(*shares.bounds(workgroup, workgroups, units)):
            row, chunk = unit // (strips * chunks), min(unit % chunks * length, C - length)
            first = unit // chunks % strips * pixels
            moved = max(min(first, across - pixels), 0)
            for position in range(0, length, lanes):
                channel = chunk + min(position, length - lanes)
                prefetch(row, first + pixels, channel)
                totals = [gl.full(lanes, start) for _ in range(pixels)]
                for tap in range(0, tall * wide, at_once):
                    i = row % down * window.stride[0] + tap // wide * window.dilation[0] - window.before[0]
                    left = moved * stride + tap % wide * window.dilation[1] - window.before[1]
                    if not window.pads or 0 <= i < H:
                        add_row(totals, x[row // down, i], left, tap, channel)
                    elif fill != start:
                        add_row(totals, None, left, tap, channel)
                for p, total in enumerate(totals):
                    gl.store(result[p, channel - chunk :], total)
            for column in range(first, min(first + pixels, across)):
                for position in range(0, length, step):
                    pixel, at = row * across + column, min(position, length - step)
                    gl.store(
                        y[pixel, chunk + at :], epilogue(gl.load(result[column - moved, at:], step), pixel, chunk + at)
                    )
