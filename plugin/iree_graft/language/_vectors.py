"""Vectors: making them, moving them to and from arrays, and reducing them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from iree.compiler import ir

from iree_graft._types import DType, boolean, i32, index
from iree_graft.language import _context, _control
from iree_graft.language._arrays import Array
from iree_graft.language._context import Mistake
from iree_graft.language._math import maximum, minimum, where
from iree_graft.language._values import Value, cast, convert, create, in_lanes, part_types, unify

MAX_LANES = 1024


def _width(width: Any) -> int:
    _context.forbid_spread()
    if type(width) is not int or not 0 < width <= MAX_LANES:
        raise Mistake(f"a vector's width is a compile-time int from 1 to {MAX_LANES}, not {width!r}")
    return width


def full(width: int, value: Any, dtype: DType | None = None) -> Any:
    """A vector with the value in every lane."""
    return convert(value, dtype or unify(value)[0].dtype, _width(width))


def vector(lanes: Sequence[Any]) -> Any:
    """A vector of these scalars."""
    width, values = _width(len(lanes)), unify(*lanes)
    parts, dtype = [value.scalar for value in values], values[0].dtype
    return Value(
        parts if in_lanes() else [create("vector.from_elements", part_types(dtype, width)[0], parts)], dtype, width
    )


def iota(width: int, dtype: DType = i32) -> Any:
    """The vector 0, 1, 2, …"""
    return vector([cast(lane, dtype) for lane in range(_width(width))])


def _row(array: Any, width: int, masked: bool) -> tuple[Any, bool]:
    """How many lanes have an element (None if all), and whether one instruction can move them."""
    if not isinstance(array, Array) or array.ndim != 1:
        raise Mistake(f"expected an array with one axis, such as x[i, j:], not {array!r}")
    (axis,) = array.axes
    if isinstance(axis.size, int) and axis.size < width and not masked:
        raise Mistake(f"{axis.size} elements are too few for {width} lanes; pass masked=True")
    whole = not masked or (isinstance(axis.size, int) and axis.size >= width)
    return None if whole else axis.size, not in_lanes() and axis.steps_by(1) and axis.source == len(array.origin) - 1


def _mask(count: Any, width: int) -> ir.Value:
    # Compared in 32 bits, which is one instruction; vector.create_mask would compare in 64.
    return (iota(width) < cast(minimum(count, width), i32)).parts[0]


def load(array: Any, width: int, *, masked: bool = False, fill: Any = 0) -> Any:
    """The first `width` elements of a one-axis array. With `masked`, lanes past its end hold `fill`."""
    count, at_once = _row(array, _width(width), masked)
    if array.axes[0].steps_by(0):
        fill = cast(fill, array.dtype)
        one = full(width, _control.choose(count is None or count > 0, lambda: array[0], lambda: fill))
        return one if count is None else where(iota(width) < cast(minimum(count, width), i32), one, fill)
    if not at_once:
        fill = cast(fill, array.dtype)
        reads = [functools.partial(array.__getitem__, lane) for lane in range(width)]
        inside = [count is None or lane < count for lane in range(width)]
        return vector([_control.choose(*pair, lambda: fill) for pair in zip(inside, reads, strict=True)])
    if count is None:
        return array.load_with("vector.load", width, array.address()[0])
    return array.load_with(
        "vector.maskedload", width, array.address()[0], _mask(count, width), array.encode(fill, width)
    )


def store(array: Any, value: Any, *, masked: bool = False) -> None:
    """Write a vector to the start of a one-axis array. With `masked`, lanes past its end are dropped."""
    _context.forbid_spread()
    if not isinstance(value, Value) or value.width is None:
        raise Mistake(f"gl.store writes a vector, not {value!r}")
    count, at_once = _row(array, value.width, masked)
    if not at_once:
        for lane in range(value.width):
            write = functools.partial(array.__setitem__, lane, value[lane])
            _control.choose(count is None or lane < count, write, lambda: None)
        return
    array.check_write(value)
    stored, place = array.encode(value, value.width), [array.memref, *array.address()[0]]
    if count is None:
        ir.Operation.create("vector.store", [], [stored, *place])
    else:
        ir.Operation.create("vector.maskedstore", [], [*place, _mask(count, value.width), stored])


def prefetch(array: Any, level: int = 1) -> None:
    """Ask for the array's first element to be brought into that cache level, 1 to 3. It need not exist."""
    from iree.compiler.dialects import memref

    if not isinstance(array, Array) or level not in (1, 2, 3):
        raise Mistake("gl.prefetch takes a slice, such as x[i, j:], and a level from 1 to 3")
    if not _context.current().target.is_gpu:
        memref.PrefetchOp(array.memref, array.address()[0], False, 4 - level, True)


def _reduce(combine: Callable[[Any, Any], Any], value: Any) -> Any:
    """Halves are combined, which is log2(width) vector steps on a CPU and the same order on a GPU."""
    _context.forbid_spread()
    if not isinstance(value, Value) or value.width is None:
        raise Mistake(f"expected a vector, not {value!r}")
    left_over = []
    while value.width > 1:
        half = value.width // 2
        left_over += [value[-1]] * (value.width % 2)
        value = combine(_lanes(value, 0, half), _lanes(value, half, half))
    return functools.reduce(combine, left_over, value[0])


def _lanes(value: Value, start: int, count: int) -> Value:
    if in_lanes():
        return Value(value.parts[start : start + count], value.dtype, count)
    mask = {"mask": ir.DenseI64ArrayAttr.get(list(range(start, start + count)))}
    return Value(
        [create("vector.shuffle", part_types(value.dtype, count)[0], value.parts * 2, mask)], value.dtype, count
    )


def reduce_sum(value: Any) -> Any:
    """The sum of a vector's lanes; for bools, how many are true."""
    return _reduce(operator.add, cast(value, index) if getattr(value, "dtype", None) is boolean else value)


def reduce_max(value: Any) -> Any:
    """The largest lane; for bools, whether any is true."""
    return _reduce(maximum, value)


def reduce_min(value: Any) -> Any:
    """The smallest lane; for bools, whether all are true."""
    return _reduce(minimum, value)
