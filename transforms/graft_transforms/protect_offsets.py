"""`graft-protect-offsets`: replaces the ops that would lose a binding's offset by the one that keeps it."""

from __future__ import annotations

from iree.compiler import ir

from graft_transforms._views import ALLOCATIONS, GET_GLOBAL, METADATA, REINTERPRET, producer_name, viewed
from graft_transforms.codegen import ExtractStridedMetadataOp, is_strided, ops_named

# IREE's own op does not fold, but it is wrong for i1 and for a collapsed dimension of dynamic size 1.
_UNSAFE = ("memref.extract_strided_metadata", "iree_codegen.extract_strided_metadata")


def protect_offsets(root: ir.Operation) -> None:
    """Replaces those ops under `root` wherever the source is, or may turn out to be, a binding."""
    ops = ops_named(root, {*_UNSAFE, REINTERPRET})
    unsafe = [op for op in ops if op.operation.name in _UNSAFE and is_strided(op.operands[0].type)]
    casts = [op for op in ops if op.operation.name == REINTERPRET]
    buffers: dict[ir.Value, ir.Value] = {}
    replaced = []
    for op in unsafe:
        if producer_name(_buffer_of(op.operands[0], buffers)) in (*ALLOCATIONS, GET_GLOBAL):
            continue
        ours = ExtractStridedMetadataOp(op.operands[0], loc=op.location, ip=ir.InsertionPoint(op))
        for old, new in zip(op.results, ours.results, strict=True):
            old.replace_all_uses_with(new)
        replaced.append(op)
    for cast in casts:
        _count_from_base(cast, buffers)
    for op in replaced:
        op.erase()


def _buffer_of(value: ir.Value, known: dict[ir.Value, ir.Value]) -> ir.Value:
    chain = []
    while value not in known and (source := viewed(value)) is not None:
        chain.append(value)
        value = source
    buffer = known.get(value, value)
    known.update(dict.fromkeys(chain, buffer))
    return buffer


def _count_from_base(cast: ir.OpView, buffers: dict[ir.Value, ir.Value]) -> None:
    """A cast of a binding counts from the binding's first element, but an extracted offset counts from
    the base buffer. Used together they would apply the byte offset twice, so cast the base buffer."""
    if producer_name(cast.source) == METADATA:
        return
    pending, seen = list(cast.offsets), set()
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        name, op = producer_name(value), value.owner
        if name in ("affine.apply", "arith.addi", "arith.subi"):
            pending.extend(op.operands)
        elif (
            name == METADATA
            and value == op.offset
            and _buffer_of(op.source, buffers) == _buffer_of(cast.source, buffers)
        ):
            own = ExtractStridedMetadataOp(cast.source, loc=cast.location, ip=ir.InsertionPoint(cast))
            cast.operands[0] = own.base_buffer
            return
