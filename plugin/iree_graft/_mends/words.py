"""Tensors of 8- and 16-bit types that end within a 32-bit word, on a target that has only such words.

Shaders there read and write the whole last word, but IREE binds only the tensor's own bytes. A driver that checks
bounds then reads zeros and drops the store. So bindings, and the buffers behind them, are rounded up.
"""

import math
import re
from typing import TYPE_CHECKING

from iree.compiler import ir
from iree.compiler.dialects import arith

from iree_graft import _hal, _walk
from iree_graft._fixes import WORDS, request
from iree_graft._mends import shaders

if TYPE_CHECKING:
    from iree_graft._hooks import Job

_NARROW = re.compile(r"<((?:[\d?]+x)*)(?:[su]?i(1|8|16)|b?f(16)|f(8)E\w+)[,>]")
_SIZED = (_hal.ALLOCA, "hal.allocator.allocate")  # their last operand is the size
_PAD = """
util.func private @__graft_whole_words(%given: !hal.buffer, %device: !hal.device, %ready: !hal.fence) -> !hal.buffer {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %length = hal.buffer.length<%given : !hal.buffer> : index
  %size = util.align %length, %c4 : index
  %is_whole = arith.cmpi eq, %size, %length : index
  cf.cond_br %is_whole, ^keep, ^copy
^keep:
  util.return %given : !hal.buffer
^copy:
  %any = arith.constant -1 : i64
  %forever = arith.constant -1 : i32
  %type = hal.memory_type<"DeviceLocal"> : i32
  %usage = hal.buffer_usage<"Transfer|DispatchStorage"> : i32
  %allocator = hal.device.allocator<%device : !hal.device> : !hal.allocator
  %padded = hal.allocator.allocate<%allocator : !hal.allocator> affinity(%any) type(%type) usage(%usage)
      : !hal.buffer{%size}
  %done = hal.fence.create device(%device : !hal.device) flags("None") : !hal.fence
  hal.device.queue.copy<%device : !hal.device> affinity(%any) wait(%ready) signal(%done)
      source(%given : !hal.buffer)[%c0] target(%padded : !hal.buffer)[%c0] length(%length) flags("None")
  %status = hal.fence.await until([%done]) timeout_millis(%forever) flags("None") : i32
  util.status.check_ok %status, "failed to pad an argument"
  util.return %padded : !hal.buffer
}"""


def find(job: "Job") -> None:
    """Before code is generated, while bindings have their types."""
    for executable in shaders.executables(job.module):
        for function in shaders.functions(executable):
            widths = shaders.features(function)
            if any(_ends_within_a_word(str(binding.type), widths) for binding in shaders.bindings(function)):
                request(job.module, WORDS)
                name = function.attributes["sym_name"].value
                shaders.note(job, "words", function, f"{name}: its buffers are bound in whole 32-bit words")


def _ends_within_a_word(type_: str, widths: set[str]) -> bool:
    found = _NARROW.search(type_)
    if found is None:
        return False
    bits = max(8, int(found[2] or found[3] or found[4]))
    # A size that is not known may be odd.
    count = math.prod(int(size.replace("?", "1")) for size in found[1].split("x")[:-1])
    return f"b{bits}" not in widths and count * bits % 32 != 0


def mend(job: "Job") -> None:
    """After the hal phase."""
    del job.module.attributes[WORDS]
    for op in _hal.host_ops(job.module):
        if op.name in _SIZED:
            _hal.change(op, len(op.operands) - 1, _round_up)
        elif op.name in (_hal.DISPATCH, "hal.device.queue.execute.indirect"):
            for _, length in _hal.ranges(op):
                _hal.change(op, length, _round_up)
        elif op.name == "hal.buffer.assert":
            _pad_argument(op)
    _hal.define(job.module, _PAD)


def _round_up(size: ir.Value) -> ir.Value:
    if (known := _hal.constant(size)) is not None:
        return _hal.index(known + -known % 4)
    return arith.andi(arith.addi(size, _hal.index(3)), _hal.index(-4))


def _pad_argument(check: ir.Operation) -> None:
    """A caller's buffer cannot be made longer, so it is copied."""
    buffer, allocator, length = list(check.operands)[:3]
    if (known := _hal.constant(length)) is not None and known % 4 == 0:
        return
    function = next(op for op in _walk.ancestors(check) if op.name in ("util.func", "util.initializer"))
    fences = [x for x in function.regions[0].blocks[0].arguments if str(x.type) == "!hal.fence"]
    with ir.InsertionPoint(check), check.location:
        ready = fences[0] if fences else ir.Operation.create("util.null", [ir.Type.parse("!hal.fence")]).result
        padded = _hal.call("__graft_whole_words", [buffer, allocator.owner.operands[0], ready], [buffer.type])
    for use in list(buffer.uses):
        user = use.owner.operation
        if user != padded and (user.block != check.block or padded.is_before_in_block(user)):
            user.operands[use.operand_number] = padded.result
