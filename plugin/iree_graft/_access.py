"""Finds the arguments that a compiled function only reads. IREE writes to the others in place."""

from collections.abc import Iterator, Mapping

from iree.compiler import ir

_READ = 1  # in the stream dialect's access bits
_READERS = ("hal.buffer_view.", "stream.resource.size", "stream.resource.load", "stream.cmd.flush", "util.return")
_VIEWS = ("stream.tensor.import", "stream.tensor.export", "stream.resource.subview", "stream.timepoint.await")


def is_read_only(argument: ir.Value, functions: Mapping[str, ir.Operation]) -> bool:
    """For a module after the stream phase. Any use that we do not know counts as a write."""
    seen, pending = {argument}, [argument]
    while pending:
        for use in pending.pop().uses:
            for alias in _aliases(use.owner.operation, use.operand_number, functions):
                if alias is None:
                    return False
                if alias not in seen:
                    seen.add(alias)
                    pending.append(alias)
    return True


def _resources(op: ir.Operation, before: int) -> int:
    return sum("stream.resource" in str(value.type) for value in list(op.operands)[:before])


def _aliases(op: ir.Operation, position: int, functions: Mapping[str, ir.Operation]) -> Iterator[ir.Value | None]:
    """The values through which `op` hands on its operand's memory, and None if it may write to it."""
    if op.name == "stream.cmd.execute":
        yield op.regions[0].blocks[0].arguments[_resources(op, position)]
    elif op.name == "stream.cmd.dispatch":
        if op.attributes["resource_accesses"][_resources(op, position)].value != _READ:
            yield None
    elif op.name == "stream.cmd.copy":
        if position:  # the source comes first
            yield None
    elif op.name in _VIEWS:
        yield op.results[_resources(op, position)]
    elif op.name == "util.call" and (callee := functions.get(op.attributes["callee"].value)) is not None:
        yield callee.regions[0].blocks[0].arguments[position] if len(callee.regions[0].blocks) else None
        yield from op.results  # it may return what it was given
    elif not op.name.startswith(_READERS) or op.name == "hal.buffer_view.buffer":
        yield None
