"""Writes PDL rules as a spec for stock IREE."""

import warnings
from collections.abc import Iterator

from iree.compiler import ir
from iree.compiler.dialects import pdl

from iree_graft._loading import RuleSpec, load_rules
from iree_graft._rules import Rule, Step
from iree_graft._transaction import erase_now
from iree_graft.errors import RuleError, UsageError
from iree_graft.pdl._builtins import IN_STOCK_IREE, OFFLOAD
from iree_graft.pdl._pattern import Pattern, attribute_variables, constant, source, text, where
from iree_graft.pdl._spec import Spec, is_front_end, own_context
from iree_graft.pdl._unmentioned import plain_maps


def export(rules: RuleSpec) -> str:
    """The text of a spec for `--iree-preprocessing-pdl-spec-filename`. The error lists every part that needs Python."""
    steps = load_rules(rules)
    if not steps:
        raise UsageError("there are no rules to export")
    with own_context():
        module = ir.Module.create()
        symbols = ir.SymbolTable(module.operation)
        obstacles: list[str] = []
        for index, step in enumerate(steps):
            if not isinstance(step, Rule) or not isinstance(step.function, Spec):
                obstacles.append(f"{step.defined_at}: '{step.name}' is not a PDL pattern")
                continue
            pattern = Pattern(ir.Module.parse(step.function.pattern))
            obstacles += _obstacles(step, step.function, pattern)
            if is_front_end(pattern):
                warnings.warn(
                    f"{step.defined_at}: '{step.name}' matches ops that are gone when iree-compile applies a spec; "
                    "apply it beforehand, with iree-opt's iree-preprocessing-apply-pdl-patterns pass",
                    stacklevel=2,
                )
            if OFFLOAD in step.function.natives.values():
                _pin_maps(pattern)
            copy = pattern.op.operation.clone(ip=False)
            copy.attributes["sym_name"] = ir.StringAttr.get(step.name)
            copy.attributes["benefit"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(16), len(steps) - index)
            module.body.append(copy)
            symbols.insert(copy)  # renames it if the name is taken
        if obstacles:
            raise RuleError("\n  ".join(["stock IREE cannot run these parts:", *obstacles]))
        return "".join(f"{op.get_asm(use_local_scope=True).rstrip()}\n" for op in module.body)


def _obstacles(step: Step, spec: Spec, pattern: Pattern) -> Iterator[str]:
    if step.phase not in (None, "start", "input", "abi", "preprocessing"):
        yield f"{step.defined_at}: '{step.name}' runs after the phase '{step.phase}', and a spec runs before it"
    for call, name, arguments in pattern.calls():
        if spec.natives[name] not in IN_STOCK_IREE:
            yield f"{where(call)}: '{step.name}' calls '{name}', which is written in Python"
        elif spec.natives[name] is OFFLOAD and any(map(_has_index, (arguments[2], arguments[5]))):
            yield f"{where(call)}: '{step.name}' passes an index to its kernel; cast it to an integer"


def _has_index(variable: ir.Value) -> bool:
    if isinstance(variable.owner.opview, pdl.RangeOp):
        return any(map(_has_index, variable.owner.operands))
    op = source(variable)
    return op is not None and (
        text(op, "opName") == "tensor.dim" or any(isinstance(constant(t), ir.IndexType) for t in op.typeValues)
    )


def _pin_maps(pattern: Pattern) -> None:
    """Stock IREE would hand a transposed matmul to the kernel, so spell out that the maps are the plain ones."""
    for op in pattern.operations:
        named, maps = attribute_variables(op), plain_maps(text(op, "opName"))
        if maps is not None and "indexing_maps" not in named:
            with ir.InsertionPoint(op), op.location:
                named["indexing_maps"] = pdl.AttributeOp(value=maps).result
                pinned = pdl.OperationOp(op.opName, list(op.operandValues), named, list(op.typeValues))
            op.result.replace_all_uses_with(pinned.result)
            erase_now(op.operation)
