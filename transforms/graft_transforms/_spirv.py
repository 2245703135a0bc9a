"""Vector accesses in the form that IREE's SPIR-V backend gets right.

It has no lowering for the masked ones, nor for a mask that is used whole. For `vector.store` it
casts a pointer, which loses the stores of a type narrower than the target's storage. Transfers it
takes apart into scalars.
"""

from __future__ import annotations

from iree.compiler import ir, rewrite
from iree.compiler.dialects import arith, vector

from graft_transforms._index import constant_index


def use_transfers(root: ir.Operation) -> None:
    """Rewrites the 1-D `vector.store`, `maskedstore`, `maskedload` and `create_mask` ops under `root`."""
    patterns = rewrite.RewritePatternSet()
    patterns.add(vector.StoreOp, _store)
    patterns.add(vector.MaskedStoreOp, _store)
    patterns.add(vector.MaskedLoadOp, _masked_load)
    patterns.add(vector.CreateMaskOp, _create_mask)
    rewrite.walk_and_apply_patterns(root, patterns.freeze())


def _store(op: ir.OpView, rewriter: rewrite.PatternRewriter) -> bool:
    if not _is_row(op, op.valueToStore.type):
        return True
    with rewriter.ip, op.location:
        mask = op.mask if isinstance(op, vector.MaskedStoreOp) else None
        vector.TransferWriteOp(None, op.valueToStore, op.base, op.indices, _along_rows(op), [True], mask=mask)
    rewriter.erase_op(op)
    return False


def _masked_load(op: ir.OpView, rewriter: rewrite.PatternRewriter) -> bool:
    type_ = op.result.type
    if not _is_row(op, type_):
        return True
    with rewriter.ip, op.location:
        # A transfer has one value for all masked lanes, so each lane is read by itself.
        lanes = []
        for lane in range(type_.shape[0]):
            wanted = vector.broadcast(ir.VectorType.get([1], op.mask.type.element_type), _lane(op.mask, lane))
            *outer, last = op.indices
            indices = [*outer, arith.addi(last, constant_index(lane))]
            one, fill = ir.VectorType.get([1], type_.element_type), _lane(op.pass_thru, lane)
            read = vector.TransferReadOp(one, op.base, indices, _along_rows(op), fill, [True], mask=wanted)
            lanes.append(_lane(read.result, 0))
        rewriter.replace_op(op, [vector.from_elements(type_, lanes)])
    return False


def _create_mask(op: ir.OpView, rewriter: rewrite.PatternRewriter) -> bool:
    type_ = op.result.type
    if type_.rank != 1:
        return True
    with rewriter.ip, op.location:
        below = [arith.cmpi(arith.CmpIPredicate.slt, constant_index(i), op.operands[0]) for i in range(type_.shape[0])]
        rewriter.replace_op(op, [vector.from_elements(type_, below)])
    return False


def _is_row(op: ir.OpView, type_: ir.VectorType) -> bool:
    memory = op.base.type
    return type_.rank == 1 and memory.rank > 0 and memory.element_type == type_.element_type


def _along_rows(op: ir.OpView) -> ir.AffineMap:
    return ir.AffineMap.get_minor_identity(op.base.type.rank, 1)


def _lane(value: ir.Value, lane: int) -> ir.Value:
    return vector.extract(value, [], [lane])
