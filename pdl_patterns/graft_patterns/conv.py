"""Convolutions and pools, with their padding and the elementwise ops that follow them.

Before:  y = relu(conv(pad(x), w) + b + r)                            in NCHW
After:   y = to_nchw(convolve(to_nhwc(x), pack(w), epilogue))          the transposes of two layers cancel
"""

import math
from typing import Any, Literal

import iree_graft as gr
from graft_patterns import definitions
from graft_patterns.conv_window import Window
from graft_patterns.definitions import C, H, N, T, W
from iree_graft import Strided, Tensor, ops
from iree_graft.ops import Array

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


@gr.pattern
def image_sum(x: Strided[T, N, C, H, W]) -> Tensor[T, N, C]:
    return ops.sum(x, (2, 3))


def _window(rw: gr.Rewriter, *pairs: Any) -> Window:
    rw.require(all(isinstance(n, int) for pair in pairs for n in pair), "the window is not known at compile time")
    return Window(*pairs)


def _require_image(rw: gr.Rewriter, x: Array, window: Window) -> None:
    rw.require(isinstance(x.shape[3], int), "the number of channels is dynamic")
    sizes = (*x.shape, *window.size, *window.output(*x.shape[1:3]))
    rw.require(all(size > 0 for size in sizes if isinstance(size, int)), "it is empty")


@definitions.conv.replace_with
def conv(
    x: Array, w: Array, epilogue: gr.Epilogue, rw: gr.Rewriter,
    SH: int, SW: int, DH: int, DW: int, TOP: int, LEFT: int, BOTTOM: int, RIGHT: int,
) -> Array:  # fmt: skip
    from graft_patterns import conv_layers, conv_vulkan  # every compile loads this file

    rw.require(all(isinstance(size, int) and size for size in w.shape), "the weights' sizes are dynamic, or 0")
    (batch, groups, depth, *image), (*_, down, across) = x.shape, epilogue.shape
    window = _window(rw, w.shape[3:], (SH, SW), (DH, DW), (TOP, LEFT), (BOTTOM, RIGHT))
    x, w = x.reshape(batch, groups * depth, *image).transpose(_TO_NHWC), w.reshape(-1, *w.shape[2:])
    _require_image(rw, x, window)
    finish = epilogue.reshape(batch, w.shape[0], down, across).transpose(*_TO_NHWC)
    convolve = conv_vulkan.convolve if rw.target.is_gpu else conv_layers.convolve
    return convolve(x, w, window, finish, rw).transpose(_TO_NCHW).reshape(epilogue.shape)


@definitions.pool.replace_with
def pool(
    x: Array, largest: bool, epilogue: gr.Epilogue, rw: gr.Rewriter,
    KH: int, KW: int, SH: int, SW: int, DH: int, DW: int, TOP: int, LEFT: int, BOTTOM: int, RIGHT: int,
) -> Array:  # fmt: skip
    window = _window(rw, (KH, KW), (SH, SW), (DH, DW), (TOP, LEFT), (BOTTOM, RIGHT))
    return _pool(x, window, largest, epilogue, rw)


@image_sum.replace_with
def global_pool(x: Array, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Array:
    y = _pool(x, _window(rw, x.shape[2:]), False, epilogue.reshape(*epilogue.shape, 1, 1), rw)
    return y.reshape(epilogue.shape)


def _pool(x: Array, window: Window, largest: bool, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Array:
    from graft_patterns import conv_layers, pool_vulkan

    image = x.transpose(_TO_NHWC)
    _require_image(rw, image, window)
    rw.require(image.is_contiguous and x.shape[1] != 1, "the image's channels are not innermost")
    kind: Literal["max", "sum"] = "max" if largest else "sum"
    fill = -math.inf if largest else 0.0
    slide = pool_vulkan.pool if rw.target.is_gpu else conv_layers.pool
    return slide(image, window, kind, fill, epilogue.transpose(*_TO_NHWC), rw).transpose(_TO_NCHW)


# A pool waits for the layer before it, whose rule puts the channels innermost.
RULES = (pool, global_pool, conv)
