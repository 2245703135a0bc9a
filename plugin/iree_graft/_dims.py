"""Symbolic sizes, for signatures."""

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&": operator.and_,
    "|": operator.or_,
}


def _binary(symbol: str, reflected: bool = False) -> Callable[["Size", Any], Any]:
    def method(self: "Size", other: Any) -> Any:
        if not isinstance(other, Size | int):
            return NotImplemented
        return Formula(symbol, other, self) if reflected else Formula(symbol, self, other)

    return method


def _comparison(symbol: str) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        fits = Condition if isinstance(self, Condition) else Size | int
        return Condition(symbol, self, other) if isinstance(other, fits) else NotImplemented

    return method


@dataclass(frozen=True, eq=False)
class Condition:
    """A comparison of sizes, for `where=`."""

    symbol: str
    left: Any
    right: Any

    __and__, __or__ = _comparison("&"), _comparison("|")

    def __repr__(self) -> str:
        sides = (f"({side})" if isinstance(side, Condition) else repr(side) for side in (self.left, self.right))
        return f" {self.symbol} ".join(sides)

    def __bool__(self) -> bool:
        if self.symbol == "==" and repr(self.left) == repr(self.right):  # as a dict compares its keys
            return True
        raise TypeError(f"Python cannot decide {self}; join conditions by & and |, not by `and` and `or`")


class Size:
    """A `Dim`, or arithmetic on some."""

    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = _comparison("=="), _comparison("!=")

    def __hash__(self) -> int:
        return hash(repr(self))

    __add__, __radd__ = _binary("+"), _binary("+", True)
    __sub__, __rsub__ = _binary("-"), _binary("-", True)
    __mul__, __rmul__ = _binary("*"), _binary("*", True)
    __floordiv__, __rfloordiv__ = _binary("//"), _binary("//", True)
    __mod__, __rmod__ = _binary("%"), _binary("%", True)


@dataclass(frozen=True, eq=False)
class Dim(Size):
    """A size that the arguments decide. A starred one stands for any number of leading axes, as their product."""

    name: str
    starred: bool = False

    def __repr__(self) -> str:
        return "*" * self.starred + self.name


@dataclass(frozen=True, eq=False)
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


def dims_in(size: Size | Condition | int) -> Iterator[Dim]:
    if isinstance(size, Dim):
        yield size
    elif isinstance(size, Formula | Condition):
        yield from dims_in(size.left)
        yield from dims_in(size.right)


def evaluate(size: Size | int, known: Mapping[Dim, Any]) -> Any:
    """The size as an int, or as a run-time value if one of its dims is."""
    if isinstance(size, Formula):
        return OPERATORS[size.symbol](evaluate(size.left, known), evaluate(size.right, known))
    return known[size] if isinstance(size, Dim) else size


def cdiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded up, for a positive `b`. It also works on the sizes in a signature."""
    less = b - 1
    if getattr(b, "natural", False):  # a run-time size: knowing that it stays one keeps index arithmetic cheap
        less.natural = True
    return (a + less) // b
