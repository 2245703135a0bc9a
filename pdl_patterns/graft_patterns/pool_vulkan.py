"""Pooling on GPUs, and the sliding window that it shares with depthwise convolution. Images are NHWC."""

from collections.abc import Callable
from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns.conv_window import Window
from graft_patterns.operands_vulkan import QUAD, clamp, divides, run
from iree_graft import Out, Tensor

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
N, H, W, C, OH, OW = gr.dims("N H W C OH OW")

_MOST_UNROLLED = 7  # taps of a window's row


def pool(x: Any, window: Window, kind: str, fill: Any, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Any:
    height, width = window.output(*x.shape[1:3])
    return pooling(x, window, kind, fill, epilogue, OH=height, OW=width, U=epilogue.dtype)


@gr.kernel
def pooling(
    x: Tensor[T, N, H, W, C], window: Window, kind: str, fill: Any, epilogue: gr.Epilogue, y: Out[U, N, OH, OW, C]
) -> None:
    def step(total: Any, quad: Any, *_: Any) -> Any:
        return max(total, quad) if kind == "max" else total + quad

    dtype = x.dtype.carrier
    lowest = float("-inf") if dtype.is_float else -(1 << dtype.bits - 1) * dtype.is_signed
    slide(x, window, fill, gl.cast(lowest if kind == "max" else 0, dtype), step, epilogue, y)


def tap(window: Window, axis: int, size: Any, place: Any) -> tuple[Any, Any]:
    """For a place in the padded image: the nearest in the image itself, and whether they are the same."""
    position = place - window.before[axis]
    inside = (not window.before[axis] or position >= 0) & (not window.after[axis] or position < size)
    return clamp(max(position, 0), size), inside


def slide(x: Any, window: Window, fill: Any, initial: Any, step: Callable[..., Any], epilogue: Any, y: Any) -> None:
    """A kernel's whole body: fold `step(total, quad, row, column, channel)` over the taps of each window.

    A thread takes a quad of channels, so its neighbours read adjacent memory, and a few pixels that share their loads.
    With more channels in `y` than in `x`, each of the latter stands for several.
    """
    (_, height, width, inputs), (images, rows, columns, channels) = x.shape, y.shape
    unrolled = window.size[1] <= _MOST_UNROLLED
    points = images * rows * columns * gl.cdiv(channels, QUAD)
    is_large = not isinstance(points, int) or points >= 1024 * gl.target().compute_units
    pixels = QUAD if unrolled and is_large and window.stride[1] < window.span(1) else 1
    repeats = channels // inputs if isinstance(channels, int) and isinstance(inputs, int) else 1
    for n, i, group, quad in gl.parallel(images, rows, gl.cdiv(columns, pixels), gl.cdiv(channels, QUAD)):
        j, c, totals = group * pixels, quad * QUAD, [gl.full(QUAD, initial) for _ in range(pixels)]

        def read(row: Any, column: Any, n: Any = n, i: Any = i, j: Any = j, c: Any = c) -> Any:
            down, has_row = tap(window, 0, height, i * window.stride[0] + row * window.dilation[0])
            across, has_column = tap(window, 1, width, j * window.stride[1] + column)
            line = x[n, down, across]
            if repeats == 1:
                values = run(line, c, QUAD)
            else:
                values = gl.vector([line[clamp((c + lane) // repeats, inputs)] for lane in range(QUAD)])
            return gl.cast(gl.where(has_row & has_column, values, fill), initial.dtype)

        for row in range(window.size[0]):
            for column in gl.unroll(window.size[1]) if unrolled else range(gr.index(window.size[1])):
                places = [pixel * window.stride[1] + column * window.dilation[1] for pixel in range(pixels)]
                totals = [step(total, read(row, at), row, column, c) for total, at in zip(totals, places, strict=True)]
        for pixel in range(j, min(j + pixels, columns)):
            masked = not divides(QUAD, channels)
            gl.store(y[n, i, pixel, c:], epilogue(totals[0], n, i, pixel, c, masked=masked), masked=masked)
            totals = totals[1:] + totals[:1]
