"""Keeps IREE from freeing the state of an `ops.loop`, which may be only a part of a buffer.

It would free the whole of that on a CPU, and Vulkan's driver refuses. The buffer goes with its last reference instead.
"""

from iree.compiler import ir

from iree_graft import _hal, _walk


def keep(module: ir.Operation) -> None:
    """After the stream phase."""
    for op in _hal.host_ops(module):
        if op.name == "stream.resource.dealloca" and _may_be_state(op.operands[0]):
            with ir.InsertionPoint(op), op.location:
                now = ir.Operation.create("stream.timepoint.immediate", [op.result.type]).result
            op.result.replace_all_uses_with(op.opview.await_timepoint or now)
            op.erase()


def _may_be_state(buffer: ir.Value) -> bool:
    source = _walk.producer(buffer)
    return source is None or source.name != "stream.resource.alloca"
