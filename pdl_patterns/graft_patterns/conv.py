"""Convolutions and pools, with their padding and the elementwise ops that follow them.

Before:  y = relu(conv(pad(x), w) + b + r)                            in NCHW
After:   y = to_nchw(convolve(to_nhwc(x), pack(w), epilogue))          the transposes of two layers cancel
"""

import math
from typing import Any, Literal, cast

import iree_graft as gr
from graft_patterns import conv_layout, definitions
from graft_patterns.conv_layout import TO_NCHW, TO_NHWC
from graft_patterns.conv_window import Window
from graft_patterns.definitions import C, H, N, T, W
from iree_graft import Strided, Tensor, ops
from iree_graft.ops import Array

_FEWEST_PIXELS = 16
_FEW_WEIGHTS = 1 << 14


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
    from graft_patterns import conv_layers, conv_planes, conv_vulkan  # every compile loads this file

    rw.require(all(isinstance(size, int) and size for size in w.shape), "the weights' sizes are dynamic, or 0")
    (batch, groups, depth, *image), (*_, down, across) = x.shape, epilogue.shape
    window = _window(rw, w.shape[3:], (SH, SW), (DH, DW), (TOP, LEFT), (BOTTOM, RIGHT))
    pixels = x.reshape(batch, groups * depth, *image).transpose(TO_NHWC)
    _require_image(rw, pixels, window)
    if not rw.target.is_gpu:
        if x.is_contiguous and conv_planes.suits(rw.target, window, image[1], w.shape[1]) and isinstance(across, int):
            taps = w.reshape(*w.shape[:3], -1)
            return conv_planes.convolve_planes(x, taps, epilogue, window, OH=down, OW=across, U=epilogue.dtype)
        count, weights = batch * down * across, cast("int", math.prod(w.shape))
        rw.require(
            w.is_constant or not isinstance(count, int) or count >= _FEWEST_PIXELS or weights < _FEW_WEIGHTS,
            f"the weights are not constant, and fewer than {_FEWEST_PIXELS} pixels do not pay for packing them",
        )
    w = w.reshape(-1, *w.shape[2:])
    finish = epilogue.reshape(batch, w.shape[0], down, across).transpose(*TO_NHWC)
    convolve = conv_vulkan.convolve if rw.target.is_gpu else conv_layers.convolve
    return convolve(pixels, w, window, finish, rw).transpose(TO_NCHW).reshape(epilogue.shape)


def pool(
    x: Array, largest: bool, epilogue: gr.Epilogue, rw: gr.Rewriter,
    KH: int, KW: int, SH: int, SW: int, DH: int, DW: int, TOP: int, LEFT: int, BOTTOM: int, RIGHT: int,
) -> Array:  # fmt: skip
    window = _window(rw, (KH, KW), (SH, SW), (DH, DW), (TOP, LEFT), (BOTTOM, RIGHT))
    if not largest and not window.pads and window.size == x.shape[2:] and not rw.target.is_gpu:
        return global_pool(x, epilogue.reshape(*x.shape[:2]), rw).reshape(epilogue.shape)
    return _slide(x, window, largest, epilogue, rw)


def global_pool(x: Array, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Array:
    if rw.target.is_gpu:
        y = _slide(x, _window(rw, x.shape[2:]), False, epilogue.reshape(*epilogue.shape, 1, 1), rw)
        return y.reshape(epilogue.shape)
    from graft_patterns import conv_layers

    image = x.transpose(TO_NHWC)
    _require_image(rw, image, Window((1, 1)))
    return conv_layers.sum_pixels(image, epilogue)


def _slide(x: Array, window: Window, largest: bool, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Array:
    from graft_patterns import conv_layers, pool_vulkan

    image = x.transpose(TO_NHWC)
    _require_image(rw, image, window)
    kind: Literal["max", "sum"] = "max" if largest else "sum"
    fill = -math.inf if largest else 0.0
    slide = pool_vulkan.pool if rw.target.is_gpu else conv_layers.pool
    return slide(image, window, kind, fill, epilogue.transpose(*TO_NHWC), rw).transpose(TO_NCHW)


def _is_nhwc(x: Array) -> bool:
    return x.shape[1] != 1 and x.transpose(TO_NHWC).is_contiguous


_POOLS = (
    definitions.pool.replace_with(pool, where=_is_nhwc),
    image_sum.replace_with(global_pool, where=_is_nhwc, name="global_pool"),
)

# A pool waits for the layer before it, whose rule puts the channels innermost.
RULES = (*conv_layout.RULES, *_POOLS, conv)
