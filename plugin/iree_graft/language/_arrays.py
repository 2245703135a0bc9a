"""Arrays: a kernel's tensors, its scratch and workgroup memory, and slices of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from iree.compiler import ir

from iree_graft._dims import cdiv
from iree_graft._types import DType, boolean, f16, i32, index
from iree_graft.language import _context
from iree_graft.language._context import Mistake, NotVectorizable
from iree_graft.language._math import maximum, minimum, where
from iree_graft.language._narrow import from_storage, storage_type, to_storage
from iree_graft.language._values import Value, cast, convert, create, is_natural, part_types, stored_types

_FUNCTION_STORAGE = "6"  # the memory space that MLIR maps to SPIR-V's Function class


@dataclass(frozen=True, eq=False)
class _Axis:
    """One axis of an array, as positions along an axis of its memref."""

    source: int
    step: Any  # an int, or a run-time index
    size: Any

    def steps_by(self, step: int) -> bool:
        return isinstance(self.step, int) and self.step == step


@dataclass(frozen=True, eq=False, repr=False)
class Array:
    """Index it with one integer for each axis to read or write an element; with fewer, or slices, for a view."""

    memref: ir.Value
    dtype: DType
    storage: DType
    origin: tuple[Any, ...]  # the position in the memref of the first element
    axes: tuple[_Axis, ...]
    writable: bool
    is_result: bool = False

    @classmethod
    def whole(
        cls, memref: ir.Value, dtype: DType, storage: DType, shape: Any, writable: bool, is_result: bool = False
    ) -> "Array":
        axes = tuple(_Axis(axis, 1, size) for axis, size in enumerate(shape))
        return cls(memref, dtype, storage, (0,) * len(shape), axes, writable, is_result)

    @classmethod
    def strided(cls, flat: "Array", offset: Any, shape: Sequence[Any], strides: Sequence[Any]) -> "Array":
        """A view of a one-axis array. The offset, sizes and strides are ints or run-time indices; a stride may be 0."""
        (axis,) = flat.axes
        axes = tuple(_Axis(axis.source, _times(axis.step, step), n) for n, step in zip(shape, strides, strict=True))
        origin = list(flat.origin)
        origin[axis.source] = origin[axis.source] + _times(offset, axis.step)
        return replace(flat, origin=tuple(origin), axes=axes)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def ndim(self) -> int:
        return len(self.axes)

    def __repr__(self) -> str:
        return f"an array of {self.dtype} with {self.ndim} axes"

    def __bool__(self) -> bool:
        raise Mistake(f"{self} has no truth value; index it")

    def __iter__(self) -> Any:
        raise Mistake("an array cannot be unpacked or iterated here; loop over range(len(array))")

    def __getitem__(self, key: Any) -> Any:
        view = self._view(key)
        return view if view.axes else view.read()

    def __setitem__(self, key: Any, value: Any) -> None:
        view = self._view(key)
        if view.axes:
            raise Mistake(f"assign to one element, with {self.ndim} indices; gl.store writes a vector")
        view.write(value)

    def _view(self, key: Any) -> "Array":
        keys = list(key) if isinstance(key, tuple) else [key]
        dots = next((position for position, item in enumerate(keys) if item is ...), None)
        if dots is not None:
            keys[dots : dots + 1] = [slice(None)] * (self.ndim - len(keys) + 1)
        if len(keys) > self.ndim:
            raise Mistake(f"{len(keys)} indices are too many for {self}")
        origin, axes = list(self.origin), []
        for axis, item in zip(self.axes, keys, strict=False):
            if isinstance(item, slice):
                first, step, size = _slice(item, axis.size)
                axes.append(_Axis(axis.source, _times(axis.step, step), size))
            else:
                first = _position(item, axis.size)
            origin[axis.source] = origin[axis.source] + _times(first, axis.step)
        return replace(self, origin=tuple(origin), axes=(*axes, *self.axes[len(keys) :]))

    def address(self) -> tuple[list[ir.Value], int | None]:
        """The first element's indices; and a width, if the lanes of a `parallel` loop address a run of elements."""
        if _context.current().divergent:  # the `if` may be what keeps the access in bounds
            raise NotVectorizable
        *outer, last = self.origin or (0,)
        width = last.width if isinstance(last, Value) and last.first is not None else None
        positions = [*outer, last.first if width else last][: len(self.origin)]
        return [cast(position, index).scalar for position in positions], width

    def load_with(self, name: str, width: int | None, indices: list[ir.Value], *extra: ir.Value) -> Value:
        return self.decode([create(name, stored_types(self.storage, width)[0], [self.memref, *indices, *extra])], width)

    def decode(self, loaded: Sequence[ir.Value], width: int | None) -> Value:
        """The value of parts that were read from this array."""
        part_types(self.dtype, None)  # raises if the target lacks the type
        context = _context.current()
        context.touched_result |= self.is_result and context.workgroups is None
        return from_storage(loaded, width, self.storage, self.dtype)

    def encode(self, value: Any, width: int | None) -> ir.Value:
        """A scalar, or a CPU's vector, as it lies in this array."""
        return to_storage(convert(value, self.dtype, width), self.storage)[0]

    def check_write(self, value: Any) -> None:
        if not self.writable:
            raise Mistake("this array is read-only; declare it InOut or Out to write to it")
        context = _context.current()
        if self.is_result and not context.region:
            if context.workgroups is not None:
                raise Mistake("a result is written outside the kernel's gl.parallel or gl.grid loop")
            context.touched_result = True
        if isinstance(value, Array):
            raise Mistake(f"cannot store {value} in one element")

    def read(self) -> Value:
        indices, width = self.address()
        return self.load_with("vector.load" if width else "memref.load", width, indices)

    def write(self, value: Any) -> None:
        self.check_write(value)
        indices, width = self.address()
        if width is None:
            _context.forbid_spread()
        name = "vector.store" if width else "memref.store"
        ir.Operation.create(name, [], [self.encode(value, width), self.memref, *indices])


