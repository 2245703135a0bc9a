"""Command buffers that IREE's Vulkan driver would replay on the buffers of the first call.

It keeps the native form of a reusable command buffer unless that binds descriptors. On a replay it renews only the
tables of device addresses, while copies and fills hold their `VkBuffer`s themselves.
"""

from typing import TYPE_CHECKING

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._fixes import children
from iree_graft._mends import shaders

if TYPE_CHECKING:
    from iree_graft._hooks import Job

_TRANSFERS = ("stream.cmd.copy", "stream.cmd.fill")


def mend(job: "Job") -> None:
    devices = [op for op in children(job.module, "util.global") if str(op.attributes["type"]) == "!hal.device"]
    uses_addresses = any("vulkan-spirv-bda" in str(op.attributes.get("initial_value", "")) for op in devices)
    found = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name != "stream.cmd.execute":
            return ir.WalkResult.ADVANCE
        found.append(op)
        return ir.WalkResult.SKIP

    for function in children(job.module, "util.func"):
        function.walk(visit, ir.WalkOrder.PRE_ORDER)
    for op in found:
        if "once" not in op.attributes and _is_replayed_wrongly(op, uses_addresses):
            op.attributes["once"] = ir.UnitAttr.get()
            shaders.note(job, "replay", op, "copies and fills are recorded anew in each call")


def _is_replayed_wrongly(execute: ir.Operation, uses_addresses: bool) -> bool:
    if (
        len(execute.regions[0].blocks[0].operations) == 2
        and execute.regions[0].blocks[0].operations[0].name in _TRANSFERS
    ):
        return False  # a lone transfer needs no command buffer
    ops = _walk.nested(execute)[1:]
    names = {op.name for op in ops}
    if names.isdisjoint(_TRANSFERS) or ("stream.cmd.dispatch" in names and not uses_addresses):
        return False
    # IREE itself records anew what depends on a size of this call.
    sources = (_walk.producer(x) for op in ops for x in op.operands if not str(x.type).startswith("!stream"))
    return all(source is not None and source.name in ("arith.constant", "util.global.load") for source in sources)
