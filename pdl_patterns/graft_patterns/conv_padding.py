"""The copy that gives an image its padding, and puts its channels innermost if they are not yet."""

from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import shares, tile
from iree_graft import Out, Tensor

T = TypeVar("T", bound=Any)
N, PLANES, H, LINE, TALL, WIDE = gr.dims("N PLANES H LINE TALL WIDE")

_PIECE = 4096  # elements
_COPY_COST = 16  # of an element, in multiply-adds


@gr.kernel
def pad_image(x: Tensor[T, N, PLANES, H, LINE], top: int, left: int, y: Out[T, N, TALL, WIDE]) -> None:
    """Interleaves the planes, of which an image with its channels innermost has one. `left` counts elements of y."""
    lanes = gl.target().lanes(gr.f32)
    length = max(_PIECE // PLANES, 64)
    pieces = max(gl.cdiv(LINE, length), 1)
    units = N * TALL * pieces
    workgroups = shares.count(units, WIDE // pieces * _COPY_COST)

    def clear(line: Any, start: Any, stop: Any) -> None:
        for j in range(start, stop - lanes + 1, lanes):
            gl.store(line[j:], gl.full(lanes, 0, x.dtype))
        for j in range(stop - (stop - start) % lanes, stop):
            line[j] = 0

    def copy(planes: Any, line: Any, count: Any) -> None:
        if PLANES == 1:
            for j in range(count // lanes):
                gl.store(line[j * lanes :], gl.load(planes[0, j * lanes :], lanes))
            for j in range(count // lanes * lanes, count):
                line[j] = planes[0, j]
        elif lanes > PLANES:
            for j in range(count):
                for plane in gl.unroll(PLANES):
                    line[j * PLANES + plane] = planes[plane, j]
        else:
            for start in range(0, PLANES, lanes):
                transpose(planes, line, count, min(start, PLANES - lanes))

    def transpose(planes: Any, line: Any, count: Any, first: Any) -> None:
        tile.by_columns(
            lambda plane, j, width: gl.load(planes[first + plane, j:], width),
            lambda j, column: gl.store(line[j * PLANES + first :], column),
            count,
            lanes,
        )

    for workgroup in gl.grid(workgroups):
        for unit in range(*shares.bounds(workgroup, workgroups, units)):
            n, row, start = unit // (TALL * pieces), unit // pieces % TALL, unit % pieces * length
            line, is_inside = y[n, row], top <= row < top + H
            if start == 0:
                clear(line, 0, left if is_inside else WIDE)
            if is_inside:
                copy(x[n, :, row - top, start:], line[left + start * PLANES :], min(length, LINE - start))
                if start == 0:
                    clear(line, left + LINE * PLANES, WIDE)
