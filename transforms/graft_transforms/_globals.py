"""A `memref.global` and its initial value in one dimension."""

from __future__ import annotations

import math
import re

from iree.compiler import ir, rewrite
from iree.compiler.dialects import arith, tensor

from graft_transforms._accesses import CannotFlattenError


def flatten_global(op: ir.OpView) -> None:
    """Changes the global in place, or raises `CannotFlattenError` and leaves it."""
    type_, value = op.type_.value, op.initial_value
    shape = [math.prod(type_.shape)]
    if type_ != ir.MemRefType.get(type_.shape, type_.element_type, None, type_.memory_space):
        raise CannotFlattenError("a global needs the identity layout")
    flat = ir.RankedTensorType.get(shape, type_.element_type)
    if isinstance(value, ir.DenseResourceElementsAttr):
        op.initial_value = _reshape_resource(value, flat, op.sym_name.value)
    elif isinstance(value, ir.DenseElementsAttr):
        op.initial_value = _reshape_dense(value, flat)
    elif value is not None and not isinstance(value, ir.UnitAttr):
        raise CannotFlattenError("its initial value is not dense")
    op.attributes["type"] = ir.TypeAttr.get(ir.MemRefType.get(shape, type_.element_type, None, type_.memory_space))


def _reshape_dense(value: ir.DenseElementsAttr, flat: ir.RankedTensorType) -> ir.Attribute:
    """The bindings cannot reshape an attribute, nor read every element type. MLIR's folder does both."""
    if value.is_splat:
        return ir.DenseElementsAttr.get_splat(flat, value.get_splat_value())
    scratch = ir.Module.create()
    with ir.InsertionPoint(scratch.body):
        group = ir.ArrayAttr.get(
            [ir.IntegerAttr.get(ir.IntegerType.get_signless(64), i) for i in range(value.type.rank)]
        )
        collapsed = tensor.CollapseShapeOp(flat, arith.ConstantOp(value.type, value).result, ir.ArrayAttr.get([group]))
        user = ir.Operation.create("util.optimization_barrier", [flat], [collapsed.result])
    rewrite.apply_patterns_and_fold_greedily(scratch, rewrite.RewritePatternSet().freeze())
    return user.operands[0].owner.value


def _reshape_resource(value: ir.Attribute, flat: ir.RankedTensorType, name: str) -> ir.Attribute:
    """Only the printer gives access to a resource: four bytes of alignment, then the data."""
    holder = ir.Module.create()
    holder.operation.attributes["graft.value"] = value
    found = re.search(r'"0x([0-9A-F]+)"', holder.operation.get_asm())
    if found is None:
        raise CannotFlattenError("the data of its initial value is missing")
    blob = bytes.fromhex(found[1])
    return ir.DenseResourceElementsAttr.get_from_buffer(blob[4:], name, flat, int.from_bytes(blob[:4], "little"))
