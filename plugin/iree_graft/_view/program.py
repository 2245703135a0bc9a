"""Reads a program's values as terms. Each way to spell a step is dealt with here, or in `loops` or `extensions`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._constants import uniform_value
from iree_graft._types import DType, dtype_of
from iree_graft._view import extensions, loops, shapes
from iree_graft._view.index import Index, Sizes, flatten, fresh, weighted
from iree_graft._view.scalars import scalar_op, scalar_term
from iree_graft._view.structure import Structure, structure
from iree_graft._view.terms import Read, Tap, Term
from iree_graft.ops._extent import Extent, total
from iree_graft.ops._windows import Window

V = TypeVar("V")
RESHAPES = ("tensor.expand_shape", "tensor.collapse_shape", "tensor.reshape", "tensor.cast", "flow.tensor.reshape")


def _facts(value: ir.Value) -> tuple[ir.Operation | None, DType | None, bool, Any]:
    """Its producer; its element type, if it is one that we read; whether it is a tensor; and its one value."""
    type_ = value.type
    dtype = dtype_of(type_) if getattr(type_, "encoding", None) is None else None
    return _walk.producer(value), dtype, isinstance(type_, ir.ShapedType), dtype and uniform_value(value)


class Program:
    """One look at the IR. `cache` may be shared with other looks for as long as the IR does not change."""

    def __init__(self, cache: dict[Any, Any] | None = None) -> None:
        self.sizes = Sizes()
        self._cache = {} if cache is None else cache
        self._reads: dict[tuple[ir.Value, tuple[Index, ...]], Read] = {}

    def cached(self, function: Callable[[Any], V], subject: Any) -> V:
        """The bindings are slow, and a match reads the same op at several indices."""
        key = function, hash(subject)
        if key not in self._cache:
            self._cache[key] = function(subject)
        return self._cache[key]

    def shape(self, value: ir.Value) -> tuple[Extent, ...]:
        return self.cached(shapes.shape, value)

    def structure(self, op: ir.Operation) -> Structure | None:
        return self.cached(structure, op)

    def read(self, value: ir.Value, index: Sequence[Index] = ()) -> Read:
        key = value, tuple(index)
        if (found := self._reads.get(key)) is None:
            found = self._reads[key] = Read(*key, self._define)
        return found

    def whole(self, value: ir.Value) -> Read:
        """Any element of the value."""
        return self.read(value, [fresh(size) for size in self.shape(value)])

    def is_view(self, op: ir.Operation) -> bool:
        """Whether it only moves elements."""
        if op.name in RESHAPES or op.name == "tensor.extract_slice":
            return True
        nest = self.structure(op)
        return nest is not None and len(nest.yields) == 1 and nest.yields[0] in nest.arguments

    def _define(self, read: Read) -> Term:
        op, dtype, is_tensor, number = self.cached(_facts, read.value)
        found: Term | None = None
        if number is not None:
            return Term("number", "", (), dtype, op, number)
        if op is not None and dtype is not None:
            found = self._of_tensor(op, read) if is_tensor else self._of_scalar(op, read.value)
        return found or Term("opaque", op.name if op else "an argument", (), dtype, op)

    def _of_scalar(self, op: ir.Operation, value: ir.Value) -> Term | None:
        dtype: Any = dtype_of(value.type)
        if not dtype.is_float and dtype.bits == 64:
            return Term("number", "", (), dtype, op, shapes.integer(value))
        if op.name == "tensor.extract" and total(sizes := self.shape(op.operands[0])) == 1:
            return self.read(op.operands[0], [Index()] * len(sizes))
        return scalar_term(self.cached(scalar_op, op), self.read, op)

    def _of_tensor(self, op: ir.Operation, read: Read) -> Term | None:
        if op.name in RESHAPES:
            return self._reshaped(op, read)
        if op.name == "tensor.extract_slice":
            return self._sliced(op, read)
        if op.name == "tensor.pad":
            return self.padded(op, read.index, range(len(read.index)))
        if op.name in ("tensor.splat", "tensor.from_elements") and len(op.operands) == 1:
            return self.read(op.operands[0])
        if (nest := self.structure(op)) is not None:
            return loops.element(self, op, nest, read)
        return extensions.element(self, op, read)

    def _reshaped(self, op: ir.Operation, read: Read) -> Term | None:
        source = op.operands[0]
        if not isinstance(source.type, ir.RankedTensorType):
            return None
        outer, inner = self.shape(read.value), self.shape(source)
        index: list[Index] = []
        if op.name == "tensor.expand_shape":
            for size, group in zip(inner, self.cached(shapes.groups, op), strict=True):
                self.sizes.equate(total(outer[axis] for axis in group), size)
                index.append(flatten([read.index[axis] for axis in group], [outer[axis] for axis in group]))
        elif op.name == "tensor.collapse_shape" and outer:
            for at, size, group in zip(read.index, outer, self.cached(shapes.groups, op), strict=True):
                self.sizes.equate(size, total(inner[axis] for axis in group))
                if (several := self.sizes.split(at, [inner[axis] for axis in group])) is None:
                    return None
                index += several
        else:
            for pair in zip(outer, inner, strict=True) if op.name == "tensor.cast" else [(total(outer), total(inner))]:
                self.sizes.equate(*pair)
            regrouped = self.sizes.regroup(read.index, outer, inner)
            return None if regrouped is None else self.read(source, regrouped)
        return self.read(source, index)

    def _sliced(self, op: ir.Operation, read: Read) -> Term | None:
        if (found := shapes.slice_of(op)) is None:
            return None
        (offsets, _, strides), kept = found
        if not all(isinstance(number, int) and number >= 0 for number in (*offsets, *strides)):
            return None
        at = dict(zip(kept, read.index, strict=True))
        index = [weighted([at.get(axis, Index())], [strides[axis]], offset) for axis, offset in enumerate(offsets)]
        return self.read(op.operands[0], index)

    def padded(self, op: ir.Operation, index: Sequence[Index], axes: Sequence[int]) -> Term | None:
        """A `tensor.pad` as a window of 1 on each of `axes`; None if it pads another."""
        source, sides, block = op.operands[0], shapes.padding(op), op.regions[0].blocks[0]
        fill = block.operations[len(block.operations) - 1].operands[0]
        is_fixed = uniform_value(fill) is not None or (len(block.operations) == 1 and fill not in list(block.arguments))
        if not is_fixed or not all(isinstance(side, int) and side >= 0 for pair in sides for side in pair):
            return None
        if any(pair != (0, 0) and axis not in axes for axis, pair in enumerate(sides)):
            return None
        sizes = self.shape(source)
        taps = {axis: Tap(fresh(sizes[axis]), index[axis], Index(), Window(1, 1, *sides[axis])) for axis in axes}
        element = self.read(source, [taps[axis].source if axis in taps else at for axis, at in enumerate(index)])
        return Term("window", "", [element, self.read(fill)], dtype_of(source.type), op, list(taps.values()))
