"""A `memref.global` and its initial value in one dimension."""

from __future__ import annotations

import math

from iree.compiler import ir, passmanager

from graft_transforms._accesses import CannotFlattenError


def flatten_global(op: ir.OpView) -> None:
    """Changes the global in place, or raises `CannotFlattenError` and leaves it."""
    type_, value = op.type_.value, op.initial_value
    if type_ != ir.MemRefType.get(type_.shape, type_.element_type, None, type_.memory_space):
        raise CannotFlattenError("a global needs the identity layout")
    shape = [math.prod(type_.shape)]
    if value is not None and not isinstance(value, ir.UnitAttr):
        op.initial_value = _reshaped_value(op, ir.RankedTensorType.get(shape, type_.element_type))
    op.attributes["type"] = ir.TypeAttr.get(ir.MemRefType.get(shape, type_.element_type, None, type_.memory_space))


def _reshaped_value(op: ir.OpView, flat: ir.RankedTensorType) -> ir.Attribute:
    value = op.initial_value
    if isinstance(value, ir.DenseElementsAttr) and value.is_splat:
        return ir.DenseElementsAttr.get_splat(flat, value.get_splat_value())
    # The bindings can neither reshape an attribute nor read a resource. IREE's own flattener does
    # it for a copy of the global, and shares the data.
    scratch = ir.Module.create()
    op.clone(ir.InsertionPoint(scratch.body))
    passmanager.PassManager.parse("builtin.module(iree-codegen-flatten-memref-subspan)").run(scratch.operation)
    value = scratch.body.operations[0].initial_value
    if value is None or value.type != flat:
        raise CannotFlattenError("its initial value cannot be reshaped")
    return value
