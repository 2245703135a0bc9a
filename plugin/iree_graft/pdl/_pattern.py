"""Reads the structure of a `pdl.pattern`."""

from collections.abc import Iterator
from typing import Any, NoReturn, TypeAlias

from iree.compiler import ir
from iree.compiler.dialects import pdl

from iree_graft import _locations, _walk
from iree_graft.errors import RuleError

# What each variable of a pattern stands for in the program. A range is a list.
Bindings: TypeAlias = dict[ir.Value, Any]


def kind_of(variable: ir.Value) -> str:
    """`operation`, `value`, `type`, `attribute`, `range<value>` or `range<type>`."""
    return str(variable.type).removeprefix("!pdl.")


def is_range(variable: ir.Value) -> bool:
    return isinstance(variable.type, pdl.RangeType)


def place(location: ir.Location) -> tuple[str, int]:
    """The file and line in a spec, or in the Python that built it."""
    if isinstance(location, ir.FileLineColLoc):
        return location.filename, location.start_line
    return _locations.describe(location), 1


def where(op: ir.OpView) -> str:
    return "{}:{}".format(*place(op.location))


def refuse(location: ir.Location, why: str) -> NoReturn:
    file, line = place(location)
    raise RuleError(f"{file}:{line}: {why}{_locations.quote(file, line)}") from None


def text(op: ir.OpView, attribute: str) -> str:
    """A string attribute, or "" if the op does not have it."""
    return op.attributes[attribute].value if attribute in op.attributes else ""


def constant(variable: ir.Value) -> Any:
    """The attribute, type or types that the variable is declared equal to, or None."""
    op = variable.owner.opview
    if isinstance(op, pdl.AttributeOp):
        return op.value
    if isinstance(op, pdl.TypeOp) and op.constantType is not None:
        return op.constantType.value
    if isinstance(op, pdl.TypesOp) and op.constantTypes is not None:
        return [member.value for member in op.constantTypes]
    return None


def type_variable(variable: ir.Value) -> ir.Value | None:
    """The `%t` of `pdl.operand : %t`, and of its like for ranges and attributes."""
    op = variable.owner.opview
    return op.valueType if isinstance(op, pdl.OperandOp | pdl.OperandsOp | pdl.AttributeOp) else None


def attribute_variables(declared: ir.OpView) -> dict[str, ir.Value]:
    return dict(zip((name.value for name in declared.attributeValueNames), declared.attributeValues, strict=True))


def source(variable: ir.Value) -> ir.OpView | None:
    """The `pdl.operation` whose result or results the variable is."""
    op = variable.owner.opview
    parent = op.operands[0].owner.opview if isinstance(op, pdl.ResultOp | pdl.ResultsOp) else None
    return parent if isinstance(parent, pdl.OperationOp) else None


def group(op: ir.Operation, what: str, index: int) -> list[ir.Value]:
    """PDL's operand or result group: a segment if the op has segments, and otherwise all from `index` on."""
    values = list(getattr(op, f"{what}s"))
    if f"{what}SegmentSizes" not in op.attributes:
        return values[index:]
    sizes = list(op.attributes[f"{what}SegmentSizes"])
    return values[sum(sizes[:index]) : sum(sizes[: index + 1])]


def slots(declared: ir.OpView, op: ir.Operation) -> Iterator[tuple[ir.Value, Any, str]]:
    """Each variable that a `pdl.operation` lists, what `op` has there (None if nothing), and a name for the spot."""
    for index, variable, actual in _positions(list(declared.operandValues), op, "operand"):
        yield variable, actual, f"operand {index}"
    for name, variable in attribute_variables(declared).items():
        yield variable, op.attributes[name] if name in op.attributes else None, f"attribute '{name}'"  # noqa: SIM401
    for index, variable, actual in _positions(list(declared.typeValues), op, "result"):
        yield variable, actual if actual is None else type_of(actual), f"type of result {index}"


def _positions(variables: list[ir.Value], op: ir.Operation, what: str) -> Iterator[tuple[int, ir.Value, Any]]:
    values, by_group = list(getattr(op, f"{what}s")), False
    for index, variable in enumerate(variables):
        by_group = by_group or is_range(variable)
        found = values[index : index + 1] if not by_group else values if len(variables) == 1 else group(op, what, index)
        yield index, variable, found if is_range(variable) else found[0] if len(found) == 1 else None


def type_of(actual: Any) -> Any:
    return [value.type for value in actual] if isinstance(actual, list) else actual.type


class Pattern:
    """The one pattern of a module."""

    def __init__(self, module: ir.Module) -> None:
        self.module = module
        self.op = module.body.operations[0]
        *self.match, self.rewrite = self.op.regions[0].blocks[0]
        self.steps: list[ir.OpView] = [op for block in self.rewrite.regions[0] for op in block]
        self.operations = [op for op in self.match if isinstance(op, pdl.OperationOp)]
        feeding = {source(variable) for op in self.operations for variable in op.operandValues}
        self.sinks = [op for op in self.operations if op not in feeding]
        # Matching starts from a last op even if the spec names an earlier one, since new ops go before the root.
        named = [op for op in self.sinks if op.result == self.rewrite.root]
        self.root = (named or self.sinks)[-1]

    def calls(self) -> Iterator[tuple[ir.OpView, str, list[ir.Value]]]:
        """Each call of a native function: the op, the name and the arguments."""
        for op in _walk.nested(self.op.operation):
            if "name" in op.attributes:
                yield op.opview, text(op, "name"), list(op.operands)
