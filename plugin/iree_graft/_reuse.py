"""Keeps a Vulkan module's large buffers from one call to the next.

IREE's driver pools allocations of up to 64 MiB. For each larger one it calls vkAllocateMemory, and then vkFreeMemory.
So the module gets a few slots for spare buffers. Its temporaries go there, and so do the results that Python is done
with. The stock runtime runs such a module too; it only never hands a result back.
"""

from iree.compiler import ir

from iree_graft import _hal, _walk
from iree_graft._declarations import FRESH_RESULTS, POOLED_BYTES, RECYCLE
from iree_graft._fixes import children

_SLOTS = 4
_POOL = f"""
util.global private mutable @__graft_spares : !util.list<!hal.buffer>
util.global private mutable @__graft_oldest = 0 : index
util.global private mutable @__graft_idle : !hal.fence  // once reached, no spare buffer is in use
util.initializer {{
  %slots = arith.constant {_SLOTS} : index
  %spares = util.list.create %slots : !util.list<!hal.buffer>
  util.list.resize %spares, %slots : !util.list<!hal.buffer>
  util.global.store %spares, @__graft_spares : !util.list<!hal.buffer>
  util.return
}}
util.func private @__graft_take(%device: !hal.device, %queue: i64, %wait: !hal.fence, %signal: !hal.fence, %pool: i64,
                                %type: i32, %usage: i32, %size: index) -> !hal.buffer {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %slots = arith.constant {_SLOTS} : index
  %pooled = arith.constant {POOLED_BYTES} : index
  %none = util.null : !hal.buffer
  %spares = util.global.load @__graft_spares : !util.list<!hal.buffer>
  %is_large = arith.cmpi ugt, %size, %pooled : index
  cf.cond_br %is_large, ^look(%c0 : index), ^allocate
^look(%slot: index):
  %spare = util.list.get %spares[%slot] : !util.list<!hal.buffer>
  %is_vacant = util.cmp.eq %spare, %none : !hal.buffer
  cf.cond_br %is_vacant, ^next, ^measure
^measure:
  %length = hal.buffer.length<%spare : !hal.buffer> : index
  %twice = arith.addi %size, %size : index
  %holds = arith.cmpi uge, %length, %size : index
  %is_near = arith.cmpi ule, %length, %twice : index
  %fits = arith.andi %holds, %is_near : i1
  cf.cond_br %fits, ^reuse, ^next
^next:
  %following = arith.addi %slot, %c1 : index
  %has_more = arith.cmpi ult, %following, %slots : index
  cf.cond_br %has_more, ^look(%following : index), ^allocate
^reuse:
  util.list.set %spares[%slot], %none : !util.list<!hal.buffer>
  %idle = util.global.load @__graft_idle : !hal.fence
  %both = hal.fence.join at([%wait, %idle]) flags("None") -> !hal.fence
  hal.device.queue.barrier<%device : !hal.device> affinity(%queue) wait(%both) signal(%signal) flags("None")
  util.return %spare : !hal.buffer
^allocate:
  %fresh = hal.device.queue.alloca<%device : !hal.device> affinity(%queue) wait(%wait) signal(%signal) pool(%pool)
      type(%type) usage(%usage) flags("None") : !hal.buffer{{%size}}
  util.return %fresh : !hal.buffer
}}
util.func public @{RECYCLE}(%buffer: !hal.buffer) {{
  %c1 = arith.constant 1 : index
  %slots = arith.constant {_SLOTS} : index
  %spares = util.global.load @__graft_spares : !util.list<!hal.buffer>
  %slot = util.global.load @__graft_oldest : index
  util.list.set %spares[%slot], %buffer : !util.list<!hal.buffer>
  %following = arith.addi %slot, %c1 : index
  %oldest = arith.remui %following, %slots : index
  util.global.store %oldest, @__graft_oldest : index
  util.return
}}
util.func private @__graft_give(%device: !hal.device, %queue: i64, %wait: !hal.fence, %signal: !hal.fence,
                                %buffer: !hal.buffer) {{
  %pooled = arith.constant {POOLED_BYTES} : index
  %length = hal.buffer.length<%buffer : !hal.buffer> : index
  %is_large = arith.cmpi ugt, %length, %pooled : index
  cf.cond_br %is_large, ^keep, ^free
^keep:
  %idle = util.global.load @__graft_idle : !hal.fence
  %both = hal.fence.join at([%wait, %idle]) flags("None") -> !hal.fence
  %later = hal.fence.create device(%device : !hal.device) flags("None") : !hal.fence
  hal.device.queue.barrier<%device : !hal.device> affinity(%queue) wait(%both) signal(%later) flags("None")
  hal.device.queue.barrier<%device : !hal.device> affinity(%queue) wait(%wait) signal(%signal) flags("None")
  util.global.store %later, @__graft_idle : !hal.fence
  util.call @{RECYCLE}(%buffer) : (!hal.buffer) -> ()
  util.return
^free:
  hal.device.queue.dealloca<%device : !hal.device> affinity(%queue) wait(%wait) signal(%signal)
      buffer(%buffer : !hal.buffer) flags("None")
  util.return
}}"""


def keep_large_buffers(module: ir.Operation) -> None:
    """After the hal phase."""
    if sum(str(op.attributes["type"]) == "!hal.device" for op in children(module, "util.global")) != 1:
        return
    functions = {op.attributes["sym_name"].value: op for op in children(module, "util.func")}
    ops = [op for function in functions.values() for op in _walk.nested(function)]
    large = [op for op in ops if op.name == _hal.ALLOCA and _may_be_large(op)]
    if not large:
        return
    if not any(op.name == "util.global.store" and "!hal." in str(op.operands[0].type) for op in ops):
        for function in functions.values():  # with no state, nothing keeps a result or works on after the call
            if "iree.reflection" in function.attributes and _returns_fresh_buffers(function, functions):
                entries = {entry.name: entry.attr for entry in function.attributes["iree.reflection"]}
                function.attributes["iree.reflection"] = ir.DictAttr.get(
                    entries | {FRESH_RESULTS: ir.StringAttr.get("1")}
                )
    for alloca in large:
        for user in _walk.users(alloca.result):
            if user.name == "hal.device.queue.dealloca":
                _replace_by_call(user, "__graft_give")
        _replace_by_call(alloca, "__graft_take")
    _hal.define(module, _POOL)


def _may_be_large(alloca: ir.Operation) -> bool:
    size = _hal.constant(alloca.operands[len(alloca.operands) - 1])
    return size is None or size > POOLED_BYTES


def _returns_fresh_buffers(function: ir.Operation, functions: dict[str, ir.Operation]) -> bool:
    """Whether each tensor that it returns is alone in a buffer that this call allocated."""
    body = functions.get(f"{function.attributes['sym_name'].value}$async", function)  # which torch's wrappers call
    returns = [op for op in _walk.nested(body) if op.name == "util.return"]
    for op in returns:
        views = [_walk.producer(value) for value in op.operands if "!hal." in str(value.type)]
        if not all(view is not None and view.name == "hal.buffer_view.create" for view in views):
            return False
        sources = {_walk.producer(view.operands[0]) for view in views if view is not None}
        if len(sources) < len(views) or not all(
            source is not None and source.name == _hal.ALLOCA for source in sources
        ):
            return False
    return bool(returns)


def _replace_by_call(op: ir.Operation, name: str) -> None:
    with ir.InsertionPoint(op), op.location:
        call = _hal.call(name, list(op.operands), [result.type for result in op.results])
    for old, new in zip(op.results, call.results, strict=True):
        old.replace_all_uses_with(new)
    op.erase()
