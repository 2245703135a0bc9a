"""Keeps a kernel from standing in for an op that does something its pattern never mentions.

To PDL, a matmul with transposed `indexing_maps` is as good as a plain one. To the kernel it is not.
"""

from collections.abc import Iterator, Sequence

from iree.compiler import ir
from iree.compiler.dialects import pdl

from iree_graft import _walk
from iree_graft._iree_compiler import is_inherent
from iree_graft._scope import NoMatch
from iree_graft.pdl._pattern import Bindings, Pattern, attribute_variables, constant, slots, type_variable, where

# These only allow the compiler liberties, or count operands.
_HARMLESS = {"fastmath", "overflowFlags", "operandSegmentSizes", "resultSegmentSizes"}
# The loops that index each operand of the ops that have default maps.
_PLAIN_MAPS = {
    "linalg.matmul": ((0, 2), (2, 1), (0, 1)),
    "linalg.batch_matmul": ((0, 1, 3), (0, 3, 2), (0, 1, 2)),
    "linalg.batch_reduce_matmul": ((0, 1, 3), (0, 3, 2), (1, 2)),
}


def plain_maps(name: str) -> ir.Attribute | None:
    """The `indexing_maps` that an op of that name has when none are written."""
    if name not in _PLAIN_MAPS:
        return None
    loops = max(map(max, _PLAIN_MAPS[name])) + 1
    maps = [ir.AffineMap.get(loops, 0, [ir.AffineDimExpr.get(loop) for loop in used]) for used in _PLAIN_MAPS[name]]
    return ir.ArrayAttr.get([ir.AffineMapAttr.get(map_) for map_ in maps])


def require_mentioned(
    pattern: Pattern, bindings: Bindings, replaced: Sequence[ir.Value], passed: Sequence[ir.Value]
) -> None:
    """No match if an op between the kernel's arguments and its results has a meaning that the pattern left open.

    `passed` are the pattern's variables, not their values: one value may be both an argument and recomputed.
    """
    declared: dict[ir.Operation, list[ir.OpView]] = {}
    for op in pattern.operations:
        declared.setdefault(bindings[op.result], []).append(op)
    given = set(_arguments(passed, {op.operation for op in pattern.operations}))
    pending = list(replaced)
    while pending:
        if (op := _walk.producer(pending.pop())) in declared:
            declarations = declared.pop(op)
            _check_attributes(op, declarations)
            _check_conversion(op, declarations[0])
            for variable, actual, spot in (slot for declaration in declarations for slot in slots(declaration, op)):
                if spot.startswith("operand") and _identity(variable) not in given:
                    pending += actual if isinstance(actual, list) else [actual]


def _identity(variable: ir.Value) -> object:
    """Equal for two variables that name the same result of the same op."""
    op = variable.owner.operation
    return (op.operands[0], op.attributes["index"].value) if op.name == "pdl.result" else variable


def _arguments(passed: Sequence[ir.Value], matched: set[ir.Operation]) -> Iterator[object]:
    """The variables that reach the kernel: as they are, in a range, or through a cast that the rewrite builds."""
    for variable in passed:
        yield _identity(variable)
        op = variable.owner.operation
        if op.name == "pdl.range":
            yield from _arguments(list(op.operands), matched)
        elif op.name == "pdl.result" and (source := op.operands[0].owner.operation) not in matched:
            operands = list(source.opview.operandValues) if source.name == "pdl.operation" else []
            yield from _arguments(operands if len(operands) == 1 else [], matched)


def _check_attributes(op: ir.Operation, declarations: Sequence[ir.OpView]) -> None:
    mentioned = _HARMLESS.union(*map(attribute_variables, declarations))
    for name in op.attributes:
        # An imported ONNX op keeps its attributes under this prefix.
        matters = name not in mentioned and (is_inherent(op, name) or name.startswith("torch.onnx."))
        if matters and not _is_default(op, name, op.attributes[name]):
            raise NoMatch(
                f"'{op.name}' has {name} = {str(op.attributes[name])[:200]}, which changes its meaning, "
                f"and {where(declarations[0])} never mentions {name}"
            )


def _is_default(op: ir.Operation, name: str, value: ir.Attribute) -> bool:
    if op.name.startswith("linalg."):  # its defaults are in C++ code, where a blank op does not get them
        if name == "indexing_maps":
            return value == plain_maps(op.name)
        if name in ("strides", "dilations"):
            return all(step == 1 for step in value)
        if name == "cast":
            return value == ir.Attribute.parse("#linalg.type_fn<cast_signed>")
    blank = ir.Operation.create(op.name, ip=False)
    return name in blank.attributes and blank.attributes[name] == value


def _check_conversion(op: ir.Operation, declared: ir.OpView) -> None:
    """A named linalg op converts its inputs to the result's element type, with no attribute to show for it."""
    if not op.name.startswith("linalg.") or op.name == "linalg.generic" or len(op.results) != 1:
        return
    result = op.result.type.element_type if isinstance(op.result.type, ir.ShapedType) else op.result.type
    for variable, actual, spot in slots(declared, op):
        if isinstance(variable.owner.opview, pdl.OperandOp | pdl.OperandsOp) and _is_untyped(variable):
            for value in actual if isinstance(actual, list) else [actual]:
                if isinstance(value.type, ir.RankedTensorType) and value.type.element_type != result:
                    raise NoMatch(
                        f"'{op.name}' converts {spot} from {value.type.element_type} to {result}, "
                        f"and {where(variable.owner)} never mentions its type"
                    )


def _is_untyped(variable: ir.Value) -> bool:
    typed = type_variable(variable)
    return typed is None or (constant(typed) is None and len(_walk.users(typed)) == 1)
