"""Builds the IR for Arrays and their sizes, at the insertion point."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from iree.compiler import ir

from iree_graft import _constants, _operands
from iree_graft._build import early, linalg
from iree_graft._build.layouts import layouts
from iree_graft._dims import OPERATORS
from iree_graft._types import DType, index
from iree_graft._view.shapes import Source
from iree_graft.language._math import maximum, minimum
from iree_graft.language._values import Value
from iree_graft.ops._array import VIEWS, Array
from iree_graft.ops._extent import Extent, evaluate

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {**OPERATORS, "min": minimum, "max": maximum}


class Builder:
    """It reuses what it has built, so it serves one block.

    Given `copies` to stand in for some inputs, it builds each step as written and computes nothing early.
    """

    def __init__(self, copies: Mapping[ir.Value, ir.Value] | None = None) -> None:
        self._copies = copies
        self._sizes: dict[Extent, Any] = {}
        self._values: dict[Array, ir.Value] = {}

    def size(self, size: Extent) -> _operands.Extent:
        if size not in self._sizes:
            made = evaluate(size, _source, lambda symbol, a, b: _OPERATORS[symbol](a, b))
            self._sizes[size] = made if isinstance(made, int) else Value.size(made.scalar)
        return self._sizes[size]

    def shape(self, sizes: Sequence[Extent]) -> tuple[_operands.Extent, ...]:
        return tuple(map(self.size, sizes))

    def type(self, shape: Sequence[Extent], dtype: DType) -> ir.Type:
        return ir.RankedTensorType.get(_operands.static_sizes(self.shape(shape)), dtype.mlir)

    def dynamic(self, shape: Sequence[Extent]) -> list[ir.Value]:
        return _operands.dynamic_sizes(self.shape(shape))

    def value(self, array: Array) -> ir.Value:
        """A tensor."""
        if array not in self._values:
            if array.dtype is None:
                raise TypeError("a number has no type of its own; give it one with .astype")
            self._values[array] = self._build(array)
        return self._values[array]

    def scalar(self, array: Array) -> ir.Value:
        """Of an Array with one element."""
        if array.kind == "input" and not isinstance(array.detail.type, ir.ShapedType):
            return array.detail
        return linalg.create("tensor.extract", [array.dtype.mlir], [self.value(array.reshape(()))]).result

    def _build(self, array: Array) -> ir.Value:
        if array.kind == "input":
            value = (self._copies or {}).get(array.detail, array.detail)
            if not isinstance(value.type, ir.ShapedType):
                return linalg.create("tensor.from_elements", [self.type((), array.dtype)], [value]).result
            wanted = self.type(array.shape, array.dtype)
            return value if value.type == wanted else linalg.create("tensor.cast", [wanted], [value]).result
        if array.kind == "cast" and array.dtype.mlir == array.operands[0].dtype.mlir:  # only the sign differs
            return self.value(array.operands[0])
        if array.kind == "data":
            return _constants.constant(array.detail)
        found = [layout for layout in layouts(array) if layout.base is not array] if array.kind in VIEWS else []
        if self._copies is not None:  # there, only the inputs exist
            found = found[-1:]
        if whole := next((layout for layout in found if layout.is_contiguous), None):
            return self._reshape(whole.base, array.shape)
        if self._copies is None:
            made = early.computed_early(array, lambda array, copies: Builder(copies).value(array))
            if made is not None:
                return made
        if whole := next((layout for layout in found if layout.order is not None), None):
            order: Any = whole.order
            source = self._reshape(whole.base, [whole.parts[at] for at in order])
            moved = linalg.move(self, source, order, whole.parts, array.dtype)
            return self._reshape(Array("input", (), moved, whole.parts, array.dtype), array.shape)
        if array.kind == "reshape":
            return self._reshape(array.operands[0], array.shape)
        return linalg.build(self, array)

    def _reshape(self, source: Array, shape: Sequence[Extent]) -> ir.Value:
        value = self.value(source)
        if source.shape == tuple(shape):
            return value
        return _operands.reshape(value, self.shape(source.shape), self.shape(shape), source.dtype)


def _source(source: Source) -> Value:
    if not isinstance(source, Source):
        raise TypeError(f"the dim {source} has no size here; take it as a parameter of the replacement")
    if source.axis is not None:
        return _operands.size_of(source.value, source.axis)
    is_index = isinstance(source.value.type, ir.IndexType)
    return Value([source.value if is_index else linalg.create("arith.index_cast", [index.mlir], [source.value]).result], index)
