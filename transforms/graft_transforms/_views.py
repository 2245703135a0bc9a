"""Which ops give another view of the same memory, and where a view comes from."""

from __future__ import annotations

from iree.compiler import ir

from graft_transforms.codegen import ExtractStridedMetadataOp, is_strided

METADATA = ExtractStridedMetadataOp.OPERATION_NAME
REINTERPRET = "memref.reinterpret_cast"
HAL_BINDING = "hal.interface.binding.subspan"
STREAM_BINDING = "stream.binding.subspan"
GET_GLOBAL = "memref.get_global"
ALLOCATIONS = ("memref.alloc", "memref.alloca")
# The ops that make a memref with a layout of their own.
BUFFERS = (*ALLOCATIONS, GET_GLOBAL, HAL_BINDING, STREAM_BINDING, "memref.view")

# The first result of each views the first operand. `memref.view` is not among them: it changes
# the element type, so offsets start anew there.
VIEWS = frozenset(
    {
        METADATA,
        REINTERPRET,
        "memref.assume_alignment",
        "memref.cast",
        "memref.collapse_shape",
        "memref.expand_shape",
        "memref.memory_space_cast",
        "memref.subview",
        "memref.transpose",
    }
)


def producer_name(value: ir.Value) -> str:
    """The name of the op that defines `value`; empty for a block's argument."""
    owner = value.owner
    return "" if isinstance(owner, ir.Block) else owner.operation.name


def is_view(op: ir.OpView) -> bool:
    return op.operation.name in VIEWS and is_strided(op.operands[0].type) and is_strided(op.results[0].type)


def viewed(value: ir.Value) -> ir.Value | None:
    """The memref that `value` is a view of, if it is one."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) or not is_view(owner) else owner.operands[0]
