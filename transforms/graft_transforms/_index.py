"""Index arithmetic as polynomials over SSA values, so that a chain of views becomes one `affine.apply`."""

from __future__ import annotations

from collections.abc import Iterable

from iree.compiler import ir
from iree.compiler.dialects import arith

# The values that a term multiplies, as sorted positions in an `Arithmetic`.
_Factors = tuple[int, ...]


class Index:
    """A sum of terms, each an integer times a product of values. Immutable."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[_Factors, int]) -> None:
        self.terms = terms

    @staticmethod
    def of(number: int) -> Index:
        return Index({(): number} if number else {})

    @property
    def constant(self) -> int | None:
        """The number, if this depends on no value."""
        return None if any(self.terms) else self.terms.get((), 0)

    def __add__(self, other: Index) -> Index:
        return dot([other], [ONE], start=self)

    def __sub__(self, other: Index) -> Index:
        return dot([other], [Index.of(-1)], start=self)

    def __mul__(self, other: Index) -> Index:
        return dot([self], [other])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))


ZERO = Index.of(0)
ONE = Index.of(1)


def dot(left: Iterable[Index], right: Iterable[Index], start: Index = ZERO) -> Index:
    """`start + left[0] * right[0] + left[1] * right[1] + ...`"""
    total = dict(start.terms)
    for first, second in zip(left, right, strict=True):
        for these, a in first.terms.items():
            for those, b in second.terms.items():
                factors = tuple(sorted(these + those)) if these and those else these or those
                if scale := total.get(factors, 0) + a * b:
                    total[factors] = scale
                else:
                    del total[factors]
    return Index(total)


def constant_index(number: int) -> ir.Value:
    index = ir.IndexType.get()
    return arith.ConstantOp(index, ir.IntegerAttr.get(index, number)).result


class Arithmetic:
    """Turns SSA values into `Index`es and back. No value that it has seen may be erased while it lives."""

    # Without a limit, a chain of n views would carry n terms through each link: quadratic time.
    _MOST_FACTORS = 48

    def __init__(self) -> None:
        self._result = [ir.IndexType.get()]
        self._values: list[ir.Value] = []
        self._indices: dict[ir.Value, Index] = {}
        self._loop_dims: set[ir.Value] = set()
        self._maps: dict[tuple[tuple[_Factors, int], ...], ir.AffineMapAttr] = {}

    def index(self, value: ir.Value) -> Index:
        index = self._indices.get(value)
        if index is None:
            index = self._indices[value] = self._read(value)
        return index

    def mixed(self, static: Iterable[int], dynamic: Iterable[ir.Value]) -> tuple[Index, ...]:
        """Joins MLIR's two halves of a list: numbers with holes, and the values that fill the holes."""
        values = iter(dynamic)
        return tuple(self.index(next(values)) if ir.ShapedType.is_dynamic_size(n) else Index.of(n) for n in static)

    def value(self, index: Index) -> ir.Value:
        """Computes `index` at the current insertion point."""
        if (number := index.constant) is not None:
            return constant_index(number)
        positions = sorted({position for factors in index.terms for position in factors})
        values = [self._values[position] for position in positions]
        if index.terms == {(positions[0],): 1}:
            return values[0]
        if self._loop_dims and not self._loop_dims.isdisjoint(values):
            return self._with_arith(index)
        symbol = {position: i for i, position in enumerate(positions)}
        terms = tuple((tuple(symbol[p] for p in factors), scale) for factors, scale in index.terms.items())
        if terms not in self._maps:
            self._maps[terms] = _affine_map(terms, len(values))
        return ir.Operation.create("affine.apply", self._result, values, {"map": self._maps[terms]}).result

    def bounded(self, index: Index) -> Index:
        """`index`, or a value computed here that stands for it if it has grown long."""
        return self.index(self.value(index)) if sum(map(len, index.terms)) > self._MOST_FACTORS else index

    def _read(self, value: ir.Value) -> Index:
        owner = value.owner
        if isinstance(owner, arith.ConstantOp):
            return Index.of(owner.value.value)
        if _varies_with_affine_loop(value):
            self._loop_dims.add(value)
        self._values.append(value)
        return Index({(len(self._values) - 1,): 1})

    def _with_arith(self, index: Index) -> ir.Value:
        total = None
        for factors, scale in index.terms.items():
            term = constant_index(scale)
            for position in factors:
                term = arith.muli(self._values[position], term)
            total = term if total is None else arith.addi(total, term)
        return total


def _affine_map(terms: Iterable[tuple[_Factors, int]], symbol_count: int) -> ir.AffineMapAttr:
    total = ir.AffineConstantExpr.get(0)
    # The constant goes last, where it can become the displacement of an address.
    for factors, scale in sorted(terms, key=lambda term: not term[0]):
        term = ir.AffineConstantExpr.get(1)
        for position in factors:
            term = term * ir.AffineSymbolExpr.get(position)
        total = total + term * scale
    return ir.AffineMapAttr.get(ir.AffineMap.get(0, symbol_count, [total]))


def _varies_with_affine_loop(value: ir.Value) -> bool:
    """Whether `affine.apply` may refuse `value` as a symbol."""
    owner = value.owner
    if isinstance(owner, ir.Block):
        return owner.owner.operation.name.startswith("affine.")
    if not owner.operation.name.startswith("affine."):
        return False
    while (owner := owner.parent) is not None:
        if owner.name.startswith("affine."):
            return True
    return False
