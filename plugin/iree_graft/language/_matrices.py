"""Cooperative matrices: f16 tiles that a whole subgroup multiplies, with sums in f32."""

import functools
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from iree_graft._types import DType, f16, f32, index
from iree_graft.language import _context
from iree_graft.language._arrays import Array, require_grid
from iree_graft.language._context import Mistake
from iree_graft.language._values import Value, cast, create

_ROLES = {"left": "AOp", "right": "BOp", "sum": "COp"}


@dataclass(frozen=True, eq=False, repr=False)
class _Matrix(DType):
    """The type of a matrix. As a Value's dtype, it lets run-time control flow carry one."""

    role: str

    @property
    def mlir(self) -> ir.Type:
        rows, columns = _shape(self.role)
        element = f32 if self.role == "sum" else f16
        return ir.Type.parse(f'!gpu.mma_matrix<{rows}x{columns}x{element}, "{_ROLES[self.role]}">')


@functools.cache
def _type(role: str) -> _Matrix:
    return _Matrix(f"{role} matrix", "matrix", 0, role)  # type: ignore[arg-type]


def _shape(role: str) -> tuple[int, int]:
    require_grid("matrix_fma")
    target = _context.current().target
    if target.matrix_shape is None:
        raise Mistake(f"the target '{target.arch}' has no cooperative matrices; test gl.target().matrix_shape")
    if role not in _ROLES:
        raise Mistake(f"a matrix is loaded as 'left', 'right' or 'sum', not {role!r}")
    m, n, k = target.matrix_shape
    return {"left": (m, k), "right": (k, n), "sum": (m, n)}[role]


def _part(matrix: Any, role: str) -> ir.Value:
    if not isinstance(matrix, Value) or matrix.dtype is not _type(role):
        raise Mistake(f"expected a {role} matrix, not {matrix!r}")
    return matrix.scalar


def _place(array: Any, role: str) -> tuple[list[ir.Value], dict[str, ir.Attribute]]:
    """The operands and attributes that address the tile in the array's first rows and columns."""
    dtype, shape = f32 if role == "sum" else f16, _shape(role)
    if not isinstance(array, Array) or array.ndim != 2 or array.storage is not dtype:
        raise Mistake(f"a {role} matrix lies in an array of {dtype} with 2 axes, not in {array!r}")
    if any(isinstance(size, int) and size < needed for size, needed in zip(array.shape, shape, strict=True)):
        raise Mistake(f"a {role} matrix needs {shape[0]} rows and {shape[1]} columns")
    strides = array.memref.type.get_strides_and_offset()[0]
    down, across = (axis.step * strides[axis.source] if isinstance(axis.step, int) else -1 for axis in array.axes)
    pitch = max(down, across)
    if min(down, across) != 1 or pitch * dtype.bytes % 16:
        raise Mistake("a matrix's rows or columns must be contiguous, and a static multiple of 16 bytes apart")
    attributes = {"leadDimension": ir.IntegerAttr.get(index.mlir, pitch)}
    return [array.memref, *array.address()[0]], attributes | ({"transpose": ir.UnitAttr.get()} if down == 1 else {})


def matrix_zeros() -> Any:
    """A sum matrix of zeros."""
    return Value([create("gpu.subgroup_mma_constant_matrix", _type("sum").mlir, cast(0, f32).parts)], _type("sum"))


def matrix_load(array: Any, role: str) -> Any:
    """The array's first rows and columns, as a "left", "right" or "sum" matrix. It must start at 16 whole bytes."""
    operands, attributes = _place(array, role)
    return Value([create("gpu.subgroup_mma_load_matrix", _type(role).mlir, operands, attributes)], _type(role))


def matrix_fma(left: Any, right: Any, total: Any) -> Any:
    """`left @ right + total`."""
    operands = [_part(left, "left"), _part(right, "right"), _part(total, "sum")]
    return Value([create("gpu.subgroup_mma_compute", operands[2].type, operands)], total.dtype)


def matrix_store(array: Any, total: Any) -> None:
    """Write a sum matrix to the array's first rows and columns."""
    operands, attributes = _place(array, "sum")
    array.check_write(total)
    ir.Operation.create("gpu.subgroup_mma_store_matrix", [], [_part(total, "sum"), *operands], attributes)
