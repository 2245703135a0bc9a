"""Lets a dynamic size be 0 on Vulkan, whose driver refuses to allocate or to bind no bytes."""

from iree.compiler import ir
from iree.compiler.dialects import arith

from iree_graft import _hal

_WORD = 4


def allow(module: ir.Operation) -> None:
    """After the hal phase. An empty range becomes the first word of its buffer, which the shader does not touch."""
    for op in _hal.host_ops(module):
        if op.name == _hal.ALLOCA:
            _if_empty(op, len(op.operands) - 1, {len(op.operands) - 1: _WORD})
        elif op.name == _hal.DISPATCH:
            for offset, length in _hal.ranges(op):
                _if_empty(op, length, {offset: 0, length: _WORD})


def _if_empty(op: ir.Operation, length: int, values: dict[int, int]) -> None:
    if _hal.constant(op.operands[length]) is None:
        with ir.InsertionPoint(op), op.location:
            is_empty = arith.cmpi(arith.CmpIPredicate.eq, op.operands[length], _hal.index(0))
            for position, value in values.items():
                op.operands[position] = arith.select(is_empty, _hal.index(value), op.operands[position])
