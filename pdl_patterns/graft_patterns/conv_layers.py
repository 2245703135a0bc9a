"""Convolutions and pools as kernel calls on a CPU. Images come and go with their channels innermost."""

import math
from typing import Literal, cast

import numpy as np

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import conv_cpu, pool_cpu, winograd_cpu
from graft_patterns.conv_padding import pad_image
from graft_patterns.conv_window import Window
from iree_graft import f32, ops

_TYPICAL = (1, 56, 56)  # what a plan assumes of a result's dynamic sizes


def convolve(x: ops.Array, w: ops.Array, window: Window, epilogue: gr.Epilogue, rw: gr.Rewriter) -> ops.Array:
    """`x[N, H, W, C]` and `w[F, C / groups, KH, KW]` give `[N, OH, OW, F]`."""
    filters, depth, channels = cast("tuple[int, ...]", (*w.shape[:2], x.shape[3]))
    groups, shape = channels // depth, epilogue.shape
    pixels, rows = math.prod(shape[:3]), epilogue.reshape(-1, filters)
    if filters == groups == channels > 1:
        taps = w.reshape(filters, -1).T
        return pool_cpu.depthwise(_dense(x), taps, rows, window, R=pixels, U=epilogue.dtype).reshape(shape)

    likely = [size if isinstance(size, int) else typical for size, typical in zip(shape, _TYPICAL, strict=False)]
    step, tiling = conv_cpu.choose(rw.target, math.prod(likely), filters // groups)
    cost, plan = winograd_cpu.choose(rw.target, window, (*likely, filters), channels, w.is_constant)
    if plan and groups == 1 and cost < step * depth * math.prod(window.size):
        return _winograd(x, w, window, plan, epilogue).reshape(shape)

    matrices = w.reshape(groups, filters // groups, depth, -1).transpose(0, 3, 2, 1)
    panels = _panels(matrices.reshape(groups, -1, filters // groups), tiling.width).transpose(0, 2, 1, 3)
    panels = panels.reshape(-1, *panels.shape[2:])
    lines, unpadded = _lines(x, window), window.without_padding()
    y = conv_cpu.convolve(lines, panels, rows, unpadded, groups, tiling, R=pixels, F=filters, U=epilogue.dtype)
    return y.reshape(shape)


def pool(
    x: ops.Array, window: Window, kind: Literal["max", "sum"], fill: float, epilogue: gr.Epilogue, rw: gr.Rewriter
) -> ops.Array:
    shape = epilogue.shape
    rows = epilogue.reshape(-1, shape[3])
    return pool_cpu.pool(_dense(x), rows, window, kind, fill, R=math.prod(shape[:3]), U=rows.dtype).reshape(shape)


def sum_pixels(x: ops.Array, epilogue: gr.Epilogue) -> ops.Array:
    batch, height, width, channels = x.shape
    return pool_cpu.sum_pixels(x.reshape(batch, height * width, channels), epilogue, U=epilogue.dtype)


def _winograd(x: ops.Array, w: ops.Array, window: Window, plan: winograd_cpu.Plan, epilogue: gr.Epilogue) -> ops.Array:
    batch, down, across, filters = epilogue.shape
    patches = batch * math.prod(plan.patches(down, across))
    blocks = gl.cdiv(patches, plan.slots)
    slots = gl.cdiv(patches, blocks) if isinstance(patches, int) else plan.slots
    x = _dense(x)
    factors = winograd_cpu.winograd_input(x, window, plan, B=blocks, POINTS=plan.points, SLOTS=slots)

    # Packed first, so that the larger, transformed weights are made in place.
    taps = _panels(w.astype(f32).reshape(filters, x.shape[3], -1).T, plan.tiling.width).transpose(2, 0, 1, 3)
    transform = np.kron(plan.tall.weights(), plan.wide.weights()).astype(np.float32)
    panels = (transform @ taps.reshape(*taps.shape[:2], -1)).reshape(-1, plan.points, *taps.shape[2:])
    sizes = {"N": batch, "DOWN": down, "ACROSS": across, "F": filters}
    rows = epilogue.reshape(-1, filters)
    return winograd_cpu.winograd_output(factors, panels, x, taps, rows, window, plan, U=epilogue.dtype, **sizes)


def _panels(matrices: ops.Array, width: int) -> ops.Array:
    """`[B, K, N]` as `[B, K, P, width]`."""
    padded = ops.pad(matrices, [(0, 0), (0, 0), (0, -matrices.shape[2] % width)])
    return padded.reshape(*matrices.shape[:2], -1, width)


def _lines(x: ops.Array, window: Window) -> ops.Array:
    """The padded image, as `[N, H, W * C]`."""
    batch, height, width, channels = x.shape
    is_planar = not x.is_contiguous and x.transpose(0, 3, 1, 2).is_contiguous
    if not is_planar and not window.pads:
        return x.reshape(batch, height, width * channels)
    planes = x.transpose(0, 3, 1, 2) if is_planar else x.reshape(batch, 1, height, width * channels)
    tall, wide = window.padded(height, width)
    return pad_image(planes, window.before[0], window.before[1] * channels, TALL=tall, WIDE=wide * channels)


def _dense(x: ops.Array) -> ops.Array:
    return _lines(x, Window((1, 1))).reshape(x.shape)
