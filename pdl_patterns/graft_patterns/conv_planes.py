"""Convolution of an NCHW image in place, for groups with too few filters to fill a vector: it runs along a row."""

from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import shares, tile
from graft_patterns.conv_window import Window
from iree_graft import Out, Tensor, f32

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
N, G, C, H, W, F, TAPS, OH, OW = gr.dims("N G C H W F TAPS OH OW")

_MOST_FILTERS = 4
_SUMS = 12


def suits(target: gr.Target, window: Window, width: Any, filters: Any) -> bool:
    """Whether most of a row is whole vectors that need no padding. The other columns take one at a time."""
    if not isinstance(width, int) or window.stride[1] != 1 or filters > _MOST_FILTERS:
        return False
    return width - window.span(1) + 1 >= max(2 * target.lanes(f32), 8 * (window.before[1] + window.after[1]))


@gr.kernel
def convolve_planes(
    x: Tensor[T, N, G, C, H, W],
    w: Tensor[T, G, F, C, TAPS],
    epilogue: gr.Epilogue,
    window: Window,
    y: Out[U, N, G, F, OH, OW],
) -> None:
    lanes, (tall, wide), left = gl.target().lanes(f32), window.size, window.before[1]
    inner = W - window.span(1) + 1
    most = min(_SUMS // F, 8, inner // lanes)
    strips = gl.cdiv(inner, most * lanes)
    vectors = min(gl.cdiv(inner, strips * lanes), most)
    units = N * G * OH * strips
    workgroups = shares.count(units, (C * TAPS + 8) * F * vectors * lanes * 2)
    result = gl.scratch(f32, F, vectors * lanes)

    def each_tap(n: Any, group: Any, row: Any, body: Any) -> None:
        for c in range(C):
            for i in range(tall):
                source = row * window.stride[0] + i * window.dilation[0] - window.before[0]
                if not window.pads or 0 <= source < H:
                    for j in range(wide):
                        weights = [f32(w[group, f, c, i * wide + j]) for f in range(F)]
                        body(x[n, group, c, source], j * window.dilation[1], weights)

    def strip(n: Any, group: Any, row: Any, first: Any) -> None:
        sums = tile.zeros(F, vectors, lanes)

        def add(line: Any, offset: Any, weights: list[Any]) -> None:
            for v in gl.unroll(vectors):
                value = f32(gl.load(line[first + offset + v * lanes :], lanes))
                for f, weight in enumerate(weights):
                    sums[f][v] = gl.fma(value, weight, sums[f][v])

        each_tap(n, group, row, add)
        tile.store(result, sums, lanes)
        for f in range(F):
            for j in range(0, vectors * lanes, lanes):
                at = n, group, f, row, left + first + j
                gl.store(y[n, group, f, row, at[-1] :], epilogue(gl.load(result[f, j:], lanes), *at))

    def edge(n: Any, group: Any, row: Any, column: Any) -> None:
        sums = [f32(0) for _ in range(F)]

        def add(line: Any, offset: Any, weights: list[Any]) -> None:
            value = f32(line[column + offset - left]) if 0 <= column + offset - left < W else f32(0)
            for f, weight in enumerate(weights):
                sums[f] = gl.fma(value, weight, sums[f])

        each_tap(n, group, row, add)
        for f, total in enumerate(sums):
            y[n, group, f, row, column] = epilogue(total, n, group, f, row, column)

    for workgroup in gl.grid(workgroups):
        for unit in range(*shares.bounds(workgroup, workgroups, units)):
            number, row, plane = unit % strips, unit // strips % OH, unit // (strips * OH)
            strip(plane // G, plane % G, row, min(number * vectors * lanes, inner - vectors * lanes))
            if inner < OW and number == 0:
                for column in range(OW - inner):
                    edge(plane // G, plane % G, row, column if column < left else column + inner)
