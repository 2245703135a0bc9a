"""Helpers for the steps that edit a module's host code, after the hal phase."""

from collections.abc import Callable, Sequence

from iree.compiler import ir
from iree.compiler.dialects import arith, hal

from iree_graft import _walk
from iree_graft._fixes import children

ALLOCA = hal.DeviceQueueAllocaOp.OPERATION_NAME
DISPATCH = hal.CommandBufferDispatchOp.OPERATION_NAME


def host_ops(module: ir.Operation) -> list[ir.Operation]:
    """Everything in the functions and initializers."""
    roots = (*children(module, "util.func"), *children(module, "util.initializer"))
    return [op for root in roots for op in _walk.nested(root)]


def constant(value: ir.Value) -> int | None:
    source = _walk.producer(value)
    return source.attributes["value"].value if source is not None and source.name == "arith.constant" else None


def index(number: int) -> ir.Value:
    return arith.constant(ir.IndexType.get(), number)


def ranges(op: ir.Operation) -> list[tuple[int, int]]:
    """Where each binding's offset and length are among the operands of a dispatch or a binding table."""
    count, end = len(op.opview.binding_lengths), len(op.operands)
    return [(position - count, position) for position in range(end - count, end)]


def change(op: ir.Operation, position: int, make: Callable[[ir.Value], ir.Value]) -> None:
    with ir.InsertionPoint(op), op.location:
        op.operands[position] = make(op.operands[position])


def define(module: ir.Operation, text: str) -> None:
    """Put globals and functions at the start of the module."""
    start, parsed = ir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]), ir.Module.parse(text)
    for op in parsed.body:
        op.operation.clone(ip=start)


def call(name: str, operands: Sequence[ir.Value], results: Sequence[ir.Type]) -> ir.Operation:
    return ir.Operation.create("util.call", results, operands, {"callee": ir.FlatSymbolRefAttr.get(name)})
