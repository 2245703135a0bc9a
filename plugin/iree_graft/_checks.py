"""Moves the checks of run-time sizes ahead of the dispatches that they stand among.

IREE ends a command buffer at each check, so a model with dynamic sizes would submit each layer by itself.
And it reuses a temporary's memory only for one whose size is the same value, so sizes that are checked to be equal
become one.
"""

from iree.compiler import ir

from iree_graft import _hal, _walk
from iree_graft._fixes import children

_EQUAL, _UNEQUAL = 0, 1  # predicates of arith.cmpi
_BARRIER = "util.optimization_barrier"
_CAN_WAIT = ("flow.dispatch", "flow.tensor.", "util.global.load", "util.assume", _BARRIER, "tensor.")


def gather(module: ir.Operation) -> None:
    """After the flow phase."""
    for function in children(module, "util.func"):
        for op in _walk.nested(function):
            if op.name == "flow.dispatch" and not op.attributes["entry_points"][0].value[0].startswith("graft_"):
                _keep_apart(op)
        for block in function.regions[0]:
            _gather(block)


def _keep_apart(dispatch: ir.Operation) -> None:
    """IREE merges two values of a workload that turn out to be one, and then launches too few workgroups."""
    if len(workload := list(dispatch.opview.workload)) > 1:
        with ir.InsertionPoint(dispatch), dispatch.location:
            barrier = ir.Operation.create(_BARRIER, [value.type for value in workload], workload)
        for position, value in enumerate(barrier.results):
            dispatch.operands[position] = value


def _gather(block: ir.Block) -> None:
    first: ir.Operation | None = None  # of a run of dispatches
    late: set[ir.Value] = set()  # what is defined from there on
    checked = set()
    order: dict[ir.Value, int] = {}
    same: dict[ir.Value, ir.Value] = {}
    for number, op in enumerate([each.operation for each in block]):
        name = op.name
        order |= dict.fromkeys(op.results, number)
        for position, operand in enumerate(op.operands if same else ()):
            while operand in same:
                operand = op.operands[position] = same[operand]
        is_check = name == "cf.assert" or (name == "scf.if" and _only_fails(op))
        if is_check and (name, op.operands[0]) in checked:
            op.erase()
            continue
        if is_check:
            checked.add((name, op.operands[0]))
            if len(pair := sorted(_equated(op), key=lambda value: order.get(value, -1))) == 2:
                same[pair[1]] = pair[0]
        is_arithmetic = name.startswith(("arith.", "hal.buffer_view.dim"))
        is_arithmetic |= name == _BARRIER and all(isinstance(value.type, ir.IndexType) for value in op.results)
        if (is_check or is_arithmetic) and late.isdisjoint(op.operands):
            if first is not None:  # in their order, since one may guard a division
                op.move_before(first)
        elif not (is_arithmetic or name.startswith(_CAN_WAIT)):
            first, late = None, set()
        elif first is not None or name == "flow.dispatch":
            first = first or op
            late.update(op.results)


def _equated(check: ir.Operation) -> list[ir.Value]:
    test = _walk.producer(check.operands[0])
    wanted = _EQUAL if check.name == "cf.assert" else _UNEQUAL
    is_match = test is not None and test.name == "arith.cmpi" and test.attributes["predicate"].value == wanted
    sizes = dict.fromkeys(test.operands) if test is not None and is_match else {}
    return [size for size in sizes if _hal.constant(size) is None]


def _only_fails(branch: ir.Operation) -> bool:
    names = [op.operation.name for region in branch.regions for block in region for op in block]
    return [name for name in names if name != "arith.constant"] == ["util.status.check_ok", "scf.yield"]
