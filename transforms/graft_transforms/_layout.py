"""The offset, sizes and strides of any view, in terms of the buffer that it comes from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from iree.compiler import ir
from iree.compiler.dialects import arith, memref

from graft_transforms._index import ONE, ZERO, Arithmetic, Index, constant_index, dot
from graft_transforms._views import (
    ALLOCATIONS,
    BUFFERS,
    HAL_BINDING,
    METADATA,
    REINTERPRET,
    STREAM_BINDING,
    producer_name,
    viewed,
)

is_dynamic = ir.ShapedType.is_dynamic_size  # sizes, strides and offsets share one marker


@dataclass(frozen=True)
class Layout:
    """Where a memref's elements lie, counted in elements from the start of `buffer`'s memory."""

    buffer: ir.Value
    offset: Index
    sizes: tuple[Index, ...]
    strides: tuple[Index, ...]
    # What `memref.reinterpret_cast` counts from. IREE adds a binding's byte offset to its pointer,
    # so for a binding and its views that is the binding's first element; for a base buffer, zero.
    origin: Index = ZERO

    def locate(self, indices: Sequence[Index]) -> Index:
        return dot(indices, self.strides, start=self.offset)

    @property
    def extent(self) -> Index:
        """The number of elements from the first to the last, gaps included."""
        if self.is_contiguous:
            return self.sizes[0] * row_major(self.sizes)[0] if self.sizes else ONE
        return ZERO if ZERO in self.sizes else dot([size - ONE for size in self.sizes], self.strides) + ONE

    @property
    def is_contiguous(self) -> bool:
        dims = zip(self.sizes, self.strides, row_major(self.sizes), strict=True)
        return all(size == ONE or stride == dense for size, stride, dense in dims)


def row_major(sizes: Sequence[Index], innermost: Index = ONE) -> tuple[Index, ...]:
    strides = []
    for size in reversed(sizes):
        strides.append(innermost)
        innermost = innermost * size
    return tuple(reversed(strides))


def declared_layout(buffer: ir.Value, arithmetic: Arithmetic) -> Layout | None:
    """What the op that makes `buffer` says about it. A binding's byte offset is not included."""
    name, op = producer_name(buffer), buffer.owner
    if name not in BUFFERS:
        return None
    shape = buffer.type.shape
    strides, offset = buffer.type.get_strides_and_offset()
    if name in ALLOCATIONS and len(op.symbolOperands):
        return None
    # Each of these ops lists the dynamic sizes last.
    operands = list(op.operands)
    sizes = arithmetic.mixed(shape, operands[len(operands) - sum(map(is_dynamic, shape)) :])
    known, dense = [], ONE
    for size, stride in zip(reversed(sizes), reversed(strides), strict=True):
        known.append(dense if is_dynamic(stride) else Index.of(stride))
        dense = known[-1] * size
    start = ZERO if name in (HAL_BINDING, STREAM_BINDING) or is_dynamic(offset) else Index.of(offset)
    return Layout(buffer, start, sizes, tuple(reversed(known)))


def with_static_parts(layout: Layout, type_: ir.MemRefType) -> Layout:
    """Takes the sizes and strides that `type_` fixes. Never its offset, which buffer packing outdates."""

    def overlay(computed: Sequence[Index], static: Sequence[int]) -> tuple[Index, ...]:
        return tuple(index if is_dynamic(n) else Index.of(n) for index, n in zip(computed, static, strict=True))

    strides = type_.get_strides_and_offset()[0]
    return replace(layout, sizes=overlay(layout.sizes, type_.shape), strides=overlay(layout.strides, strides))


def base_buffer(buffer: ir.Value, type_: ir.MemRefType) -> ir.Value:
    """The start of `buffer`'s memory as the 0-D memref `type_`."""
    buffer = in_memory_space(buffer, type_.memory_space)
    return buffer if buffer.type == type_ else memref.reinterpret_cast(type_, buffer, [], [], [], [0], [], [])


def in_memory_space(buffer: ir.Value, space: ir.Attribute | None) -> ir.Value:
    type_ = buffer.type
    if space is None and type_.memory_space is None:
        return buffer
    wanted = ir.MemRefType.get(type_.shape, type_.element_type, type_.layout, space)
    return buffer if wanted == type_ else memref.memory_space_cast(wanted, buffer)


