"""The identities that matching may use. They regroup sums and products and fold constants, and never cancel."""

import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from iree_graft._types import DType, boolean
from iree_graft._view.terms import Read, Term, resolve
from iree_graft.ops._extent import Sym, parts
from iree_graft.ops._scalars import compute, is_computable

_DEEPEST = 16  # steps of a constant that are folded
_MOST_REPEATS = 4  # x ** 4 is x * x * x * x


class Capture(NamedTuple):
    name: str


class Factor(NamedTuple):
    """A number times powers of sizes and captured scalars. `roundings` counts the constants that went into it."""

    number: Any = 1
    powers: tuple[tuple[Hashable, float], ...] = ()
    roundings: int = 0

    @classmethod
    def of(cls, number: Any) -> "Factor":
        coefficient, factors = parts(number) if isinstance(number, Sym) else (number, ())
        return math.prod((cls(1, ((factor, 1),)) for factor in factors), start=cls(coefficient, (), 1))

    def __mul__(self, other: Any) -> "Factor":
        powers = dict(self.powers)
        for symbol, power in other.powers:
            powers[symbol] = powers.get(symbol, 0) + power
        kept = tuple(item for item in powers.items() if item[1])
        return Factor(self.number * other.number, kept, self.roundings + other.roundings)

    def __pow__(self, exponent: float) -> "Factor":
        if exponent == 1:
            return self
        powers = tuple((symbol, power * exponent) for symbol, power in self.powers)
        return Factor(float(compute("power", float(self.number), exponent)), powers, self.roundings)

    @property
    def captures(self) -> list[Capture]:
        return [symbol for symbol, _ in self.powers if isinstance(symbol, Capture)]

    @property
    def is_regular(self) -> bool:
        """Whether it can be divided out, which is done in floats."""
        return 0 < abs(self.number) < (math.inf if isinstance(self.number, float) else 2**40)


ONE = Factor()


def constant(term: Term, depth: int = _DEEPEST) -> Factor | None:
    """The term's value, if it depends on no tensor's elements."""
    if "constant" not in term.memo:
        reads, core = resolve(term)
        varies = any(index.terms for index in reads[-1].index) if reads else False
        term.memo["constant"] = None if not depth or (varies and core.kind != "number") else _fold(core, depth - 1)
    return term.memo["constant"]


def _fold(term: Term, depth: int) -> Factor | None:
    if term.kind == "number":
        return Factor.of(term.detail)
    if term.kind == "capture":
        return Factor(1, ((Capture(term.name), 1),))
    if term.kind != "map" or not (is_computable(term.name) or term.name == "cast"):
        return None
    values = []
    for operand in term.operands:
        if (value := constant(operand, depth)) is None:
            return None
        values.append(value)
    if not any(value.powers for value in values):
        numbers = [value.number for value in values]
        if term.name == "power" and is_float(term):
            numbers[0] = float(numbers[0])
        number = rounded(numbers[0] if term.name == "cast" else compute(term.name, *numbers), term.dtype)
        return Factor(number, (), sum(value.roundings for value in values) + (term.name != "cast"))
    if term.name == "cast":
        return values[0] if is_float(term) else None
    if (product := factors(term)) is None:
        return None
    return math.prod((constant(item) ** power for item, power in product[1]), start=product[0])  # type: ignore[operator]


def rounded(number: Any, dtype: Any) -> Any:
    with np.errstate(all="ignore"):
        return (np.asarray(number).astype(dtype.numpy) if isinstance(dtype, DType) else np.asarray(number)).item()


def number_of(term: Term) -> Any:
    """The term's value, if it is a plain number."""
    value = constant(term)
    return None if value is None or value.powers else value.number


def is_float(term: Term) -> bool:
    """A pattern's type variable counts: a program's integers have no division or roots to match."""
    return getattr(term.dtype, "is_float", True)


def factors(term: Term) -> tuple[Factor, list[tuple[Term, float]]] | None:
    """One step of a product, as powers of its operands."""
    name, operands = term.name, term.operands
    if term.kind != "map" or term.dtype is boolean:
        return None
    if name == "negative":
        return Factor(-1), [(operands[0], 1)]
    powers = {"multiply": (1, 1), "divide": (1, -1), "sqrt": (0.5,), "rsqrt": (-0.5,)}.get(name)
    if name == "power" and (exponent := number_of(operands[1])) and math.isfinite(exponent):
        if exponent == int(exponent) and abs(exponent) <= _MOST_REPEATS and (exponent > 0 or is_float(term)):
            return ONE, [(operands[0], math.copysign(1, exponent))] * int(abs(exponent))
        return (ONE, [(operands[0], exponent)]) if is_float(term) else None
    return None if powers is None else (ONE, list(zip(operands, powers, strict=True)))


def under(power: float, term: Term) -> tuple[Factor, list[tuple[Term, float]]] | None:
    """`factors` of a power of the term. Only positive constants come out of a root."""
    if (product := factors(term)) is None:
        return None
    if abs(power) != 1:
        varying = [exponent for item, exponent in product[1] if constant(item) is None]
        if varying != [1] or any(c and c.number <= 0 for c in (product[0], *(constant(x) for x, _ in product[1]))):
            return None
    return product[0] ** power, [(item, exponent * power) for item, exponent in product[1]]


def addends(term: Term) -> list[tuple[Term, int]] | None:
    """One step of a sum, with signs."""
    signs = {"add": (1, 1), "subtract": (1, -1)}.get(term.name) if term.kind == "map" else None
    return None if signs is None else list(zip(term.operands, signs, strict=True))


def simplified(term: Term) -> tuple[Term, list[Read]] | None:
    """A `where` without negations, and as a maximum or minimum if it is one; with the reads that this took in."""
    if term.kind != "map" or term.name != "where":
        return None
    (reads, test), (yes, no) = resolve(term.operands[0]), term.operands[1:]
    taken = list(reads[-1:])
    while test.name == "not":
        (reads, test), yes, no = resolve(test.operands[0]), no, yes
        taken += reads[-1:]
    if test.kind != "map":
        return None
    if test.name in ("<", "<="):
        low, high = test.operands
        for bound, other in ((low, high), (high, low)):
            if (number := number_of(bound)) is None or number != number:
                continue
            for chosen, rest, drops_nan in ((yes, no, False), (no, yes, True)):  # a NaN fails the test
                if number_of(chosen) == number and _is_same(rest, other):
                    which = "max" if (bound is high) != drops_nan else "min"
                    name = f"f{which}" if drops_nan and is_float(term) else f"{which}imum"
                    return Term("map", name, [other, bound], term.dtype, term.place), taken
    return Term("map", "where", [test, yes, no], term.dtype, term.place), taken


def _is_same(a: Term, b: Term) -> bool:
    return (resolve(a)[0] or [a])[-1] is (resolve(b)[0] or [b])[-1]
