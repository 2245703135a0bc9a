"""Vectors: making them, moving them to and from arrays, and reducing them."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from iree.compiler import ir

from iree_graft._types import DType, boolean, f16, i32, index
from iree_graft.language import _context, _control
from iree_graft.language._arrays import Array
from iree_graft.language._context import Mistake
from iree_graft.language._math import maximum, minimum, where
from iree_graft.language._narrow import to_storage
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


def pick(a: Any, b: Any, lanes: Sequence[int]) -> Any:
    """A vector of those lanes, counted through `a` and then `b`."""
    if not all(isinstance(value, Value) and value.width for value in (a, b)) or a.dtype is not b.dtype:
        raise Mistake(f"gl.pick takes two vectors of one type, not {a!r} and {b!r}")
    width = _width(len(lanes))
    if not all(type(lane) is int and 0 <= lane < a.width + b.width for lane in lanes):
        raise Mistake(f"gl.pick takes compile-time lanes from 0 to {a.width + b.width - 1}, not {lanes!r}")
    if in_lanes():
        return Value([(a.parts + b.parts)[lane] for lane in lanes], a.dtype, width)
    mask = {"mask": ir.DenseI64ArrayAttr.get(list(lanes))}
    return Value([create("vector.shuffle", part_types(a.dtype, width)[0], a.parts + b.parts, mask)], a.dtype, width)


def _row(array: Any, width: int, masked: bool) -> tuple[Any, int]:
    """How many lanes have an element (None if all), and how many one access can move (0 for one element)."""
    if not isinstance(array, Array) or array.ndim != 1:
        raise Mistake(f"expected an array with one axis, such as x[i, j:], not {array!r}")
    (axis,) = array.axes
    if isinstance(axis.size, int) and axis.size < width and not masked:
        raise Mistake(f"{axis.size} elements are too few for {width} lanes; pass masked=True")
    count = None if not masked or (isinstance(axis.size, int) and axis.size >= width) else axis.size
    if not axis.steps_by(1) or axis.source != len(array.origin) - 1:
        return count, 0
    if not in_lanes():
        return count, width
    # Whether these are aligned is known only once the buffers are packed: see graft_transforms._regroup.
    groups = (8, 4) if array.storage is f16 else (4,) if array.storage.bits == 32 else ()
    return count, next((group for group in groups if width % group == 0), 0)


def _mask(count: Any, width: int) -> Value:
    # Compared in 32 bits, which is one instruction; vector.create_mask would compare in 64.
    return iota(width) < cast(minimum(count, width), i32)


def load(array: Any, width: int, *, masked: bool = False, fill: Any = 0) -> Any:
    """The first `width` elements of a one-axis array. With `masked`, lanes past its end hold `fill`."""
    count, group = _row(array, _width(width), masked)

    def element(lane: int) -> Any:
        return _control.choose(count is None or lane < count, lambda: array[lane], lambda: cast(fill, array.dtype))

    def by_lanes() -> Any:
        return vector([element(lane) for lane in range(width)])

    def by_groups() -> Value:
        type_, lanes = ir.VectorType.get([group], array.storage.mlir), []
        for first in range(0, width, group):
            whole = create("vector.load", type_, [array.memref, *array[first:].address()[0]])
            positions = ({"static_position": ir.DenseI64ArrayAttr.get([lane])} for lane in range(group))
            lanes += [create("vector.extract", array.storage.mlir, [whole], position) for position in positions]
        return array.decode(lanes, width)

    if array.axes[0].steps_by(0):
        same = full(width, element(0))
        return same if count is None else where(_mask(count, width), same, cast(fill, array.dtype))
    if not group:
        return by_lanes()
    if in_lanes():
        return _control.choose(count is None or count >= width, by_groups, by_lanes)
    if count is None:
        return array.load_with("vector.load", width, array.address()[0])
    mask, fills = _mask(count, width).parts[0], array.encode(fill, width)
    return array.load_with("vector.maskedload", width, array.address()[0], mask, fills)


def store(array: Any, value: Any, *, masked: bool = False) -> None:
    """Write a vector to the start of a one-axis array. With `masked`, lanes past its end are dropped."""
    _context.forbid_spread()
    if not isinstance(value, Value) or (width := value.width) is None:
        raise Mistake(f"gl.store writes a vector, not {value!r}")
    count, group = _row(array, width, masked)
    array.check_write(value)

    def by_lanes() -> None:
        for lane in range(width):
            write = functools.partial(array.__setitem__, lane, value[lane])
            _control.choose(count is None or lane < count, write, lambda: None)

    def by_groups() -> None:
        type_, lanes = (
            ir.VectorType.get([group], array.storage.mlir),
            to_storage(cast(value, array.dtype), array.storage),
        )
        for first in range(0, width, group):
            whole = create("vector.from_elements", type_, lanes[first : first + group])
            ir.Operation.create("vector.store", [], [whole, array.memref, *array[first:].address()[0]])

    if not group:
        by_lanes()
    elif in_lanes():
        _control.choose(count is None or count >= width, by_groups, by_lanes)
    else:
        stored, place = array.encode(value, width), [array.memref, *array.address()[0]]
        if count is None:
            ir.Operation.create("vector.store", [], [stored, *place])
        else:
            ir.Operation.create("vector.maskedstore", [], [*place, _mask(count, width).parts[0], stored])


def prefetch(array: Any, level: int = 1) -> None:
    """Ask for the array's first element to be brought into that cache level, 1 to 3. It need not exist."""
    from iree.compiler.dialects import memref

    if not isinstance(array, Array) or level not in (1, 2, 3):
        raise Mistake("gl.prefetch takes a slice, such as x[i, j:], and a level from 1 to 3")
    if not _context.current().target.is_gpu:
        memref.PrefetchOp(array.memref, array.address()[0], array.writable, 4 - level, True)


def _reduce(combine: Callable[[Any, Any], Any], value: Any) -> Any:
    """Halves are combined, which is log2(width) vector steps on a CPU and the same order on a GPU."""
    _context.forbid_spread()
    if not isinstance(value, Value) or value.width is None:
        raise Mistake(f"expected a vector, not {value!r}")
    if value.dtype is boolean and not in_lanes():  # one test instruction
        kind = ir.Attribute.parse(f"#vector.kind<{'or' if combine is maximum else 'and'}>")
        return Value([create("vector.reduction", boolean.mlir, value.parts, {"kind": kind})], boolean)
    left_over = []
    while value.width > 1:
        half = value.width // 2
        left_over += [value[-1]] * (value.width % 2)
        value = combine(pick(value, value, range(half)), pick(value, value, range(half, 2 * half)))
    return functools.reduce(combine, left_over, value[0])


def reduce_sum(value: Any) -> Any:
    """The sum of a vector's lanes; for bools, how many are true."""
    return _reduce(operator.add, cast(value, index) if getattr(value, "dtype", None) is boolean else value)


def reduce_max(value: Any) -> Any:
    """The largest lane; for bools, whether any is true."""
    return _reduce(maximum, value)


def reduce_min(value: Any) -> Any:
    """The smallest lane; for bools, whether all are true."""
    return _reduce(minimum, value)
