"""Padding, convolution and pooling. Spatial axes come last."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from iree_graft.ops._array import Array, common_type
from iree_graft.ops._extent import Extent, extent
from iree_graft.ops._reductions import contract


class Window(NamedTuple):
    """Along one axis, element `position * stride + offset * dilation - low`, or the fill if there is none."""

    stride: Extent = 1
    dilation: Extent = 1
    low: Extent = 0
    high: Extent = 0


def _each(setting: Any, count: int) -> Sequence[Any]:
    settings = setting if isinstance(setting, Sequence) else [setting] * count
    if len(settings) != count:
        raise ValueError(f"expected one setting, or one for each of {count} axes, not {setting!r}")
    return settings


def _layout(count: int, stride: Any, padding: Any, dilation: Any) -> tuple[Window, ...]:
    settings = zip(_each(stride, count), _each(dilation, count), _each(padding, count), strict=True)
    return tuple(Window(*map(extent, (step, gap, *_each(sides, 2)))) for step, gap, sides in settings)


def pad(x: Array, padding: Any, value: float = 0) -> Array:
    """`padding` has a `(before, after)` for each axis."""
    windows = _layout(x.ndim, 1, padding, 1)
    shape = [size + window.low + window.high for size, window in zip(x.shape, windows, strict=True)]
    return x if tuple(shape) == x.shape else Array("pad", [x], (windows, value), shape, x.dtype)


def _windows(x: Array, sizes: Sequence[Any], stride: Any, padding: Any, dilation: Any, fill: float) -> Array:
    sizes, leading = [extent(size) for size in sizes], x.ndim - len(sizes)
    if not sizes or leading < 0:
        raise ValueError(f"{x} cannot have a window of {len(sizes)} axes")
    windows = _layout(len(sizes), stride, padding, dilation)
    if any(isinstance(size, int) and size < 1 for size in (*sizes, *(n for window in windows for n in window[:2]))):
        raise ValueError("a window's sizes, strides and dilations are at least 1")
    positions = [
        (length + window.low + window.high - window.dilation * (size - 1) - 1) // window.stride + 1
        for length, size, window in zip(x.shape[leading:], sizes, windows, strict=True)
    ]
    if any(isinstance(size, int) and size < 1 for size in positions):
        raise ValueError(f"a window of {sizes} does not fit in {x}")
    return Array("window", [x], (windows, fill), [*x.shape[:leading], *positions, *sizes], x.dtype)


def conv(x: Array, w: Array, stride: Any = 1, padding: Any = 0, dilation: Any = 1, grouped: bool = False) -> Array:
    """`x[N, C, …]` and `w[F, C, …]` give `[N, F, …]`. If `grouped`: `x[N, G, C, …]`, `w[G, F, C, …]`, `[N, G, F, …]`.

    Each setting is a size, or one for each spatial axis; a padding may be `(before, after)`.
    """
    x, w = common_type([x, w])
    group = "g" * grouped
    sizes = w.shape[2 + grouped :]
    positions, offsets = range(len(sizes)), range(len(sizes), 2 * len(sizes))
    labels: Any = [["n", *group, "c", *positions, *offsets], [*group, "f", "c", *offsets]]
    return contract(
        "add", [_windows(x, sizes, stride, padding, dilation, 0), w], labels, ["n", *group, "f", *positions]
    )


def _pool(combiner: str, x: Array, window: Sequence[Any], settings: Sequence[Any], fill: float) -> Array:
    windows = _windows(x, window, *settings, fill)  # type: ignore[call-arg]
    return contract(combiner, [windows], [range(windows.ndim)], range(x.ndim))


def max_pool(x: Array, window: Sequence[Any], stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> Array:
    """Over as many trailing axes as `window` has. It pads with -inf."""
    return _pool("maximum", x, window, (stride, padding, dilation), -math.inf)


def sum_pool(x: Array, window: Sequence[Any], stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> Array:
    return _pool("add", x, window, (stride, padding, dilation), 0)
