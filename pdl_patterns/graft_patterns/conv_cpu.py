"""Direct convolution for CPUs: a matmul whose rows are read from the image in place, a run of taps at a time."""

from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import conv_rows, shares, tile
from graft_patterns.conv_rows import part
from graft_patterns.conv_window import Window
from graft_patterns.tile import Tiling
from iree_graft import Out, Tensor, f32

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
N, H, LINE, R, F, P, K, W = gr.dims("N H LINE R F P K W")

# A band of panels, the next band and a block of the image share a small second-level cache.
_BAND_BYTES = 128 * 1024
_BLOCK_BYTES = 200 * 1024


def choose(target: gr.Target, pixels: int, filters: int) -> tuple[float, Tiling]:
    """The cheapest tile for a group of that many filters, and its cost for each step along the depth."""
    lanes = min(target.lanes(f32), 1 << (filters - 1).bit_length())
    tilings = [Tiling(each.rows, each.vectors, lanes) for each in tile.fitting(target)]
    costs = [(conv_rows.cost(each, pixels) * gl.cdiv(filters, each.width), each) for each in tilings]
    # A panel of whole cache lines is worth a little: no two cores then write to one line.
    return min(costs, key=lambda pair: (pair[0] * (1.03 if pair[1].width % 16 else 1), pair[1].width, -pair[1].rows))


@gr.kernel
def convolve(
    x: Tensor[T, N, H, LINE],
    panels: Tensor[T, P, K, W],
    epilogue: gr.Epilogue,
    window: Window,
    groups: int,
    tiling: Tiling,
    y: Out[U, R, F],
) -> None:
    """A line of `x` holds its pixels' channels, padding included. A row of `y` is a pixel."""
    depth, filters, lanes = K // (window.size[0] * window.size[1]), F // groups, tiling.lanes
    channels = groups * depth
    down, across = window.output(H, LINE // channels)
    is_pointwise = window.size == window.stride == (1, 1)
    is_joined = groups == 1 and window.dilation[1] == 1  # then a row of taps is one run in memory
    runs, length = (1, window.size[1] * depth) if is_joined else (window.size[1], depth)

    bands = gl.cdiv(P, max(_BAND_BYTES // (K * W * x.dtype.bytes), 1))
    fewest = max(gl.cdiv(R, tiling.rows), 1)
    blocks = 1 if bands == 1 else max(min(N * H * LINE * x.dtype.bytes // _BLOCK_BYTES, fewest // 16), 1)
    each = gl.cdiv(fewest, blocks)
    tiles = each * blocks
    heights = conv_rows.heights(R, tiles, tiling.rows)
    units = min(R, 1) * tiles * bands
    workgroups = shares.count(units, tiling.rows * K * W * P // bands)
    # The sums go through memory, so that the epilogue, whose code can be long, is a loop.
    result = gl.scratch(f32, heights[1], W)

    def corner(pixel: Any) -> Any:
        """Where the pixel's window starts, from the start of x."""
        pixel = pixel if isinstance(R, int) else min(pixel, R - 1)
        if is_pointwise:
            return pixel * channels
        line, column = pixel // across, pixel % across
        return (line // down * H + line % down * window.stride[0]) * LINE + column * window.stride[1] * channels

    def multiply(corners: list[Any], panel: Any, ahead: Any, stride: Any) -> None:
        sums = tile.zeros(len(corners), tiling.vectors, lanes)
        for run in range(window.size[0] * runs):
            offset = run // runs * window.dilation[0] * LINE + run % runs * window.dilation[1] * channels
            rows = [x[0, 0, start + offset + panel // (P // groups) * depth :] for start in corners]
            later = None if ahead is None else ahead[run * length * stride :]
            tile.accumulate(sums, rows, panels[panel, run * length :], length, lanes, later, stride)
        tile.store(result, sums, lanes)

    def run_panel(first: Any, last: Any, corners: list[Any], panel: Any, ahead: Any, stride: Any) -> None:
        group, number = panel // (P // groups), panel % (P // groups)
        left, end = group * filters + number * W, (group + 1) * filters
        for row in range(first, first + heights[1]):
            conv_rows.prefetch(epilogue, y, row, left, W)
        conv_rows.with_height(last - first, heights, lambda height: multiply(corners[:height], panel, ahead, stride))

        def put(j: Any, width: int, masked: bool) -> None:
            for row in range(first, last):
                conv_rows.finish(gl.load(result[row - first, j:], width), epilogue, y, row, left + j, end, masked)

        conv_rows.each_vector(number, filters, tiling, put, min(tiling.vectors, 4))

    for workgroup in gl.grid(workgroups):
        for unit in range(*shares.bounds(workgroup, workgroups, units)):
            step, band, block = unit % each, unit // each % bands, unit // (each * bands)
            first, last = part(block * each + step, R, tiles)
            corners = [corner(first + r) for r in range(heights[1])]
            low, high = part(band, P, bands)
            for panel in range(low, high):
                if bands > 1:  # the tiles of a block take turns to prefetch the next band
                    stride = gl.cdiv(W, each)
                    ahead = panels[panel + high - low, 0, step * K * stride :]
                else:  # the weights stay in the cache, and the panels take turns to prefetch the next tile
                    stride = gl.cdiv(heights[1], P // groups)
                    ahead = x[0, 0, last * channels + panel * K * stride :] if is_pointwise else None
                run_panel(first, last, corners, panel, ahead, stride)
