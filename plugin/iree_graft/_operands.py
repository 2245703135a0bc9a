"""A kernel's tensors and scalars on the caller's side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from iree.compiler import ir
from iree.compiler.dialects import flow, scf, tensor, util

from iree_graft._dims import cdiv
from iree_graft._target import Target
from iree_graft._types import DType, i32, index
from iree_graft.language._math import maximum
from iree_graft.language._narrow import from_storage
from iree_graft.language._values import Value, cast

Extent: TypeAlias = int | Value

_INVALID_ARGUMENT = 3  # IREE's status code


@dataclass(frozen=True, eq=False)
class Buffer:
    """A tensor operand or result. The kernel sees its elements, in order, as an array of `shape`."""

    dtype: DType
    shape: tuple[Extent, ...]
    tensor: ir.Value | None = None  # None for a new result
    written: bool = False  # with a tensor: the result is tied to it
    result_shape: tuple[Extent, ...] = ()  # of a new result


def shape_of(value: ir.Value) -> tuple[Extent, ...]:
    """A tensor's sizes: ints where static, else run-time values."""
    return tuple(size if size >= 0 else size_of(value, axis) for axis, size in enumerate(value.type.shape))


def size_of(value: ir.Value, axis: int) -> Value:
    return Value.size(tensor.dim(value, cast(axis, index).scalar))


def require_equal(a: Extent, b: Extent, message: str) -> None:
    """Fail the call unless two sizes agree. IREE drops the check where it can prove it."""
    if a is not b:
        # Not cf.assert, which O2 strips: a kernel would then run out of bounds.
        with ir.InsertionPoint(scf.IfOp((a != b).scalar).then_block):  # type: ignore[union-attr]
            util.StatusCheckOkOp(cast(_INVALID_ARGUMENT, i32).scalar, message=message)
            scf.YieldOp([])


def scalar_value(scalar: ir.Value, dtype: DType) -> Value:
    """A scalar of the caller's, as a kernel takes it."""
    return from_storage([scalar], None, dtype, dtype)


def static_sizes(shape: Sequence[Extent]) -> list[int]:
    return [size if isinstance(size, int) else ir.ShapedType.get_dynamic_size() for size in shape]


def dynamic_sizes(shape: Sequence[Extent]) -> list[ir.Value]:
    return [size.scalar for size in shape if isinstance(size, Value)]


def _tensor_type(shape: Sequence[Extent], dtype: DType) -> ir.Type:
    return ir.RankedTensorType.get(static_sizes(shape), dtype.mlir)


class Operand:
    """A Buffer as the dispatch passes it: `tensor` (None for a new result), its `type` and its dynamic `dims`.

    Vulkan cannot bind an empty buffer. And where the target has no narrow storage, a buffer is
    read in words, so its last few elements would be out of range. Those are passed flat and padded.
    """

    def __init__(self, buffer: Buffer, target: Target) -> None:
        self.buffer = buffer
        self.tensor = buffer.tensor
        self._shape = buffer.result_shape if buffer.tensor is None else shape_of(buffer.tensor)
        self._padded = _padded_size(self._shape, buffer.dtype, target)
        passed = self._shape if self._padded is None else (self._padded,)
        self.type, self.dims = _tensor_type(passed, buffer.dtype), dynamic_sizes(passed)
        if self._padded is not None and self.tensor is not None:
            count = (math.prod(self._shape),)
            flat = self._reshape(self.tensor, self._shape, count)
            self.tensor = flow.TensorEmptyOp(self.type, self.dims).result
            if not _is_empty(self._shape):
                start = [cast(0, index).scalar]
                self.tensor = flow.TensorUpdateOp(self.tensor, self.dims, start, flat, dynamic_sizes(count)).result

    def allocate(self) -> None:
        """Tie a new result to a buffer of its own. IREE could otherwise place it inside a concatenation."""
        if self.tensor is None:
            self.tensor = flow.TensorAllocaOp(self.type, self.dims).result

    def restore(self, result: ir.Value) -> ir.Value:
        """The dispatch's result for this operand, at the shape that the caller expects."""
        if self._padded is None:
            return result
        if _is_empty(self._shape):
            return flow.TensorEmptyOp(_tensor_type(self._shape, self.buffer.dtype), dynamic_sizes(self._shape)).result
        count = (math.prod(self._shape),)
        start, length = ([cast(bound, index).scalar] for bound in (0, *count))
        flat = flow.TensorSliceOp(
            _tensor_type(count, self.buffer.dtype), result, self.dims, start, length, dynamic_sizes(count)
        )
        return self._reshape(flat.result, count, self._shape)

    def _reshape(self, value: ir.Value, old: Sequence[Extent], new: Sequence[Extent]) -> ir.Value:
        return reshape(value, old, new, self.buffer.dtype)


def reshape(value: ir.Value, old: Sequence[Extent], new: Sequence[Extent], dtype: DType) -> ir.Value:
    return flow.TensorReshapeOp(_tensor_type(new, dtype), value, dynamic_sizes(old), dynamic_sizes(new)).result


def _is_empty(shape: Sequence[Extent]) -> bool:
    return 0 in static_sizes(shape)


def _padded_size(shape: Sequence[Extent], dtype: DType, target: Target) -> Extent | None:
    """The number of elements to pass, or None if the tensor can go as it is."""
    if not target.is_gpu:
        return None
    per_word = max(1, 4 // dtype.bytes)
    if _is_empty(shape):
        return per_word
    is_whole = math.prod(size for size in shape if isinstance(size, int)) % per_word == 0
    if is_whole or f"b{dtype.bytes * 8}" in target.features:
        return None
    return maximum(cdiv(math.prod(shape), per_word), 1) * per_word
