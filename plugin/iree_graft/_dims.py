"""Symbolic sizes, for signatures."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}


def _binary(symbol: str, reflected: bool = False) -> Callable[["Size", Any], Any]:
    def method(self: "Size", other: Any) -> Any:
        if not isinstance(other, Size | int):
            return NotImplemented
        return Formula(symbol, other, self) if reflected else Formula(symbol, self, other)

    return method


class Size:
    """A `Dim`, or arithmetic on some."""

    __add__, __radd__ = _binary("+"), _binary("+", True)
    __sub__, __rsub__ = _binary("-"), _binary("-", True)
    __mul__, __rmul__ = _binary("*"), _binary("*", True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", True)
    __mod__, __rmod__ = _binary("%"), _binary("%", True)


@dataclass(frozen=True)
class Dim(Size):
    """A size that the arguments decide. A starred one stands for any number of leading axes, as their product."""

    name: str
    starred: bool = False

    def __repr__(self) -> str:
        return "*" * self.starred + self.name


@dataclass(frozen=True)
class Formula(Size):
    symbol: str
    left: Size | int
    right: Size | int

    def __repr__(self) -> str:
        return f"({self.left} {self.symbol} {self.right})"


def dims(names: str) -> Any:
    """Symbolic sizes: `M, N = dims("M N")`. One name gives the size itself."""
    made = tuple(Dim(name.removeprefix("*"), name.startswith("*")) for name in names.replace(",", " ").split())
    return made[0] if len(made) == 1 else made


def dims_in(size: Size | int) -> Iterator[Dim]:
    if isinstance(size, Dim):
        yield size
    elif isinstance(size, Formula):
        yield from dims_in(size.left)
        yield from dims_in(size.right)


def evaluate(size: Size | int, known: Mapping[Dim, Any]) -> Any:
    """The size as an int, or as a run-time value if one of its dims is."""
    if isinstance(size, Formula):
        return _OPERATORS[size.symbol](evaluate(size.left, known), evaluate(size.right, known))
    return known[size] if isinstance(size, Dim) else size


def cdiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded up, for a positive `b`. It also works on the sizes in a signature."""
    less = b - 1
    if getattr(b, "natural", False):  # a run-time size: knowing that it stays one keeps index arithmetic cheap
        less.natural = True
    return (a + less) // b
