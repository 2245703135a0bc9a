"""Compares constants, and binds captured scalars and dims."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from iree_graft._pattern.facts import Differs, Equation, Facts, Ratio
from iree_graft._types import DType
from iree_graft._view.algebra import Factor, rounded
from iree_graft._view.index import Sizes
from iree_graft._view.terms import Read, Term, resolve, type_of
from iree_graft.ops._extent import Extent, Operation, evaluate, parts, ratio, unknown, unknowns


class Scalar(NamedTuple):
    """A pattern's scalar parameter."""

    at_run_time: bool  # whether it may be other than a constant
    may_be_absent: bool  # as a factor


def lowest(dtype: DType) -> float:
    return float(dtype.limits.min) if dtype.is_float else math.nan


def settle(p: Term, g: Term, facts: Facts, wanted: Factor, found: Factor, scalars: Mapping[str, Scalar]) -> Facts:
    """Make two factors equal, by binding the capture in one; or note that they must be, once dims are bound."""
    if wanted[:2] == found[:2] and not wanted.captures:
        return facts
    sides = [wanted, found]
    for at, side in enumerate(sides):
        for symbol, power in side.powers:
            if isinstance(known := facts.get(("scalar", getattr(symbol, "name", None))), Factor):
                sides[at] *= Factor(1, ((symbol, -power),)) * known**power
    for side, other in (sides, sides[::-1]):
        if side.captures:
            return _capture(p, g, facts, side, other, scalars)
    check = Ratio(p, g, *sides)
    if any(side.powers for side in sides):
        return {**facts, len(facts): check}
    compare(check, facts.get("constants"))
    return facts


def _capture(p: Term, g: Term, facts: Facts, side: Factor, other: Factor, scalars: Mapping[str, Scalar]) -> Facts:
    capture, *more = side.captures
    power = dict(side.powers)[capture]
    rest = side * Factor(1, ((capture, -power),))
    if more or other.captures or ("scalar", capture.name) in facts or not rest.is_regular:
        raise Differs(p, resolve(g)[1], f"does not say what '{capture.name}' is")
    value = (other if rest[:2] == (1, ()) else other * rest**-1) ** (1 / power)
    if value.number != value.number and other.number == other.number:
        raise Differs(p, resolve(g)[1], f"has a constant that no value of '{capture.name}' gives")
    if value[:2] == (1, ()) and not (other.roundings + rest.roundings or scalars[capture.name].may_be_absent):
        raise Differs(p, resolve(g)[1], f"has no factor; the pattern has '{capture.name}'")
    return {**facts, ("scalar", capture.name): value}


def compare(check: Ratio, shown: tuple[Factor, Factor] | None = None) -> None:
    """A constant must be the pattern's, rounded to its type. Each step that was folded may round once more."""
    wanted, found, dtype = check.wanted.number, check.found.number, type_of(check.program)
    steps = check.wanted.roundings + check.found.roundings
    is_written = check.pattern.kind == "number" and check.found.roundings == 1
    if not check.found.is_regular or is_written:
        wanted = rounded(wanted, dtype) if dtype.is_float else wanted
        is_same = wanted == found or (wanted != wanted and found != found)
    else:
        unit = float(dtype.limits.eps) if dtype.is_float else 1e-15
        is_same = math.isclose(wanted, found, rel_tol=unit * max(steps - 1, 1) / 2)
    if not is_same:
        what = "the constant" if check.pattern.kind == "number" else "the factor"
        if shown and what == "the factor" and math.isclose(shown[1].number * wanted, shown[0].number * found):
            wanted, found = shown[0].number, shown[1].number
        raise Differs(check.pattern, resolve(check.program)[1], f"has {what} {found:.9g}; the pattern has {wanted:.9g}")


def substituted(factor: Factor, dims: Mapping[str, Extent], sizes: Sizes) -> Factor:
    """With the pattern's dims as the program's sizes."""
    result = factor._replace(powers=())
    for symbol, power in factor.powers:
        size = evaluate(unknown(symbol), lambda name: dims.get(name, unknown(name)))
        result *= Factor.of(sizes.normal(size))._replace(roundings=0) ** power
    return result


def compare_later(check: Ratio, dims: Mapping[str, Extent], sizes: Sizes) -> None:
    wanted, found = (substituted(side, dims, sizes) for side in (check.wanted, check.found))
    if (found * Factor(1, wanted.powers) ** -1).powers:
        raise Differs(check.pattern, resolve(check.program)[1], "has a factor that need not be the pattern's size")
    compare(
        check._replace(
            wanted=wanted._replace(powers=()), found=found._replace(powers=(), roundings=found.roundings + 1)
        )
    )


def bind_dims(equations: Sequence[Equation], sizes: Sizes) -> dict[str, Extent]:
    """The size for each dim's name."""
    dims: dict[str, Extent] = {}
    pending = list(equations)
    for equation in sorted(pending, key=lambda item: len(parts(item.wanted)[1])) * 2:
        coefficient, factors = parts(equation.wanted)
        free = [factor for factor in factors if factor not in dims]
        if len(free) == 1 and isinstance(free[0], str):
            rest = math.prod((dims[factor] for factor in factors if factor in dims), start=coefficient)
            if (value := ratio(sizes.normal(equation.found), rest)) is not None:
                dims[free[0]] = value
    for p, g, wanted, found, what in pending:
        found = sizes.normal(found)
        if all(name in dims for name in unknowns(wanted)):
            value = sizes.normal(evaluate(wanted, dims.__getitem__))
            # A program spells a convolution's size in its own way. That of a result is checked when it is replaced.
            is_formula = any(isinstance(factor, Operation) for factor in parts(wanted)[1]) and what == "a size of"
            if value == found or (
                is_formula and not isinstance(value, int) and isinstance(g, Read) and p.kind != "leaf"
            ):
                continue
            wanted = wanted if isinstance(wanted, int) else f"{wanted} = {value}"  # type: ignore[assignment]
        raise Differs(p, resolve(g)[1], f"has {what} {found}; the pattern has {wanted}")
    return dims
