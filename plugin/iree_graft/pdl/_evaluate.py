"""Runs the constraints and the rewrite of a matched pattern, through the Rewriter that Python rules use."""

import re
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import pdl

from iree_graft._rewriter import Rewriter
from iree_graft._scope import NoMatch
from iree_graft._transaction import Misuse, Transaction, erase_now, verify
from iree_graft.pdl._builtins import OFFLOAD
from iree_graft.pdl._natives import Native
from iree_graft.pdl._pattern import (
    Bindings,
    Pattern,
    attribute_variables,
    constant,
    group,
    is_range,
    place,
    text,
    where,
)
from iree_graft.pdl._unmentioned import require_mentioned


class Evaluation:
    def __init__(
        self,
        pattern: Pattern,
        natives: Mapping[str, Native],
        bindings: Bindings,
        rw: Rewriter,
        transaction: Transaction,
    ) -> None:
        self._pattern = pattern
        self._natives = natives
        self._bindings = bindings
        self._rw = rw
        self._transaction = transaction
        transaction.handles += [bindings[op.result] for op in pattern.operations]

    def constrain(self) -> None:
        """Raises NoMatch unless every constraint holds."""
        self._run([op for op in self._pattern.match if not isinstance(op, pdl.OperationOp)])

    def rewrite(self) -> None:
        self._run([*self._pattern.steps, self._pattern.rewrite])
        if not self._transaction.matched:
            raise NoMatch(f"the rewrite at {where(self._pattern.rewrite)} changed nothing")

    def _run(self, ops: Sequence[ir.OpView]) -> None:
        for op in ops:
            try:
                self._step(op)
            except NoMatch:
                raise
            except Exception as error:
                vars(error).setdefault("spec_line", place(op.location))
                raise

    def _step(self, op: ir.OpView) -> None:
        if isinstance(op, pdl.AttributeOp | pdl.TypeOp | pdl.TypesOp):
            if (known := constant(op.result)) is not None:
                self._bindings[op.result] = known
        elif isinstance(op, pdl.ResultOp | pdl.ResultsOp):
            self._assign(op, [self._select(op)])
        elif isinstance(op, pdl.RangeOp):
            self._assign(op, [self._flat(op.operands)])
        elif isinstance(op, pdl.OperationOp):
            self._assign(op, [self._create(op)])
        elif isinstance(op, pdl.ReplaceOp):
            self._rw.replace(*self._flat(op.operands))
        elif isinstance(op, pdl.EraseOp):
            self._rw.erase(*self._flat(op.operands))
        elif isinstance(op, pdl.ApplyNativeConstraintOp):
            self._constraint(op, self._natives[text(op, "name")])
        elif name := text(op, "name"):  # a native rewrite, in either syntax
            native, actuals = self._natives[name], self._actuals(op.operands)
            if native is OFFLOAD:
                require_mentioned(self._pattern, self._bindings, actuals[3], [op.operands[2], op.operands[5]])
            self._assign(op, native.results(native(self._rw, actuals), op.results))

    def _actuals(self, variables: Sequence[ir.Value]) -> list[Any]:
        for variable in variables:
            if variable not in self._bindings:
                raise Misuse(f"the variable of {where(variable.owner)} has no value yet")
        return [self._bindings[variable] for variable in variables]

    def _flat(self, variables: Sequence[ir.Value]) -> list[Any]:
        actuals = self._actuals(variables)
        return [item for actual in actuals for item in (actual if isinstance(actual, list) else [actual])]

    def _assign(self, op: ir.OpView, actuals: Sequence[Any]) -> None:
        for variable, actual in zip(op.results, actuals, strict=True):
            if self._bindings.setdefault(variable, actual) != actual:
                raise NoMatch(f"the result of {where(op)} is not what the matched op has in its place")

    def _select(self, op: ir.OpView) -> Any:
        (parent,) = self._actuals(op.operands)
        index = op.attributes["index"].value if "index" in op.attributes else None
        if index is None:
            return list(parent.results)
        found = list(parent.results)[index:][:1] if isinstance(op, pdl.ResultOp) else group(parent, "result", index)
        if is_range(op.results[0]):
            return found
        if len(found) != 1:
            failure = NoMatch if op in self._pattern.match else Misuse
            raise failure(f"'{parent.name}' has no result {index}")
        return found[0]

    def _constraint(self, op: ir.OpView, native: Native) -> None:
        reason = f"'{native.name}' at {where(op)} does not hold"
        try:
            returned = native(self._rw, self._actuals(op.operands))
        except NoMatch as refusal:
            returned, reason = False, str(refusal)
        if self._transaction.matched:
            raise native.misuse("is a constraint, and must not change the program")
        if len(op.results):
            holds = returned is not None and returned is not False
        elif isinstance(returned, bool | np.bool_):
            holds = bool(returned)
        else:
            raise native.misuse(f"returned {returned!r}; a constraint returns True or False")
        if holds == op.isNegated.value:
            raise NoMatch(f"'{native.name}' at {where(op)} holds, and must not" if holds else reason)
        if len(op.results):
            self._assign(op, native.results(returned, op.results))

    def _create(self, declared: ir.OpView) -> ir.Operation:
        name, variables = text(declared, "opName"), list(declared.typeValues)
        named = attribute_variables(declared)
        attributes = dict(zip(named, self._actuals(list(named.values())), strict=True))
        operands = self._flat(declared.operandValues)
        if variables and all(variable in self._bindings for variable in variables):
            return ir.Operation.create(name, self._flat(variables), operands, attributes)
        if _infers_types(name):
            op = _create_inferring(name, operands, attributes)
        else:
            op = ir.Operation.create(name, self._replaced_types(declared), operands, attributes)
        types = [result.type for result in op.results]
        for index, variable in enumerate(variables[: len(types)]):
            self._bindings.setdefault(variable, types[index:] if is_range(variable) else types[index])
        return op

    def _replaced_types(self, declared: ir.OpView) -> list[ir.Type]:
        """The result types of the op that this one replaces, if it replaces one."""
        for step in self._pattern.steps:
            if isinstance(step, pdl.ReplaceOp) and step.replOperation == declared.result:
                return [result.type for result in self._actuals([step.opValue])[0].results]
        return []


def _infers_types(name: str) -> bool:
    try:
        ir.InferTypeOpInterface(SimpleNamespace(OPERATION_NAME=name))
    except ValueError:
        return False
    return True


def _create_inferring(name: str, operands: list[ir.Value], attributes: dict[str, ir.Attribute]) -> ir.Operation:
    # Inference trusts the operands' types, and can crash on others. The verifier looks at them before the result's.
    trial = ir.Operation.create(name, [ir.NoneType.get()], operands, attributes)
    try:
        verify(trial, f"'{name}' is not valid")
    except Misuse as error:
        if re.search(
            r"op (operand #|expected \d+ (or more )?operands|requires (a single operand|attribute))", str(error)
        ):
            raise
    finally:
        erase_now(trial)
    try:
        return ir.Operation.create(name, None, operands, attributes, infer_type=True)
    except ir.MLIRError:
        raise Misuse(f"the result types of '{name}' cannot be inferred from these operands and attributes") from None
