"""Reductions, contractions, and what runs along an axis: scans and sorts."""

import builtins
import math
from collections.abc import Hashable, Sequence
from typing import Any

from iree_graft._types import boolean, i64
from iree_graft.ops._array import Array, array, common_type, same_size
from iree_graft.ops._bound import element
from iree_graft.ops._extent import Extent, extent, total
from iree_graft.ops._functions import exp, log, rsqrt, where

Axes = int | Sequence[int] | None


def contract(combiner: str, operands: Sequence[Array], labels: Sequence[Sequence[Hashable]], kept: Any) -> Array:
    """Combine the product of the operands over the labels that are not `kept`."""
    sizes: dict[Hashable, Extent] = {}
    for operand, names in zip(operands, labels, strict=True):
        if len(names) != operand.ndim:
            raise ValueError(f"{operand} does not have {len(names)} axes")
        for name, size in zip(names, operand.shape, strict=True):
            known = sizes.get(name, 1)
            sizes[name] = size if known == 1 else known if size == 1 else same_size(known, size)
    if len(set(kept)) != len(kept) or not sizes.keys() >= set(kept):
        raise ValueError("each of the result's labels must stand once, and in an operand too")
    detail = combiner, tuple(map(tuple, labels)), tuple(kept)
    return Array("reduce", operands, detail, [sizes[name] for name in kept], operands[0].dtype)


def _axes(x: Array, axis: Axes) -> list[int]:
    return [x.axis(number) for number in (range(x.ndim) if axis is None else [axis] if isinstance(axis, int) else axis)]


def _reduce(combiner: str, x: Array, axis: Axes, keepdims: bool, dtype: Any = None) -> Array:
    axes = _axes(x, axis)
    result = contract(combiner, [x], [range(x.ndim)], [number for number in range(x.ndim) if number not in axes])
    result.dtype = element(dtype) or result.dtype
    return result.reshape([1 if at in axes else size for at, size in enumerate(x.shape)]) if keepdims else result


def sum(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce("add", x, axis, keepdims)


def prod(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce("multiply", x, axis, keepdims)


def max(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce("maximum", x, axis, keepdims)


def min(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    return _reduce("minimum", x, axis, keepdims)


def mean(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    return sum(x, axis, keepdims) / total(x.shape[number] for number in _axes(x, axis))


def argmax(x: Array, axis: int = -1, keepdims: bool = False, dtype: Any = i64) -> Array:
    """The position of the first largest element. NaNs are passed over."""
    return _reduce("argmax", x, axis, keepdims, dtype)


def argmin(x: Array, axis: int = -1, keepdims: bool = False, dtype: Any = i64) -> Array:
    return _reduce("argmin", x, axis, keepdims, dtype)


def einsum(formula: str, *operands: Any) -> Array:
    """As NumPy's, with an explicit `->` and no ellipsis."""
    inputs, arrow, kept = formula.replace(" ", "").partition("->")
    if not arrow or "." in formula or len(inputs.split(",")) != len(operands):
        raise ValueError(f"expected a formula such as 'mk,kn->mn' for {len(operands)} operands, not {formula!r}")
    return contract("add", common_type(operands), inputs.split(","), kept)


def matmul(a: Any, b: Any) -> Array:
    a, b = common_type([a, b])
    if not a.ndim or not b.ndim:
        raise ValueError("matmul takes no scalars")
    same_size(a.shape[-1], b.shape[-builtins.min(b.ndim, 2)])
    batch = range(builtins.max(a.ndim, b.ndim) - 2, 0, -1)
    left, right = [*batch, "m", "k"][-a.ndim :], [*batch, "k", "n"][-b.ndim :] if b.ndim > 1 else ["k"]
    return contract("add", [a, b], [left, right], [*batch, *"m" * (a.ndim > 1), *"n" * (b.ndim > 1)])


def softmax(x: Array, axis: Axes = -1) -> Array:
    """The stable form, which subtracts the largest element first."""
    powers = exp(x - _reduce("peak", x, axis, keepdims=True))  # any spelling of a maximum serves here
    return powers / sum(powers, axis, keepdims=True)


def log_softmax(x: Array, axis: Axes = -1) -> Array:
    shifted = x - _reduce("peak", x, axis, keepdims=True)
    return shifted - log(sum(exp(shifted), axis, keepdims=True))


def attention(q: Array, k: Array, v: Array, scale: Any = None, mask: Array | None = None) -> Array:
    """`softmax(scale * q @ k.mT + mask) @ v`. A boolean mask keeps where it is true. `scale` defaults to 1/√depth."""
    return softmax(masked((q @ k.mT) * (rsqrt(q.shape[-1]) if scale is None else scale), mask)) @ v


def masked(scores: Array, mask: Array | None) -> Array:
    if mask is None:
        return scores
    return scores + (where(mask, array(0, scores.dtype), -math.inf) if mask.dtype is boolean else mask)


def _order(name: str, x: Array, axis: int, dtype: Any, count: Any = None) -> Array:
    shape, axis = list(x.shape), x.axis(axis)
    shape[axis] = shape[axis] if count is None else extent(count)
    if isinstance(shape[axis], int) and isinstance(x.shape[axis], int) and shape[axis] > x.shape[axis]:  # type: ignore[operator]
        raise ValueError(f"{x} has fewer than {shape[axis]} elements along axis {axis}")
    return Array("order", [x], (name, axis), shape, dtype)


def cumsum(x: Array, axis: int = -1) -> Array:
    return _order("cumsum", x, axis, x.dtype)


def sort(x: Array, axis: int = -1, descending: bool = False) -> Array:
    return _order("descending " * descending + "sort", x, axis, x.dtype)


def argsort(x: Array, axis: int = -1, descending: bool = False, dtype: Any = i64) -> Array:
    """Equal elements keep their order."""
    return _order("descending " * descending + "argsort", x, axis, element(dtype))


def top_k(x: Array, k: Any, axis: int = -1, largest: bool = True, dtype: Any = i64) -> tuple[Array, Array]:
    """The first `k` of `sort` and of `argsort`."""
    direction = "descending " * largest
    return _order(direction + "sort", x, axis, x.dtype, k), _order(direction + "argsort", x, axis, element(dtype), k)
