"""Elementwise functions, and those that rearrange an array."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from iree_graft._types import DType, holds
from iree_graft.ops._array import Array, array, broadcast, common_type, elementwise, same_size
from iree_graft.ops._bound import element
from iree_graft.ops._extent import extent


def _function(name: str) -> Callable[..., Array]:
    return functools.partial(elementwise, name)


abs, floor, ceil, rint, sqrt, rsqrt = map(_function, "abs floor ceil rint sqrt rsqrt".split())
exp, exp2, expm1, log, log2, log1p = map(_function, "exp exp2 expm1 log log2 log1p".split())
sin, cos, atan, tanh, erf = map(_function, "sin cos atan tanh erf".split())
maximum, minimum, fmax, fmin, where = map(_function, "maximum minimum fmax fmin where".split())
cast, reshape, transpose = Array.astype, Array.reshape, Array.transpose


def widen(x: Array, dtype: Any) -> Array:
    """A cast that loses nothing, or none. To a type variable, it matches a step done in a wider type or in the same."""
    result = x.astype(dtype)
    if isinstance(result.dtype, DType) and isinstance(x.dtype, DType) and not holds(result.dtype, x.dtype):
        raise ValueError(f"{result.dtype} does not hold every {x.dtype}")
    return result if result is x else Array("cast", [x], "widen", x.shape, result.dtype)


def isnan(x: Array) -> Array:
    return elementwise("!=", x, x)


def relu(x: Array) -> Array:
    return maximum(x, 0)


def sigmoid(x: Array) -> Array:
    return 1 / (1 + exp(-x))


def asarray(values: Any, dtype: Any = None) -> Array:
    """A number or a NumPy array as an Array; in a hand-written rule, an IR value too."""
    return array(values) if dtype is None else array(values).astype(dtype)


def arange(size: Any, dtype: Any = None) -> Array:
    """0, 1, … up to `size`. With no type, it matches positions of any integer type."""
    return Array("arange", (), None, [extent(size)], element(dtype))


def broadcast_to(x: Any, shape: Sequence[Any]) -> Array:
    sizes = [extent(size) for size in shape]
    (result,) = broadcast([array(x)], sizes)
    if result.ndim != len(sizes) or any(a == 1 != b for a, b in zip(sizes, result.shape, strict=True)):
        raise ValueError(f"cannot broadcast {x} to {tuple(sizes)}")
    return result


def concatenate(arrays: Sequence[Any], axis: int = 0) -> Array:
    first, *others = operands = common_type(arrays)
    axis, shape = first.axis(axis), list(first.shape)
    for other in others:
        pairs = enumerate(zip(shape, other.shape, strict=True))
        shape = [a + b if at == axis else same_size(a, b) for at, (a, b) in pairs]
    return Array("concatenate", operands, axis, shape, first.dtype)


def either(*spellings: Any) -> Array:
    """Matches any of these, which must all mean the same. The first is the one that is computed."""
    operands = broadcast(common_type(spellings))
    return Array("either", operands, None, operands[0].shape, operands[0].dtype)