def _times(a: Any, b: Any) -> Any:
    """Zero stays a compile-time number, so that a broadcast axis drops out of the address."""
    return 0 if any(isinstance(factor, int) and not factor for factor in (a, b)) else a * b


def _integer(item: Any) -> Any:
    if isinstance(item, Value) and item.dtype.kind in ("int", "uint", "index"):
        return cast(item, index)
    if isinstance(item, Value | bool) or not hasattr(item, "__index__"):
        raise Mistake(f"an index must be an integer, not {item!r}")
    return int(item)


def _position(item: Any, size: Any) -> Any:
    """A negative index counts from the end only if it is a compile-time number."""
    position = _integer(item)
    if isinstance(position, Value):
        return position
    if isinstance(size, int) and size and not -size <= position < size:
        raise Mistake(f"index {position} is out of range for an axis of {size}")
    return position + size if position < 0 else position


def _slice(item: slice, size: Any) -> tuple[Any, int, Any]:
    """The first position, step and length of a slice. The length is clipped to the axis, as in Python."""
    step = 1 if item.step is None else item.step
    if not isinstance(step, int) or not step:
        raise Mistake(f"a slice's step must be a compile-time int other than 0, not {step!r}")
    low, high = (0, size) if step > 0 else (-1, size - 1)

    def bound(given: Any, default: Any) -> Any:
        if given is None:
            return default
        position = _integer(given)
        return position if is_natural(position) else maximum(where(position < 0, position + size, position), low)

    start, stop = bound(item.start, low if step > 0 else high), bound(item.stop, high if step > 0 else low)
    if step > 0:  # a start past the end is left as it is, to keep addresses simple: the slice is empty
        length = (stop if item.stop is None else minimum(stop, high)) - start
    else:
        start = minimum(start, high)
        length = start - stop
    length = maximum(length, 0)
    return start, step, length if abs(step) == 1 else cdiv(length, abs(step))


def _allocate(shared: bool, dtype: DType, shape: tuple[int, ...]) -> Array:
    context = _context.current()
    _context.forbid_spread()
    if not isinstance(dtype, DType) or not all(type(size) is int and size > 0 for size in shape):
        raise Mistake(f"expected an element type, then positive compile-time sizes, not {(dtype, *shape)}")
    shared = shared and context.target.is_gpu
    stored, space = storage_type(dtype, context.target), None
    if context.target.is_gpu:  # narrow elements would need atomics, or features that few devices have
        stored = i32 if dtype is boolean else f16 if shared and stored is f16 else dtype.carrier
        space = ir.Attribute.parse("#gpu.address_space<workgroup>" if shared else _FUNCTION_STORAGE)
    type_ = ir.MemRefType.get(shape, stored.mlir, memory_space=space)
    attributes = {"operandSegmentSizes": ir.DenseI32ArrayAttr.get([0, 0])}
    if not context.target.is_gpu:
        attributes["alignment"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), 64)
    with ir.InsertionPoint.at_block_begin(context.entry):  # or a loop would grow the stack
        memref = create("memref.alloc" if shared else "memref.alloca", type_, (), attributes)
    context.allocations.append((shared, math.prod(shape) * stored.bytes, memref.owner.operation))
    total = sum(size for is_shared, size, _ in context.allocations if is_shared == shared)
    limit = context.target.workgroup_memory_bytes if shared else context.target.scratch_bytes
    if total > limit:
        kind = "workgroup" if shared else "scratch"
        raise Mistake(f"the kernel needs {total} bytes of {kind} memory, and the target has {limit}")
    return Array.whole(memref, dtype, stored, shape, writable=True)


def scratch(dtype: DType, *shape: int) -> Any:
    """Uninitialized memory of this thread's own."""
    return _allocate(False, dtype, shape)


def shared(dtype: DType, *shape: int) -> Any:
    """Uninitialized memory that a workgroup's threads share. Put `barrier()` between a write and others' reads."""
    require_grid("shared")
    return _allocate(True, dtype, shape)


def view(array: Any, shape: Sequence[Any], strides: Sequence[Any]) -> Any:
    """A one-axis array seen with this shape, and these strides in elements."""
    if not isinstance(array, Array) or array.ndim != 1 or len(shape) != len(strides):
        raise Mistake("gl.view takes an array with one axis, a shape, and a stride for each of its sizes")
    return Array.strided(array, 0, [_integer(size) for size in shape], [_integer(stride) for stride in strides])


def require_grid(name: str) -> None:
    if _context.current().region == "parallel":
        raise Mistake(f"gl.{name} is for workgroups, so it needs gl.grid in place of gl.parallel")