class Layouts:
    """Computes each view's layout once. `of_buffer` answers for the memrefs that are not views."""

    def __init__(self, arithmetic: Arithmetic, of_buffer: Callable[[ir.Value], Layout]) -> None:
        self._arithmetic = arithmetic
        self._of_buffer = of_buffer
        self._known: dict[ir.Value, Layout] = {}

    def of(self, value: ir.Value) -> Layout:
        pending = []  # a loop, because chains can be deeper than Python's stack
        while value not in self._known:
            source = viewed(value)
            if source is None:
                self._known[value] = self._of_buffer(value)
            else:
                pending.append(value)
                value = source
        layout = self._known[value]
        for view in reversed(pending):
            op = view.owner
            with ir.InsertionPoint(op), op.location:
                layout = with_static_parts(self._through(op, layout), view.type)
                bounded = self._arithmetic.bounded
                layout = replace(layout, offset=bounded(layout.offset), strides=tuple(map(bounded, layout.strides)))
            self._known[view] = layout
        return layout

    def _through(self, op: ir.OpView, source: Layout) -> Layout:
        name, mixed = op.operation.name, self._arithmetic.mixed
        if name == METADATA:
            return Layout(source.buffer, ZERO, (), ())
        if name in (REINTERPRET, "memref.subview"):
            offsets = mixed(op.static_offsets, op.offsets)
            sizes, strides = mixed(op.static_sizes, op.sizes), mixed(op.static_strides, op.strides)
            if name == REINTERPRET:
                return replace(source, offset=source.origin + offsets[0], sizes=sizes, strides=strides)
            strides = tuple(a * b for a, b in zip(source.strides, strides, strict=True))
            return _pick(replace(source, offset=source.locate(offsets), sizes=sizes, strides=strides), _kept_dims(op))
        if name == "memref.transpose":
            return _pick(source, [ir.AffineDimExpr(dim).position for dim in op.permutation.value.results])
        if name == "memref.expand_shape":
            sizes = mixed(op.static_output_shape, op.output_shape)
            groups = zip(_groups(op), source.strides, strict=True)
            strides = tuple(s for group, stride in groups for s in row_major([sizes[dim] for dim in group], stride))
            return replace(source, sizes=sizes, strides=strides or row_major(sizes))  # a 0-D source has no groups
        if name == "memref.collapse_shape":
            parts = [_pick(source, group) for group in _groups(op)]
            sizes = tuple(part.sizes[0] * row_major(part.sizes)[0] for part in parts)
            return replace(source, sizes=sizes, strides=tuple(map(self._collapsed_stride, parts)))
        return source

    def _collapsed_stride(self, group: Layout) -> Index:
        """The stride of the innermost dimension whose size is not 1. Those of size 1 may have any stride."""
        dims = [dim for dim, size in enumerate(group.sizes) if size != ONE] or [len(group.sizes) - 1]
        group = _pick(group, dims)
        if group.strides == row_major(group.sizes, group.strides[-1]):
            return group.strides[-1]
        value = self._arithmetic.value
        chosen = group.strides[0]
        for size, stride in zip(group.sizes[1:], group.strides[1:], strict=True):
            if size.constant is None:
                is_unit = arith.cmpi(arith.CmpIPredicate.eq, value(size), constant_index(1))
                stride = self._arithmetic.index(arith.select(is_unit, value(chosen), value(stride)))
            chosen = stride
        return chosen


def _pick(layout: Layout, dims: Sequence[int]) -> Layout:
    return replace(layout, sizes=tuple(layout.sizes[d] for d in dims), strides=tuple(layout.strides[d] for d in dims))


def _groups(reshape: ir.OpView) -> list[list[int]]:
    return [[dim.value for dim in group] for group in reshape.reassociation]


def _kept_dims(subview: ir.OpView) -> Sequence[int]:
    """The dimensions that a subview keeps. Where several of size 1 could go, the result's strides tell which."""
    sizes, result = list(subview.static_sizes), subview.result.type
    if len(sizes) == result.rank:
        return range(len(sizes))
    steps = zip(subview.source.type.get_strides_and_offset()[0], subview.static_strides, strict=True)
    dynamic = ir.ShapedType.get_dynamic_size()
    strides = [dynamic if is_dynamic(a) or is_dynamic(b) else a * b for a, b in steps]
    wanted = result.get_strides_and_offset()[0]
    candidates = [
        kept
        for kept in combinations(range(len(sizes)), result.rank)
        if [sizes[dim] for dim in kept] == result.shape and all(n == 1 or d in kept for d, n in enumerate(sizes))
    ]
    return max(candidates, key=lambda kept: sum(strides[dim] == n for dim, n in zip(kept, wanted, strict=True)))
