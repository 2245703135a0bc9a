"""A program's dynamic sizes, traced back to a few unknowns so that equal ones can be told to be equal."""

from typing import Any, NamedTuple

from iree.compiler import ir

from iree_graft import _walk
from iree_graft.ops._extent import Extent, Operation, combine, parts, ratio, total, unknown

_DEEPEST = 64  # ops to look back through
_ARITHMETIC = {"arith.addi": "+", "arith.subi": "-", "arith.muli": "*", "arith.minsi": "min", "arith.maxsi": "max"}


class Source(NamedTuple):
    """An unknown: a tensor's size along an axis, or an integer value."""

    value: ir.Value
    axis: int | None = None

    def __repr__(self) -> str:
        return "?"


def shape(value: ir.Value, depth: int = _DEEPEST) -> tuple[Extent, ...]:
    sizes = value.type.shape if isinstance(value.type, ir.RankedTensorType) else ()
    if min(sizes, default=0) >= 0:
        return tuple(sizes)
    op = _walk.producer(value)
    found = _result_shape(op, value, depth - 1) if op is not None and depth else None
    return tuple(
        size if size >= 0 else found[axis] if found else unknown(Source(value, axis)) for axis, size in enumerate(sizes)
    )


def mixed(static: Any, dynamic: Any, depth: int = _DEEPEST) -> list[Extent]:
    """From an op's list of static numbers, with markers where its operands come in."""
    values = iter(dynamic)
    return [integer(next(values), depth) if ir.ShapedType.is_dynamic_size(size) else size for size in static]


def segments(op: ir.Operation) -> list[list[ir.Value]]:
    operands = iter(op.operands)
    return [[next(operands) for _ in range(count)] for count in op.attributes["operandSegmentSizes"]]


def slice_of(op: ir.Operation, depth: int = _DEEPEST) -> tuple[list[list[Extent]], list[int]] | None:
    """A slice's offsets, sizes and strides, and which of the source's axes its result has."""
    names = ("static_offsets", "static_sizes", "static_strides")
    lists = [mixed(op.attributes[name], values, depth) for name, values in zip(names, segments(op)[1:], strict=True)]
    wanted = op.results[0].type.shape
    kept: list[int] = []
    for axis, size in enumerate(op.attributes["static_sizes"]):
        if len(kept) < len(wanted) and wanted[len(kept)] == size:
            kept.append(axis)
    return (lists, kept) if len(kept) == len(wanted) else None


def padding(op: ir.Operation, depth: int = _DEEPEST) -> list[tuple[Extent, Extent]]:
    _, low, high = segments(op)
    sides = mixed(op.attributes["static_low"], low, depth), mixed(op.attributes["static_high"], high, depth)
    return list(zip(*sides, strict=True))


def groups(op: ir.Operation) -> list[list[int]]:
    return [[axis.value for axis in group] for group in op.attributes["reassociation"]]


def _result_shape(op: ir.Operation, value: ir.Value, depth: int) -> Any:
    name, operands = op.name, list(op.operands)
    if name.startswith(("linalg.", "iree_linalg_ext.")):
        like = operands[value.result_number - len(op.results)]
        return shape(like, depth) if like.type == value.type else None
    if name == "tensor.cast" or name.startswith(("arith.", "math.")):
        return shape(operands[-1], depth) or None
    if name in ("tensor.empty", "flow.tensor.reshape"):
        return mixed(value.type.shape, operands if name == "tensor.empty" else segments(op)[2], depth)
    if name == "flow.dispatch":
        before = sum(size < 0 for result in list(op.results)[: value.result_number] for size in result.type.shape)
        return mixed(value.type.shape, segments(op)[3][before:], depth)
    if name == "tensor.expand_shape":
        return mixed(op.attributes["static_output_shape"], operands[1:], depth)
    if name == "tensor.collapse_shape":
        source = shape(operands[0], depth)
        return [total(source[axis] for axis in group) for group in groups(op)]
    if name == "tensor.reshape" and (sizes := _walk.producer(operands[1])) and sizes.name == "tensor.from_elements":
        return [integer(size, depth) for size in sizes.operands]
    if name == "tensor.pad":
        return [size + sum(sides) for size, sides in zip(shape(operands[0], depth), padding(op, depth), strict=True)]
    if name == "tensor.extract_slice" and (found := slice_of(op, depth)):
        return [found[0][1][axis] for axis in found[1]]
    return None


def integer(value: ir.Value, depth: int = _DEEPEST) -> Extent:
    op = _walk.producer(value)
    found = _computed(op, depth - 1) if op is not None and depth > 0 and _is_wide(value) else None
    return unknown(Source(value)) if found is None else found


def _is_wide(value: ir.Value) -> bool:
    """Narrower arithmetic could wrap."""
    return isinstance(value.type, ir.IndexType) or getattr(value.type, "width", 0) == 64


def _computed(op: ir.Operation, depth: int) -> Extent | None:
    name, operands = op.name, list(op.operands)
    if name == "arith.constant":
        return op.attributes["value"].value
    if name == "arith.index_cast" and _is_wide(operands[0]):
        return integer(operands[0], depth)
    if name == "tensor.dim" and isinstance(axis := integer(operands[1], depth), int):
        sizes = shape(operands[0], depth)
        return sizes[axis] if axis in range(len(sizes)) else None
    depth //= max(len(operands), 1)  # or a chain of x * x would take exponential time
    if name == "affine.apply":
        return _affine(op.attributes["map"].value, [integer(value, depth) for value in operands])
    if name in ("arith.divsi", "arith.divui"):
        return ratio(*(integer(value, depth) for value in operands))
    if name not in _ARITHMETIC:
        return None
    a, b = (integer(value, depth) for value in operands)
    if b == 0 and name in ("arith.minsi", "arith.maxsi") and _is_natural(a):
        return a if name == "arith.maxsi" else 0
    return combine(_ARITHMETIC[name], a, b)


def _is_natural(size: Extent) -> bool:
    def check(factor: Any) -> bool:
        if isinstance(factor, Operation):
            return factor.symbol != "-" and _is_natural(factor.left) and _is_natural(factor.right)
        return factor.axis is not None

    coefficient, factors = parts(size)
    return coefficient >= 0 and all(map(check, factors))


def _affine(map_: ir.AffineMap, operands: list[Extent]) -> Extent | None:
    symbols = {ir.AffineAddExpr: "+", ir.AffineMulExpr: "*", ir.AffineFloorDivExpr: "//", ir.AffineModExpr: "%"}

    def read(expression: Any) -> Any:
        if isinstance(expression, ir.AffineConstantExpr):
            return expression.value
        if isinstance(expression, ir.AffineDimExpr | ir.AffineSymbolExpr):
            return operands[expression.position + map_.n_dims * isinstance(expression, ir.AffineSymbolExpr)]
        sides = read(expression.lhs), read(expression.rhs)
        known = type(expression) in symbols and None not in sides and sides[1] != 0
        return combine(symbols[type(expression)], *sides) if known else None

    return read(map_.results[0])
