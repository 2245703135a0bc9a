"""Makes IREE copy a kernel's `InOut` operand wherever writing to it in place would be seen.

IREE copies a tied operand only if a later op uses it. It misses the same tensor in another operand
of the dispatch, and a later iteration of a loop. This runs after `flow`, when inlining and CSE have
shown which values are the same, and adds a later use.
"""

from iree.compiler import ir

from iree_graft import _walk

_VIEWS = {f"flow.tensor.{name}" for name in ("reshape", "bitcast", "slice", "clone", "tie_shape")}


def protect_ties(module: ir.Operation) -> None:
    for op in _walk.nested(module):
        sources = [_source(operand) for operand in op.operands] if _tied(op) else []
        for position in _tied(op):
            source = sources[position]
            origin = _walk.producer(source)
            block = source.owner if origin is None else origin.block
            if block != op.block or sources.count(source) > 1:
                with ir.InsertionPoint(op):  # a value of its own, or two operands would share one copy
                    op.operands[position] = _barrier(op.operands[position], op.location)
                with ir.InsertionPoint.after(op):
                    _barrier(op.operands[position], op.location)


def _barrier(value: ir.Value, location: ir.Location) -> ir.Value:
    return ir.Operation.create("util.optimization_barrier", [value.type], [value], loc=location).result


def _tied(op: ir.Operation) -> list[int]:
    """The positions of a grafted dispatch's tied operands."""
    if op.name != "flow.dispatch" or not op.attributes["entry_points"][0].value[0].startswith("graft_"):
        return []
    first = op.attributes["operandSegmentSizes"][0]  # the workload comes before the arguments
    return [first + tie.value for tie in op.attributes.get("tied_operands", ()) if tie.value >= 0]


def _source(value: ir.Value) -> ir.Value:
    while (op := _walk.producer(value)) is not None and op.name in _VIEWS:
        value = op.operands[0]
    return value
