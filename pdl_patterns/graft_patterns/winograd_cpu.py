"""Winograd convolution for CPUs, in two dispatches: transform the image; multiply, and transform back.

The result is cut into patches, and the patches into blocks. Each point of the transform is then a small matmul, with
a row for each patch of a block. A block's products never leave the first-level cache.

The transforms would spread a NaN or an infinity over a whole patch, so a block that meets one is computed directly.
"""

import itertools
from dataclasses import dataclass
from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import conv_rows, shares, tile
from graft_patterns.conv_rows import part
from graft_patterns.conv_window import Window
from graft_patterns.tile import Tiling
from graft_patterns.winograd_transforms import Axis, backward, choices, forward
from iree_graft import Out, Tensor, f32

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
N, H, WIDTH, C, B, POINTS, SLOTS, P, W, TAPS, F, DOWN, ACROSS = gr.dims(
    "N H WIDTH C B POINTS SLOTS P W TAPS F DOWN ACROSS"
)

# Costs, in multiply-adds of one vector.
_FORWARD, _BACKWARD = 30, 20  # of a vector of factors, or of products
_DISPATCH = 100_000
_WEIGHT = 2.0  # of reading one from memory, which the multiplications can hide
_WEIGHT_KEPT = 0.4  # of the room that it takes in the caches and the module
_WEIGHT_REREAD = 0.3  # for each further block
_WEIGHT_TRANSFORM = 40


@dataclass(frozen=True)
class Plan:
    tall: Axis
    wide: Axis
    tiling: Tiling
    slots: int  # the most patches in a block

    @property
    def points(self) -> int:
        return self.tall.size * self.wide.size

    def patches(self, down: Any, across: Any) -> tuple[Any, Any]:
        """Along each axis of a result of that size."""
        return gl.cdiv(down, self.tall.outputs), gl.cdiv(across, self.wide.outputs)


def choose(
    target: gr.Target, window: Window, result: tuple[int, ...], channels: int, is_constant: bool
) -> tuple[float, Plan | None]:
    """The cheapest plan for a result of that NHWC shape, if there is one, and its cost."""
    (batch, down, across, filters), lanes = result, target.lanes(f32)
    if window.dilation != (1, 1) or window.size == (1, 1) or channels < lanes:
        return float("inf"), None
    tallest = {tiling.vectors: tiling for tiling in tile.fitting(target)}.values()
    best: tuple[float, Plan | None] = float("inf"), None
    talls, wides = map(choices, window.size, window.stride)
    for tall, wide, tiling in itertools.product(talls, wides, tallest):
        slots = target.scratch_bytes // ((wide.size + wide.outputs * tall.size) * tiling.width * 4)
        if not slots:
            continue
        plan = Plan(tall, wide, tiling, min(slots, 4 * tiling.rows))
        patches = batch * gl.cdiv(down, tall.outputs) * gl.cdiv(across, wide.outputs)
        blocks, weights = gl.cdiv(patches, plan.slots), plan.points * channels * filters
        small, larger = divmod(patches, blocks)
        step = (blocks - larger) * conv_rows.cost(tiling, small) + larger * conv_rows.cost(tiling, small + 1)
        cost = max(step * plan.points * channels * gl.cdiv(filters, tiling.width), weights * _WEIGHT) + _DISPATCH
        cost += weights * (_WEIGHT_KEPT + (blocks - 1) * _WEIGHT_REREAD / lanes + (not is_constant) * _WEIGHT_TRANSFORM)
        cost += patches * plan.points * (channels * _FORWARD + filters * _BACKWARD) / lanes
        best = min(best, (cost, plan), key=lambda pair: pair[0])
    return best


