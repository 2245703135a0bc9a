"""Makes the aligned vector accesses of a flattened Vulkan kernel single instructions.

SPIR-V can load a vector only from an array of vectors, so IREE takes these accesses apart into scalars.

    vector.load %m[%i] : memref<?xf32>, vector<4xf32>      where 4 is sure to divide %i

becomes

    memref.load %v[%i / 4] : memref<?xvector<4xf32>>

A binding is declared once more for this, and its other accesses stay. Workgroup memory has one type only, so
it changes if all its stores are such vectors.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import arith, memref, vector

from graft_transforms._alignment import Alignments
from graft_transforms._cleanup import Replacements, sweep
from graft_transforms._index import constant_index
from graft_transforms._views import HAL_BINDING
from graft_transforms.codegen import ops_named

_VECTOR_ACCESSES = ("vector.load", "vector.transfer_write")
_MATRIX_ACCESSES = ("gpu.subgroup_mma_load_matrix", "gpu.subgroup_mma_store_matrix")
_WIDEST = 16  # bytes


@dataclass(frozen=True)
class _Use:
    op: ir.Operation
    position: int  # of the memref among the operands; the index follows it

    @property
    def index(self) -> ir.Value:
        return self.op.operands[self.position + 1]

    @property
    def lanes(self) -> int | None:
        """If it moves a whole vector of a type that SPIR-V can hold in one."""
        op = self.op
        if op.name not in _VECTOR_ACCESSES or len(op.operands) != self.position + 2:  # the latter has a mask
            return None
        if op.name == "vector.transfer_write" and not op.attributes["in_bounds"][0].value:
            return None
        type_ = (op.operands[0] if self.position else op.result).type
        lanes = {"f32": [4], "i32": [4], "f16": [4, 8]}.get(str(type_.element_type), [])
        return int(type_.shape[0]) if type_.rank == 1 and type_.shape[0] in lanes else None


def regroup(function: ir.Operation, lower_affine: Callable[[], None]) -> None:
    """`lower_affine` must turn the function's index arithmetic into `arith` ops."""
    if not ops_named(function, _VECTOR_ACCESSES):
        return
    lower_affine()
    alignments, replaced = Alignments(), Replacements()
    for op in ops_named(function, (HAL_BINDING, "memref.alloc")):
        type_ = op.result.type
        is_flat = isinstance(type_, ir.MemRefType) and type_.rank == 1 and type_.get_strides_and_offset() == ([1], 0)
        if is_flat and isinstance(type_.element_type, ir.IntegerType | ir.FloatType):
            buffer = _Buffer(op.operation, alignments, replaced)
            with function.context, op.location:
                (buffer.alias if op.operation.name == HAL_BINDING else buffer.retype)()
    replaced.apply()
    sweep(function)


class _Buffer:
    def __init__(self, op: ir.Operation, alignments: Alignments, replaced: Replacements) -> None:
        self._op = op
        self._alignments = alignments
        self._replaced = replaced
        self._element = op.result.type.element_type
        self._uses = [_Use(use.owner.operation, use.operand_number) for use in op.result.uses]

    def _is_aligned(self, value: ir.Value, lanes: int) -> bool:
        return 1 << self._alignments.zeros(value) >= lanes

    def _type(self, lanes: int, count: int) -> ir.MemRefType:
        """Eight halves travel as four words."""
        group = ir.VectorType.get([4], self._element if lanes == 4 else ir.F32Type.get())
        return ir.MemRefType.get([count], group, None, self._op.result.type.memory_space)

    def alias(self) -> None:
        op = self._op.opview
        if op.alignment is not None and op.alignment.value < _WIDEST:
            return
        if op.byte_offset is not None and not self._is_aligned(op.byte_offset, _WIDEST):
            return
        views: dict[int, ir.Value] = {}
        for use in self._uses:
            if (lanes := use.lanes) and self._is_aligned(use.index, lanes):
                if lanes not in views:
                    size = op.result.type.shape[0]
                    type_ = self._type(lanes, size if ir.ShapedType.is_dynamic_size(size) else size // lanes)
                    attributes = dict(op.attributes.items())
                    with ir.InsertionPoint(op):
                        views[lanes] = ir.Operation.create(HAL_BINDING, [type_], list(op.operands), attributes).result
                self._redirect(use, views[lanes], lanes)

    def retype(self) -> None:
        type_ = self._op.result.type
        lanes = next((use.lanes for use in self._uses if use.lanes), None)
        if lanes and type_.has_static_shape and all(self._can_follow(use, lanes) for use in self._uses):
            with ir.InsertionPoint(self._op):
                groups = memref.alloc(self._type(lanes, -(-type_.shape[0] // lanes)), [], [])
            for use in self._uses:
                self._redirect(use, groups, lanes)

    def _can_follow(self, use: _Use, lanes: int) -> bool:
        if use.op.name in _MATRIX_ACCESSES:
            return use.op.attributes["leadDimension"].value % lanes == 0 and self._is_aligned(use.index, lanes)
        if use.op.name == "memref.load":
            return lanes == 4
        return use.lanes == lanes and self._is_aligned(use.index, lanes)

    def _redirect(self, use: _Use, groups: ir.Value, lanes: int) -> None:
        op, group = use.op, groups.type.element_type
        with ir.InsertionPoint(op), op.location:
            if op.name == "memref.load":
                whole = memref.load(groups, [arith.divui(use.index, constant_index(lanes))])
                lane = arith.remui(use.index, constant_index(lanes))
                self._replaced.add_op(op, [vector.extract(whole, [lane], [ir.ShapedType.get_dynamic_size()])])
                return
            index = self._alignments.shifted(use.index, lanes.bit_length() - 1)
            if op.name in _MATRIX_ACCESSES:
                op.operands[use.position], op.operands[use.position + 1] = groups, index
                pitch = op.attributes["leadDimension"]
                op.attributes["leadDimension"] = ir.IntegerAttr.get(pitch.type, pitch.value // lanes)
            elif use.position:
                memref.store(_as(op.operands[0], group), groups, [index])
                self._replaced.add_op(op, [])
            else:
                self._replaced.add_op(op, [_as(memref.load(groups, [index]), op.result.type)])


def _as(value: ir.Value, type_: ir.Type) -> ir.Value:
    return value if value.type == type_ else vector.bitcast(type_, value)
