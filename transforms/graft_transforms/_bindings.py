"""A `hal.interface.binding.subspan` as a 1-D buffer at offset zero, and its own place in that buffer."""

from __future__ import annotations

from dataclasses import replace

from iree.compiler import ir
from iree.compiler.dialects import arith, hal

from graft_transforms._index import ZERO, Arithmetic, Index, constant_index
from graft_transforms._layout import Layout, declared_layout

_NATURAL_ALIGNMENT = 16  # bytes that a binding without an `alignment` is taken to have


def storage_bits(element: ir.Type, *, packed_i1: bool = False) -> int | None:
    """The bits from one element to the next; None if only the target knows, as for `index`."""
    bits = _value_bits(element)
    if bits is None or bits in (2, 4) or (bits == 1 and packed_i1):
        return bits
    return max(8, 1 << (bits - 1).bit_length())


def holds_i1(type_: ir.Type) -> bool:
    return isinstance(type_, ir.MemRefType) and type_.element_type == ir.IntegerType.get_signless(1, type_.context)


def _value_bits(element: ir.Type) -> int | None:
    if isinstance(element, ir.IntegerType | ir.FloatType):
        return element.width
    if not isinstance(element, ir.VectorType | ir.ComplexType):
        return None
    bits = _value_bits(element.element_type)
    for count in element.shape if isinstance(element, ir.VectorType) else [2]:
        bits = bits and bits * count
    return bits


class Binding:
    """Splits a subspan's address into a 1-D buffer and an offset in elements. Builds just before the subspan."""

    def __init__(self, subspan: ir.Value, arithmetic: Arithmetic, *, packed_i1: bool = False) -> None:
        self._op = subspan.owner
        self._arithmetic = arithmetic
        layout = declared_layout(subspan, arithmetic)
        assert layout is not None
        with ir.InsertionPoint(self._op), self._op.location:
            offset = self._element_offset(packed_i1)
        # An offset that is not a whole number of elements has to stay on the subspan, in bytes.
        self._keeps_byte_offset = offset is None
        self.layout: Layout = replace(layout, offset=offset or ZERO, origin=offset or ZERO)

    def flat_buffer(self, element: ir.Type) -> ir.Value:
        """The size is dynamic even when it is known, so that the SPIR-V backend does not regroup the elements."""
        op = self._op
        with ir.InsertionPoint(op), op.location:
            type_ = ir.MemRefType.get([ir.ShapedType.get_dynamic_size()], element, None, op.result.type.memory_space)
            return hal.InterfaceBindingSubspanOp(
                type_,
                op.layout,
                op.binding,
                [self._arithmetic.value(self.layout.offset + self.layout.extent)],
                byte_offset=op.byte_offset if self._keeps_byte_offset else constant_index(0),
                alignment=op.alignment,
                descriptor_flags=op.descriptor_flags,
            ).result

    def _element_offset(self, packed_i1: bool) -> Index | None:
        op, index = self._op, self._arithmetic.index
        if op.byte_offset is None or (in_bytes := index(op.byte_offset)) == ZERO:
            return ZERO
        element = op.result.type.element_type
        bits = storage_bits(element, packed_i1=packed_i1)
        if bits is None:
            size = ir.Operation.create("util.sizeof", [ir.IndexType.get()], [], {"sizedType": ir.TypeAttr.get(element)})
            return index(arith.divui(op.byte_offset, size.result))
        if bits <= 8:
            return in_bytes * Index.of(8 // bits)
        if in_bytes.constant is not None:
            elements, rest = divmod(in_bytes.constant, bits // 8)
            return None if rest else Index.of(elements)
        if bits // 8 > (_NATURAL_ALIGNMENT if op.alignment is None else op.alignment.value):
            return None
        # Unsigned, so that it is one shift. An affine floordiv would be composed into every access.
        return index(arith.divui(op.byte_offset, constant_index(bits // 8)))
