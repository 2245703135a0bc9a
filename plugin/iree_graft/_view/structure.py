"""Any linalg op, named or generic, and any elementwise op on tensors, as loops around a scalar body."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from iree.compiler import ir

from iree_graft._iree_compiler import indexing_maps

MAX_BODY = 128  # ops; bodies are read by recursion


class Subscript(NamedTuple):
    """One result of an indexing map: a sum of loops times constants."""

    terms: tuple[tuple[int, int], ...] = ()
    offset: int = 0
    loop: int | None = None  # if that is all there is


@dataclass(frozen=True)
class Structure:
    """`arguments` stand for the elements of `operands` in the body. The last operands are the results' old values."""

    operands: Sequence[ir.Value]
    maps: Sequence[tuple[Subscript, ...]]
    arguments: Sequence[ir.Value]
    body: dict[ir.Value, ir.Operation]
    yields: Sequence[ir.Value]
    memo: dict[str, Any] = field(default_factory=dict)

    def output_map(self, result: int) -> tuple[Subscript, ...]:
        return self.maps[result - len(self.yields)]


def is_elementwise(name: str) -> bool:
    return name.startswith(("arith.", "math.")) and name != "arith.constant"


def structure(op: ir.Operation) -> Structure | None:
    operands, results = list(op.operands), list(op.results)
    types = [value.type for value in (*operands, *results) if isinstance(value.type, ir.ShapedType)]
    if not results or not all(isinstance(type_, ir.RankedTensorType) and type_.encoding is None for type_ in types):
        return None
    if is_elementwise(op.name):
        if len(results) != 1 or not isinstance(results[0].type, ir.RankedTensorType):
            return None
        identity = tuple(Subscript(((loop, 1),), 0, loop) for loop in range(results[0].type.rank))
        same = [identity if isinstance(value.type, ir.ShapedType) else () for value in (*operands, *results)]
        return Structure(operands, same, operands, {results[0]: op}, results)
    attribute = indexing_maps(op) if op.name.startswith("linalg.") and len(op.regions) else None
    maps = None if attribute is None else subscripts(attribute)
    if maps is None:
        return None
    block = op.regions[0].blocks[0]
    # IREE drops an assert in a dispatch, so it means nothing here.
    *inner, terminator = (child.operation for child in block if child.operation.name != "cf.assert")
    body = {child.results[0]: child for child in inner if len(child.results) == 1 and not len(child.regions)}
    if len(body) != len(inner) or len(body) > MAX_BODY:
        return None
    return Structure(operands, maps, list(block.arguments), body, list(terminator.operands))


def is_windowed(op: ir.Operation) -> bool:
    """Whether a linalg op adds two loops to index an operand."""
    return any(len(subscript.terms) > 1 for row in subscripts(indexing_maps(op)) or () for subscript in row)


def subscripts(maps: ir.ArrayAttr) -> tuple[tuple[Subscript, ...], ...] | None:
    """None if one of the maps is not linear."""
    return _parse(str(maps))


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[tuple[Subscript, ...], ...] | None:
    """By text, since a cached attribute would keep its context alive."""
    try:
        return tuple(tuple(map(_subscript, item.value.results)) for item in ir.Attribute.parse(text))
    except ValueError:
        return None


def _subscript(expression: ir.AffineExpr) -> Subscript:
    if isinstance(expression, ir.AffineDimExpr):
        return Subscript(((expression.position, 1),), 0, expression.position)
    if isinstance(expression, ir.AffineConstantExpr):
        return Subscript((), expression.value)
    if not isinstance(expression, ir.AffineAddExpr | ir.AffineMulExpr):
        raise ValueError
    left, right = _subscript(expression.lhs), _subscript(expression.rhs)
    if isinstance(expression, ir.AffineAddExpr):
        return Subscript(left.terms + right.terms, left.offset + right.offset)
    if right.terms or right.offset < 0:
        raise ValueError
    return Subscript(tuple((loop, step * right.offset) for loop, step in left.terms), left.offset * right.offset)
