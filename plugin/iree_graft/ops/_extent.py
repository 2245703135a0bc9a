"""Sizes that are not known yet: a pattern's dims, and a program's dynamic sizes."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeAlias

from iree_graft._dims import OPERATORS, Dim, Formula, Size
from iree_graft._scope import NoMatch
from iree_graft.ops._bound import lookup


class Operation(NamedTuple):
    """A factor that is itself a sum, a quotient, and so on."""

    symbol: str
    left: "Extent"
    right: "Extent"

    def __repr__(self) -> str:
        call = f"{self.symbol}({self.left}, {self.right})"
        return call if self.symbol in ("min", "max") else f"({self.left} {self.symbol} {self.right})"


def _binary(symbol: str, reflected: bool = False) -> Callable[["Sym", Any], Any]:
    def method(self: "Sym", other: Any) -> Any:
        if not isinstance(other, Sym | Size | int):
            return NotImplemented
        return combine(symbol, *(extent(other), self)[:: 1 if reflected else -1])

    return method


class Sym:
    """An int times some unknowns: the names of dims, a program's sizes, or Operations.

    Two are equal only if they are the same product, and none equals an int.
    """

    __slots__ = ("_key", "coefficient", "factors")

    def __init__(self, coefficient: int, factors: tuple[Hashable, ...]) -> None:
        self.coefficient = coefficient
        self.factors = factors
        self._key = coefficient, frozenset(Counter(factors).items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sym) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return " * ".join(map(str, (*[self.coefficient] * (self.coefficient != 1), *self.factors)))

    def __neg__(self) -> "Sym":
        return Sym(-self.coefficient, self.factors)

    if not TYPE_CHECKING:  # so that a checker still asks for an isinstance first

        def __lt__(self, other: object) -> NoReturn:
            raise NoMatch("it compares a size that is known only at run time")

        __le__ = __gt__ = __ge__ = __lt__

    __add__, __radd__ = _binary("+"), _binary("+", True)
    __sub__, __rsub__ = _binary("-"), _binary("-", True)
    __mul__, __rmul__ = _binary("*"), _binary("*", True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", True)
    __mod__, __rmod__ = _binary("%"), _binary("%", True)


Extent: TypeAlias = int | Sym


def unknown(factor: Hashable) -> Sym:
    return Sym(1, (factor,))


def parts(size: Extent) -> tuple[int, tuple[Hashable, ...]]:
    return (size, ()) if isinstance(size, int) else (size.coefficient, size.factors)


def _product(coefficient: int, factors: tuple[Hashable, ...]) -> Extent:
    return Sym(coefficient, factors) if coefficient and factors else coefficient


def ratio(a: Extent, b: Extent) -> Extent | None:
    """`a / b`, if that is surely whole."""
    if isinstance(a, int) and isinstance(b, int):
        return a // b if b and a % b == 0 else None
    if a == 0:
        return 0
    (above, factors), (below, divisors) = parts(a), parts(b)
    left = list(factors)
    for divisor in divisors:
        if divisor not in left:
            return None
        left.remove(divisor)
    return _product(above // below, tuple(left)) if below and above % below == 0 else None


def combine(symbol: str, a: Extent, b: Extent) -> Extent:
    (p, left), (q, right) = parts(a), parts(b)
    if not left and not right:
        return min(p, q) if symbol == "min" else max(p, q) if symbol == "max" else OPERATORS[symbol](p, q)
    if symbol == "*":
        return _product(p * q, left + right)
    if symbol in ("+", "-"):
        q = q if symbol == "+" else -q
        if not p or not q or Counter(left) == Counter(right):
            return _product(p + q, left if p else right)
    if symbol in ("//", "%") and (whole := ratio(a, b)) is not None:
        return whole if symbol == "//" else 0
    return a if symbol in ("min", "max") and a == b else unknown(Operation(symbol, a, b))


def extent(size: Any) -> Extent:
    """A size as users write it."""
    if isinstance(size, Dim):
        return lookup(size.name, unknown(size.name))
    if isinstance(size, Formula):
        return combine(size.symbol, extent(size.left), extent(size.right))
    if isinstance(size, Sym):
        return size
    if not hasattr(size, "__index__"):
        raise TypeError(f"a size is an int or a dim, not {size!r}")
    return int(size)


def evaluate(size: Extent, known: Callable[[Any], Any], apply: Callable[..., Any] = combine) -> Any:
    """The size with `known(unknown)` for each unknown, and `apply` for each Operation."""
    if isinstance(size, int):
        return size
    values = (
        apply(factor.symbol, evaluate(factor.left, known, apply), evaluate(factor.right, known, apply))
        if isinstance(factor, Operation)
        else known(factor)
        for factor in size.factors
    )
    return math.prod(values, start=size.coefficient)


def unknowns(size: Extent) -> Iterator[Any]:
    for factor in parts(size)[1]:
        if isinstance(factor, Operation):
            yield from unknowns(factor.left)
            yield from unknowns(factor.right)
        else:
            yield factor


def total(sizes: Any) -> Extent:
    return math.prod(sizes)
