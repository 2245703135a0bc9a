"""Scalar ops as terms, under the names that `ops` gives them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from iree.compiler import ir

from iree_graft._types import DType, boolean, dtype_of
from iree_graft._view.algebra import number_of
from iree_graft._view.terms import Term
from iree_graft.ops._scalars import NAME_OF

_CASTS = {f"arith.{name}" for name in "extf truncf sitofp fptosi extsi trunci index_cast".split()}
_UNSIGNED_CASTS = {f"arith.{name}" for name in "uitofp fptoui extui index_castui".split()}

# Predicates by number: the comparison, whether its operands are swapped, and whether it is negated.
_FLOAT = {1: ("==", 0, 0), 2: ("<", 1, 0), 3: ("<=", 1, 0), 4: ("<", 0, 0), 5: ("<=", 0, 0), 13: ("!=", 0, 0)}
_FLOAT |= {9: ("<=", 0, 1), 10: ("<", 0, 1), 11: ("<=", 1, 1), 12: ("<", 1, 1)}
_INTEGER = {0: ("==", 0, 0), 1: ("!=", 0, 0), 2: ("<", 0, 0), 3: ("<=", 0, 0), 4: ("<", 1, 0), 5: ("<=", 1, 0)}
_UNORDERED = 14


class ScalarOp(NamedTuple):
    name: str
    dtype: DType | None  # None if we cannot read the op
    operands: list[ir.Value]
    source: DType | None  # of the first operand
    predicate: int


def scalar_op(op: ir.Operation) -> ScalarOp:
    name, values, attributes = op.name, list(op.operands), op.attributes
    is_plain = name.startswith(("arith.", "math.")) and "roundingmode" not in attributes and len(values) > 0
    types = [dtype_of(value.type) for value in (op.results[0], values[0])] if is_plain else [None, None]
    return ScalarOp(name, types[0], values, types[1], attributes["predicate"].value if "predicate" in attributes else 0)


def scalar_term(op: ScalarOp, read: Callable[[ir.Value], Term], place: ir.Operation) -> Term:
    """An op that `ops` does not have keeps its own name, which matches nothing."""
    name, dtype, values, source, predicate = op
    if dtype is None:
        return Term("opaque", name, (), dtype, place)

    def apply(function: str, operands: Sequence[Term]) -> Term:
        return Term("map", function, operands, dtype, place)

    operands = [read(value) for value in values]
    if name in ("arith.cmpf", "arith.cmpi"):
        table = _FLOAT if name == "arith.cmpf" else _INTEGER
        if table is _FLOAT and predicate == _UNORDERED and values[0] == values[1]:
            return apply("!=", operands)
        if predicate not in table or (source is boolean and predicate > 1):  # where true is -1
            return apply(f"{name} with predicate {predicate}", operands)
        function, swapped, negated = table[predicate]
        compared = apply(function, operands[::-1] if swapped else operands)
        return apply("not", [compared]) if negated else compared
    if source is boolean and name in _CASTS | _UNSIGNED_CASTS:
        return apply("cast" if name in _UNSIGNED_CASTS else name, operands)
    if name in _CASTS | _UNSIGNED_CASTS and dtype is not boolean:
        if operands[0].kind == "position" and not dtype.is_float and dtype.bits >= 32:
            return Term("position", "", (), dtype, place, operands[0].detail)
        return apply("cast" if name in _CASTS else "unsigned cast", operands)
    if name == "arith.xori" and dtype is boolean and 1 in (known := [number_of(operand) for operand in operands]):
        return apply("not", [operands[1 - known.index(1)]])
    is_arithmetic = dtype is not boolean or NAME_OF.get(name) in ("and", "or", "xor", "where")
    return apply(NAME_OF.get(name, name) if is_arithmetic else name, operands)
