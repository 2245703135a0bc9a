"""Matches a pattern at one op, with MLIR's PDL interpreter.

MLIR is given only the shape of the pattern. Natives and the rewrite run afterwards, in `_evaluate`:
there they can take ranges, fail with a reason, and be checked before they change anything.
"""

from collections.abc import Iterator
from typing import Any

from iree.compiler import ir, rewrite
from iree.compiler.dialects import pdl

from iree_graft import _walk
from iree_graft._transaction import erase_now
from iree_graft.pdl._pattern import (
    Bindings,
    Pattern,
    constant,
    is_range,
    kind_of,
    slots,
    source,
    text,
    type_of,
    type_variable,
    where,
)

_FREE = {
    "value": pdl.OperandOp,
    "type": pdl.TypeOp,
    "attribute": pdl.AttributeOp,
    "range<value>": pdl.OperandsOp,
    "range<type>": lambda: ir.Operation.create("pdl.types", [pdl.RangeType.get(pdl.TypeType.get())]),
}


def reduce_to_shape(pattern: Pattern) -> None:
    """Leave only the ops to match, and a rewrite that hands them to `found`."""
    location = pattern.rewrite.location
    erase_now(pattern.rewrite.operation)
    block = pattern.op.regions[0].blocks[0]
    matched = [op.result for op in pattern.operations]
    with ir.InsertionPoint(block), location:
        if len(pattern.sinks) > 1:
            pdl.ApplyNativeConstraintOp([], "untried", matched)
        pdl.RewriteOp(pattern.root, "found", matched)

    computed = [value for op in pattern.match if isinstance(op, pdl.ApplyNativeConstraintOp) for value in op.results]
    for value in computed:  # here a constraint's result may be anything; `_evaluate` compares it
        if kind_of(value) == "operation":
            parts = [user for user in _walk.users(value) if user.name in ("pdl.result", "pdl.results")]
            computed += [part.result for part in parts]
        else:
            with ir.InsertionPoint.at_block_begin(block), location:
                value.replace_all_uses_with(_FREE[kind_of(value)]().result)
    for op in reversed(list(block)[: -2 if len(pattern.sinks) > 1 else -1]):
        if not any(_walk.users(result) for result in op.results):
            erase_now(op.operation)


class Matcher:
    def __init__(self, pattern: Pattern, shape: ir.Module) -> None:
        self.pattern = pattern
        # The callbacks must not refer to self: the collector cannot see a cycle through the bindings.
        found: list[list[ir.Operation]] = []
        self._found = found
        self._shape = shape  # MLIR does not keep it alive, and would then match nothing
        self._module = rewrite.PDLModule(shape)
        self._module.register_constraint_function("untried", lambda rewriter, results, ops: list(ops) in found)
        self._module.register_rewrite_function("found", lambda rewriter, results, ops: found.append(list(ops[1:])))
        self._frozen = self._module.freeze()
        self._bench = ir.Module.create()
        with ir.InsertionPoint(self._bench.body):
            self._marker, self._end = (ir.Operation.create("builtin.unrealized_conversion_cast") for _ in range(2))

    def matches(self, root: ir.Operation) -> Iterator[Bindings]:
        """Each way in which the pattern's ops fit with `root` as the root."""
        pattern = self.pattern
        position = pattern.operations.index(pattern.root)
        for ops in self._search(root):
            if ops[position] == root:  # and not an op in its regions
                bindings: Bindings = {}
                for declared, op in zip(pattern.operations, ops, strict=True):
                    bindings[declared.result] = op
                    for variable, actual, _ in slots(declared, op):
                        bindings[variable] = actual
                        if (typed := type_variable(variable)) is not None:
                            bindings[typed] = type_of(actual)
                yield bindings

    def _search(self, root: ir.Operation) -> list[list[ir.Operation]]:
        # MLIR's drivers visit everything inside an op, so the root is alone in a module for a moment.
        # PDL follows only uses and definitions, and does not notice.
        self._marker.move_before(root)
        root.move_before(self._end)
        try:
            while True:
                count = len(self._found)
                rewrite.walk_and_apply_patterns(self._bench.operation, self._frozen)
                if len(self._found) == count or len(self.pattern.sinks) == 1:
                    return self._found.copy()
        finally:
            root.move_before(self._marker)
            self._marker.move_before(self._end)
            self._found.clear()

    def explain(self, root: ir.Operation) -> str:
        """Why there was no match. MLIR does not say, so this looks for the first plain difference."""
        pattern = self.pattern
        return next(_differences(pattern.root, root, {}), f"the ops around it are not those of {where(pattern.op)}")


def _differences(declared: ir.OpView, op: ir.Operation, seen: Bindings) -> Iterator[str]:
    for what, variables, values in (
        ("operand", declared.operandValues, op.operands),
        ("result", declared.typeValues, op.results),
    ):
        if len(variables) != len(values) and not any(map(is_range, variables)):
            yield f"'{op.name}' has {len(values)} {what}(s), and {where(declared)} lists {len(variables)}"
    for variable, actual, spot in slots(declared, op):
        if actual is None:
            yield f"'{op.name}' has no {spot}"
        elif (parent := source(variable)) is not None and not is_range(variable):
            producer, wanted = _walk.producer(actual), text(parent, "opName")
            if producer is None or wanted not in ("", producer.name):
                origin = producer.name if producer else "a block argument"
                yield f"{spot} of '{op.name}' comes from {origin}, not from {wanted or 'an op'}"
            elif seen.setdefault(parent.result, producer) is producer:
                yield from _differences(parent, producer, seen)
        else:
            yield from _unequal(variable, actual, f"the {spot} of '{op.name}'", seen)
            if (typed := type_variable(variable)) is not None:
                yield from _unequal(typed, type_of(actual), f"the type of {spot} of '{op.name}'", seen)


def _unequal(variable: ir.Value, actual: Any, subject: str, seen: Bindings) -> Iterator[str]:
    wanted = constant(variable)
    wanted = seen.setdefault(variable, actual) if wanted is None else wanted
    if wanted != actual:
        if kind_of(variable) in ("type", "attribute"):
            yield f"{subject} is {str(actual)[:80]}, not {str(wanted)[:80]}"
        else:
            yield f"{subject} is not what {where(variable.owner)} stands for elsewhere in the pattern"
