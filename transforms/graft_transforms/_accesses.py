"""Points the ops that take a memref and indices at a 1-D buffer.

Each `plan_*` function checks an op and returns the step that rewrites it, or raises
`CannotFlattenError`. Nothing changes until every user of a buffer has a plan.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import arith, memref

from graft_transforms._cleanup import Replacements
from graft_transforms._index import ONE, ZERO, Arithmetic, Index
from graft_transforms._layout import Layout, is_dynamic

Step = Callable[[ir.Value], None]  # takes the flat buffer

# The position of the memref among the operands. One index per dimension follows it.
INDEXED = {
    "gpu.subgroup_mma_load_matrix": 0,
    "gpu.subgroup_mma_store_matrix": 1,
    "memref.atomic_rmw": 1,
    "memref.generic_atomic_rmw": 0,
    "memref.load": 0,
    "memref.prefetch": 0,
    "memref.store": 1,
    "vector.compressstore": 0,
    "vector.expandload": 0,
    "vector.gather": 0,
    "vector.load": 0,
    "vector.maskedload": 0,
    "vector.maskedstore": 0,
    "vector.scatter": 0,
    "vector.store": 1,
}
_SEGMENTS = "operandSegmentSizes"


class CannotFlattenError(Exception):
    """Why a user of a buffer needs the buffer as it is."""


@dataclass(frozen=True)
class Access:
    """One use of a view of the buffer that is being flattened."""

    op: ir.OpView
    position: int  # of `view` among the operands
    view: ir.Value
    layout: Layout
    arithmetic: Arithmetic
    widens_i1: bool  # the flat buffer holds each i1 in a byte
    replaced: Replacements

    @property
    def name(self) -> str:
        return self.op.operation.name

    @property
    def indices(self) -> list[Index]:
        first = self.position + 1
        return [self.arithmetic.index(value) for value in self.op.operands[first : first + len(self.layout.sizes)]]

    def replace(self, values: Sequence[ir.Value], op: ir.OpView | None = None) -> None:
        self.replaced.add_op(self.op if op is None else op, values)

    def stored_type(self, type_: ir.Type) -> ir.Type:
        """The type that the flat buffer holds for an element, or a vector of elements, of `type_`."""
        if not self.widens_i1:
            return type_
        byte = ir.IntegerType.get_signless(8)
        return ir.VectorType.get(type_.shape, byte, scalable=type_.scalable_dims) if is_vector(type_) else byte

    def to_stored(self, value: ir.Value) -> ir.Value:
        return arith.extui(self.stored_type(value.type), value) if self.widens_i1 else value

    def from_stored(self, value: ir.Value, type_: ir.Type) -> ir.Value:
        return arith.trunci(type_, value) if self.widens_i1 else value


def is_vector(type_: ir.Type) -> bool:
    return isinstance(type_, ir.VectorType)


def plan_indexed(access: Access) -> Step:
    """An op that keeps its meaning with one index in place of several."""
    op, position, layout = access.op, access.position, access.layout
    if position != INDEXED[access.name]:
        raise CannotFlattenError("stores the memref itself")
    if op.parent.name == "vector.mask":
        raise CannotFlattenError("stands in a 'vector.mask', where only transfers are supported")
    if access.widens_i1 and access.name.startswith(("gpu.", "memref.generic_")):
        raise CannotFlattenError("has no form for i1 elements that are stored as bytes")
    if access.name.startswith("gpu.") or access.name.endswith(("gather", "scatter", "expandload", "compressstore")):
        require_unit_stride(access)

    def step(flat: ir.Value) -> None:
        index = access.arithmetic.value(layout.locate(access.indices))
        operands = list(op.operands)
        operands[position : position + 1 + len(layout.sizes)] = [flat, index]
        access.replace(rebuild(access, operands, [result.type for result in op.results]))

    return step


def require_unit_stride(access: Access) -> None:
    if access.layout.strides and access.layout.strides[-1] != ONE:
        raise CannotFlattenError("needs an innermost stride that is known to be 1")


def rebuild(
    access: Access, operands: list[ir.Value], results: list[ir.Type], *, aligned: bool = True
) -> list[ir.Value]:
    """A copy of the op on these operands, which hold the flat buffer and one index."""
    op = access.op
    attributes = dict(op.attributes.items())
    if not aligned:
        attributes.pop("alignment", None)
    if _SEGMENTS in attributes:
        segments = list(attributes[_SEGMENTS])
        segments[access.position + 1] = 1
        attributes[_SEGMENTS] = ir.DenseI32ArrayAttr.get(segments)
    if access.widens_i1 and (data := _data_position(access.name)) is not None:
        operands[data] = access.to_stored(operands[data])
    stored = [access.stored_type(type_) for type_ in results]
    new = ir.Operation.create(access.name, stored, operands, attributes, regions=len(op.regions))
    for old_region, new_region in zip(op.regions, new.regions, strict=True):
        old_region.blocks[0].append_to(new_region)
    return [access.from_stored(value, type_) for value, type_ in zip(new.results, results, strict=True)]


def _data_position(name: str) -> int | None:
    """The operand that holds elements: the value to store, or the one to pass through."""
    if name in ("memref.load", "memref.prefetch", "vector.load"):
        return None
    return 0 if INDEXED[name] == 1 else -1


def plan_dim(access: Access) -> Step:
    sizes, arithmetic = access.layout.sizes, access.arithmetic

    def step(flat: ir.Value) -> None:
        dim = access.op.operands[1]
        known = arithmetic.index(dim).constant
        if known is not None and 0 <= known < len(sizes):
            return access.replace([arithmetic.value(sizes[known])])
        size = arithmetic.value(ZERO)
        for i, candidate in enumerate(sizes):
            is_it = arith.cmpi(arith.CmpIPredicate.eq, dim, arithmetic.value(Index.of(i)))
            size = arith.select(is_it, arithmetic.value(candidate), size)
        return access.replace([size])

    return step


def plan_dealloc(access: Access) -> Step:
    def step(flat: ir.Value) -> None:
        access.op.operands[0] = flat

    return step


def plan_conversion_cast(access: Access) -> Step:
    """The cast gets the same elements as a 1-D memref."""
    layout = access.layout
    if not layout.is_contiguous:
        raise CannotFlattenError("takes a view whose elements are not known to be contiguous")
    if access.widens_i1:
        raise CannotFlattenError("has no form for i1 elements that are stored as bytes")

    def step(flat: ir.Value) -> None:
        if layout.offset != ZERO or [layout.extent.constant] != flat.type.shape:
            flat = _slice(flat, layout.offset, layout.extent, access.arithmetic)
        access.op.operands[access.position] = flat

    return step


def flat_type(count: Index, element: ir.Type, space: ir.Attribute | None, offset: Index = ZERO) -> ir.MemRefType:
    layout = None if offset == ZERO else ir.StridedLayoutAttr.get(_static(offset), [1])
    return ir.MemRefType.get([_static(count)], element, layout, space)


def dynamic_part(index: Index, arithmetic: Arithmetic) -> list[ir.Value]:
    return [arithmetic.value(index)] if is_dynamic(_static(index)) else []


def _static(index: Index) -> int:
    return ir.ShapedType.get_dynamic_size() if index.constant is None else index.constant


def _slice(flat: ir.Value, offset: Index, count: Index, arithmetic: Arithmetic) -> ir.Value:
    type_ = flat_type(count, flat.type.element_type, flat.type.memory_space, offset)
    offsets, sizes = dynamic_part(offset, arithmetic), dynamic_part(count, arithmetic)
    return memref.SubViewOp(type_, flat, offsets, sizes, [], [_static(offset)], [_static(count)], [1]).result
