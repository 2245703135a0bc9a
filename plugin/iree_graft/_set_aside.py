"""Takes the kernels' bodies out of the module while IREE plans the host's work.

Those phases walk the whole module dozens of times, and change nothing of a kernel but its arguments.
"""

from typing import TYPE_CHECKING

from iree.compiler import ir

from iree_graft import _fixes, _walk
from iree_graft._fixes import STAND_IN
from iree_graft._transaction import erase_now

if TYPE_CHECKING:
    from iree_graft._hooks import Job


def take_out(job: "Job") -> None:
    bodies = job.scope.cache.setdefault(STAND_IN, {})
    for executable in _fixes.children(job.module, "stream.executable"):
        name = executable.attributes["sym_name"].value
        for inner in _fixes.children(executable, "builtin.module") if name in job.scope.executables else ():
            function, *others = inner.regions[0].blocks[0]
            if not others:  # what the body calls would be dropped as unused
                bodies[name] = _detach(function.regions[0].blocks[0], name)


def _detach(block: ir.Block, name: str) -> ir.Operation:
    """All but the bindings' subspans, in an op whose arguments stand for the operands of the one left in its place."""
    *ops, end = (op.operation for op in block)
    kept = {op for op in ops if op.name == "stream.binding.subspan"}
    for op in reversed(ops):
        if op in kept:
            kept.update(filter(None, map(_walk.producer, op.operands)))
    values = [*block.arguments, *(op.result for op in ops if op in kept)]
    values = [value for value in values if str(value.type) != "!stream.binding"]
    holder = ir.Operation.create("builtin.module", regions=1, ip=False)
    body = holder.regions[0].blocks.append(*(value.type for value in values))
    # With its name, or IREE would merge the executables whose arguments are alike.
    stand_in = ir.Operation.create(STAND_IN, [], values, {"of": ir.StringAttr.get(name)}, ip=ir.InsertionPoint(end))
    for value, argument in zip(values, body.arguments, strict=True):
        value.replace_all_uses_except(argument, [stand_in, *kept])
    for op in ops:
        if op not in kept:
            body.append(op)
    return holder


def put_back(job: "Job") -> None:
    bodies = job.scope.cache.pop(STAND_IN)
    for executable in _fixes.children(job.module, "stream.executable"):
        for stand_in in [op for op in _walk.nested(executable) if op.name == STAND_IN]:
            body = bodies[stand_in.attributes["of"].value].regions[0].blocks[0]
            for argument, value in zip(body.arguments, stand_in.operands, strict=True):
                argument.replace_all_uses_with(value)
            for op in list(body):
                op.move_before(stand_in)
            erase_now(stand_in)