@gr.kernel
def winograd_input(
    x: Tensor[T, N, H, WIDTH, C], window: Window, plan: Plan, factors: Out[f32, B, POINTS, SLOTS, C]
) -> None:
    lanes, tall, wide = gl.target().lanes(f32), plan.tall, plan.wide
    down, across = plan.patches(*window.output(H, WIDTH))
    patches = N * down * across
    vectors, at_once = gl.cdiv(C, lanes), 64 // lanes
    chunks = gl.cdiv(vectors, at_once)
    workgroups = shares.count(patches * chunks, POINTS * C // chunks * _FORWARD)
    half = gl.scratch(f32, tall.inputs, wide.size, at_once, lanes)

    def read(n: Any, row: Any, column: Any, channel: Any) -> Any:
        is_inside = 0 <= row < H and 0 <= column < WIDTH
        return f32(gl.load(x[n, row, column, channel:], lanes)) if is_inside else gl.full(lanes, 0.0)

    for workgroup in gl.grid(workgroups):
        for unit in range(*shares.bounds(workgroup, workgroups, patches * chunks)):
            patch, first = unit // chunks, unit % chunks * at_once
            count = min(at_once, vectors - first)
            block = ((patch + 1) * B - 1) // patches
            slot, n = patch - block * patches // B, patch // (down * across)
            top = patch // across % down * tall.outputs * tall.stride - window.before[0]
            left = patch % across * wide.outputs * wide.stride - window.before[1]
            for i in range(tall.inputs):
                for point in range(*part(i, POINTS, tall.inputs)):
                    for v in gl.unroll(0, 64, 16):
                        gl.prefetch(factors[block, point, slot, first * lanes + v :])
                for v in range(count):
                    channel = min((first + v) * lanes, C - lanes)  # the last vector moves back to fit
                    line = [read(n, top + i, left + j, channel) for j in range(wide.inputs)]
                    for j, value in enumerate(forward(wide, line)):
                        gl.store(half[i, j, v], value)
            for j in range(wide.size):
                for v in range(count):
                    channel = min((first + v) * lanes, C - lanes)
                    line = [gl.load(half[i, j, v], lanes) for i in range(tall.inputs)]
                    for i, value in enumerate(forward(tall, line)):
                        gl.store(factors[block, i * wide.size + j, slot, channel:], value)


@gr.kernel
def winograd_output(
    factors: Tensor[f32, B, POINTS, SLOTS, C],
    panels: Tensor[f32, P, POINTS, C, W],
    x: Tensor[T, N, H, WIDTH, C],
    taps: Tensor[f32, P, TAPS, C, W],
    epilogue: gr.Epilogue,
    window: Window,
    plan: Plan,
    y: Out[U, N * DOWN * ACROSS, F],
) -> None:
    tiling, lanes, tall, wide = plan.tiling, plan.tiling.lanes, plan.tall, plan.wide
    down, across = plan.patches(DOWN, ACROSS)
    patches = N * down * across
    is_static = isinstance(patches, int)
    parts = gl.cdiv(SLOTS, tiling.rows)
    heights = (max(patches // B // parts, 1), gl.cdiv(SLOTS, parts)) if is_static else None
    workgroups = shares.count(B * P, POINTS * SLOTS * C * W)
    products = gl.scratch(f32, wide.size, SLOTS, W)
    half = gl.scratch(f32, SLOTS, wide.outputs, tall.size, W)

    def multiply(block: Any, panel: Any, point: Any, result: Any, count: Any) -> None:
        tiles = parts if is_static else gl.cdiv(count, tiling.rows)
        stride = gl.cdiv(W, tiles)

        def run(number: Any) -> None:
            first, last = part(number, count, tiles)
            ahead = panels[panel, point + gl.cdiv(512, C), 0, number * C * stride :]

            def of_height(height: int) -> None:
                slots = [first + r if is_static else min(first + r, count - 1) for r in range(height)]
                sums = tile.zeros(height, tiling.vectors, lanes)
                rows = [factors[block, point, slot] for slot in slots]
                tile.accumulate(sums, rows, panels[panel, point], C, lanes, ahead, stride)
                for slot, line in zip(slots, sums, strict=True):
                    tile.store(result[slot:], [line], lanes)

            conv_rows.with_height(last - first, heights or conv_rows.heights(count, tiles, tiling.rows), of_height)

        for number in range(tiles):
            run(number)

    def corner(patch: Any) -> tuple[Any, Any, Any]:
        """The patch's first row of y, and how many of its pixels the result has along each axis."""
        top, left = patch // across % down * tall.outputs, patch % across * wide.outputs
        first = (patch // (down * across) * DOWN + top) * ACROSS + left
        return first, min(DOWN - top, tall.outputs), min(ACROSS - left, wide.outputs)

    def directly(patch: Any, halves: Any, panel: Any) -> None:
        for pixel in range(tall.outputs * wide.outputs):
            i, j = divmod(pixel, wide.outputs)
            top = (patch // across % down * tall.outputs + i) * tall.stride - window.before[0]
            left = (patch % across * wide.outputs + j) * wide.stride - window.before[1]
            total = gl.full(W, 0.0)
            for tap in range(TAPS):
                row, column = top + tap // wide.taps, left + tap % wide.taps
                for c in range(C):
                    is_inside = 0 <= row < H and 0 <= column < WIDTH
                    value = f32(x[patch // (down * across), row, column, c]) if is_inside else f32(0)
                    total = gl.fma(value, gl.load(taps[panel, tap, c], W), total)
            gl.store(halves[j, i], total)

    def finish(patch: Any, halves: Any, panel: Any, is_done: Any) -> None:
        first, rows, columns = corner(patch)

        def put(v: Any, width: int, masked: bool) -> None:
            for j in range(columns):
                line = [gl.load(halves[j, i, v:], width) for i in range(tall.size)]
                for i, value in enumerate(line[: tall.outputs] if is_done else backward(tall, line)):
                    if i == 0 or i < rows:
                        conv_rows.finish(value, epilogue, y, first + i * ACROSS + j, panel * W + v, F, masked)

        conv_rows.each_vector(panel, F, tiling, put)

    for workgroup in gl.grid(workgroups):
        for unit in range(*shares.bounds(workgroup, workgroups, B * P)):
            block, panel = unit // P, unit % P
            start, stop = part(block, patches, B)
            checksum = gl.full(lanes, 0.0)
            for i in range(tall.size):
                for j in range(wide.size):
                    multiply(block, panel, i * wide.size + j, products[j], stop - start)
                for slot in range(stop - start):
                    for v in range(0, W, lanes):
                        line = [gl.load(products[j, slot, v:], lanes) for j in range(wide.size)]
                        line = backward(wide, line)
                        checksum += sum(line[1:], line[0])
                        for j, value in enumerate(line):
                            gl.store(half[slot, j, i, v:], value)
            is_spoiled = not gl.isfinite(gl.reduce_sum(checksum))
            for patch in range(start, stop):
                if is_spoiled:
                    directly(patch, half[patch - start], panel)
                finish(patch, half[patch - start], panel, is_spoiled)
