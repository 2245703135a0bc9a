"""Compares a pattern's terms with a program's, by backtracking. Which axis is which is left to `axes`.

Each method yields the facts of every way that it finds. Those that also yield a Factor have found that
the program's term is the pattern's times that factor.
"""

import itertools
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any, TypeAlias, TypeVar

from iree_graft._pattern import cuts, numbers
from iree_graft._pattern.facts import Covered, Differs, Equation, Facts, Group, Link, Use, describe
from iree_graft._types import DType, dtype_of, holds, index
from iree_graft._view.algebra import ONE, Factor, addends, constant, factors, number_of, simplified
from iree_graft._view.index import Index
from iree_graft._view.program import Program
from iree_graft._view.terms import Read, Tap, Term, resolve, tensor_reads, type_of
from iree_graft.ops._scalars import COMMUTATIVE
from iree_graft.ops._windows import Window

MAX_STEPS = 20_000  # for one root

Groups: TypeAlias = tuple[Group, ...]
Scaled: TypeAlias = Iterator[tuple[Facts, Factor]]


class Slack(IntEnum):
    """Whether a constant factor is of use to the caller."""

    NONE = 0
    SOME = 1
    CAPTURED = 2


class GaveUp(Exception):
    pass


class Matcher:
    def __init__(self, program: Program, scalars: dict[str, numbers.Scalar]) -> None:
        self.program = program
        self.nearest: tuple[int, Differs] | None = None  # with the number of the pattern's terms that had matched
        self._scalars = scalars
        self._steps = 0

    def note(self, facts: Facts, difference: Differs, bonus: int = 0) -> None:
        progress = facts.get("progress", 0) + bonus
        if self.nearest is None or progress > self.nearest[0]:
            self.nearest = progress, difference

    def _differ(self, facts: Facts, p: Term, g: Term, reason: str = "") -> None:
        if self.nearest is None or facts.get("progress", 0) > self.nearest[0]:
            core = resolve(g)[1]
            self.note(facts, Differs(p, core, reason or f"has {describe(core)}; the pattern has {describe(p)}"))

    def equal(self, p: Term, g: Term, facts: Facts, groups: Groups, sign: float = 1) -> Iterator[Facts]:
        for found, factor in self._scaled(p, g, facts, groups, Slack.NONE if sign == 1 else Slack.SOME, sign):
            yield from self._settled(p, g, found, Factor(sign), factor)

    def _settled(self, p: Term, g: Term, facts: Facts, wanted: Factor, found: Factor) -> Iterator[Facts]:
        try:
            settled = numbers.settle(p, g, facts, wanted, found, self._scalars)
        except Differs as difference:
            self.note(facts, difference)
        else:
            yield settled

    def _scaled(self, p: Term, g: Term, facts: Facts, groups: Groups, slack: Slack, sign: float = 1) -> Scaled:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise GaveUp
        if (wanted := constant(p)) is not None:
            yield from ((done, Factor(sign)) for done in self._constant(p, g, facts, wanted, sign))
            return
        for coefficient, items in self._forms(p):
            own = Slack.CAPTURED if coefficient.captures else max(slack, Slack(coefficient[:2] != ONE[:2]))
            if own is Slack.NONE and len(items) == 1 and items[0][1] == 1 and factors(resolve(g)[1]) is None:
                yield from self._core(items[0][0], g, facts, groups, own)
                continue
            is_cut = False
            for found, parts, opened in cuts.product_cuts(g, len(items), own is Slack.CAPTURED):
                if not opened and len(parts) == 1 == parts[0][1] and items[0][0] is p:
                    start = facts
                elif sorted(power for _, power in parts) == sorted(power for _, power in items):
                    start = self._advance(facts, p, opened)
                else:
                    continue
                is_cut = True
                for done, factor in self._factors(items, parts, start, groups, own):
                    yield {**done, "constants": (coefficient, found * factor)}, found * factor * coefficient**-1
            if not is_cut:
                self._differ(facts, p, g, self._other_product(p, g, len(items)))

    def _other_product(self, p: Term, g: Term, count: int) -> str:
        alike = factors(resolve(g)[1]) is not None and factors(p) is not None
        return f"multiplies and divides other factors than the pattern's {count}" if alike else ""

    def _forms(self, p: Term) -> list[tuple[Factor, cuts.Items]]:
        if "forms" not in p.memo:
            folded = cuts.product_of(p)
            captures = folded[0].captures
            apart = len(captures) > 1 or any(self._scalars[capture.name].at_run_time for capture in captures)
            p.memo["forms"] = [folded] * (len(captures) < 2) + [cuts.product_of(p, fold_captures=False)] * apart
        return p.memo["forms"]

    def _constant(self, p: Term, g: Term, facts: Facts, wanted: Factor, sign: float) -> Iterator[Facts]:
        found = constant(g)
        if found is not None and not (found.powers and p.kind == "capture" and self._scalars[p.name].at_run_time):
            signed = found * Factor(int(sign) if abs(sign) == 1 else 1 / sign)
            yield from self._settled(p, g, self._advance(facts, p), wanted, signed)
            return
        uniform = [read for read in resolve(g)[0] if all(size == 1 for size in self.program.shape(read.value))]
        if p.kind != "capture" or not self._scalars[p.name].at_run_time or not uniform or sign != 1:
            self._differ(facts, p, g, f"has {describe(resolve(g)[1])}; the pattern has a constant")
        elif facts.get(("scalar", p.name), uniform[-1]) is uniform[-1]:
            yield {**self._advance(facts, p), ("scalar", p.name): uniform[-1]}

    def _factors(self, items: cuts.Items, parts: cuts.Items, facts: Facts, groups: Groups, slack: Slack) -> Scaled:
        if not items:
            yield facts, ONE
            return
        p, power = items[0]
        for at, part in enumerate(parts):
            if part[1] == power and part not in parts[:at]:
                for found, factor in self._core(p, part[0], facts, groups, slack if abs(power) == 1 else Slack.NONE):
                    for done, rest in self._factors(items[1:], parts[:at] + parts[at + 1 :], found, groups, slack):
                        yield done, factor**power * rest

    def _advance(self, facts: Facts, p: Term, opened: Sequence[Read] = ()) -> Facts:
        # What depends on no operand, such as a causal mask, may be shared.
        covered = {("covers", read): Covered(p, read) for read in opened} if opened and _reads_operand(p) else {}
        return {**facts, **covered, "progress": facts.get("progress", 0) + 1}

    def _core(self, p: Term, g: Term, facts: Facts, groups: Groups, slack: Slack) -> Scaled:
        """`p` is not a product."""
        if (key := ("pair", p, g)) in facts and facts[key][:2] == ONE[:2]:
            yield facts, ONE
            return
        for done, factor in self._new(p, g, facts, groups, slack):
            yield {**done, key: factor}, factor

    def _new(self, p: Term, g: Term, facts: Facts, groups: Groups, slack: Slack) -> Scaled:
        reads, core = resolve(g)
        if p.kind == "either":
            for spelling in p.operands:
                yield from self._scaled(spelling, g, facts, groups, slack)
        elif p.kind == "leaf":
            yield from ((done, ONE) for done in self._leaf(p, g, facts, groups))
        elif constant(p) is not None or factors(p) is not None:  # one that could not be flattened
            same = self.equal(p, g, facts, groups) if constant(p) else self._function(p, g, facts, groups)
            yield from ((done, ONE) for done in same)
        elif addends(p) is not None:
            yield from self._sum(p, g, facts, groups, slack)
        elif p.kind == "map":
            yield from ((done, ONE) for done in self._function(p, g, facts, groups))
        elif p.kind != core.kind or not (p.name == core.name or (p.name == "peak" and _is_peak(core))):
            if p.name == "peak" and (inner := _floored(core)) is not None:
                yield from self._new(p, inner, self._advance(facts, p, reads[-1:]), groups, slack)
            else:
                self._differ(facts, p, g, _starts_elsewhere(p, core))
        elif (typed := self.typed(p, core, self._advance(facts, p, reads[-1:]))) is not None:
            if p.kind == "reduce":
                yield from self._reduction(p, core, typed, groups, slack)
            else:
                yield from ((done, ONE) for done in getattr(self, f"_{p.kind}")(p, core, typed, groups))

    def typed(self, p: Term, g: Term, facts: Facts, wanted: Any = None, found: Any = None) -> Facts | None:
        wanted, found = wanted or p.dtype, found or g.dtype
        choices = (
            (facts["type", wanted],) if ("type", wanted) in facts else getattr(wanted, "__constraints__", [wanted])
        )
        if wanted is None or (p.kind == "position" and g.kind == "position"):
            return facts
        fit = next(
            (choice for choice in choices if _is_alike(choice, found)), None if choices or found is index else found
        )
        if fit is None:
            self._differ(facts, p, g, f"has the type {found}; the pattern has {' or '.join(map(str, choices))}")
            return None
        return {**facts, ("type", wanted): fit} if isinstance(wanted, TypeVar) else facts

    def _leaf(self, p: Term, g: Term, facts: Facts, groups: Groups) -> Iterator[Facts]:
        reads = tensor_reads(g)
        if not reads or reads[-1].value in facts["results"]:
            self._differ(facts, p, g, f"computes '{p.name}' within an op; the pattern needs a tensor")
        elif facts.get(("origin", p.name), reads[-1].value) != reads[-1].value:
            self._differ(facts, p, g, f"uses two different values; the pattern uses '{p.name}' for both")
        elif (typed := self.typed(p, g, facts, found=dtype_of(reads[0].value.type) or reads[0].value.type)) is not None:
            use = {("origin", p.name): reads[-1].value, ("use", p, g): Use(p, reads[0], groups)}
            yield {**self._advance(typed, p), **use}

    def _sum(self, p: Term, g: Term, facts: Facts, groups: Groups, slack: Slack) -> Scaled:
        items = p.memo.get("sum") or p.memo.setdefault("sum", cuts.sum_of(p))
        if any(coefficient.captures for item, _ in items for coefficient in (cuts.product_of(item)[0],) if slack):
            slack = Slack.NONE
        is_cut = False
        for parts, opened in cuts.sum_cuts(g, len(items)):
            is_cut = True
            start = self._advance(facts, p, opened)
            yield from ((done, ONE) for done in self._addends(items, parts, start, groups))
            if slack:  # 0.5 + 0.5 * x for 1 + x
                for scale in _common_factors(items, parts):
                    scaled = tuple((part, sign / scale) for part, sign in parts)
                    yield from ((done, Factor(scale, (), 1)) for done in self._addends(items, scaled, start, groups))
        if not is_cut:
            alike = addends(resolve(g)[1]) is not None
            self._differ(facts, p, g, f"adds fewer terms than the pattern's {len(items)}" if alike else "")

    def _addends(self, items: cuts.Items, parts: cuts.Items, facts: Facts, groups: Groups) -> Iterator[Facts]:
        if not items:
            yield facts
            return
        p, sign = items[0]
        for at, part in sorted(enumerate(parts), key=lambda entry: entry[1][1] != sign):
            if part not in parts[:at]:
                for found in self.equal(p, part[0], facts, groups, sign / part[1]):
                    yield from self._addends(items[1:], parts[:at] + parts[at + 1 :], found, groups)

    def _function(self, p: Term, g: Term, facts: Facts, groups: Groups) -> Iterator[Facts]:
        reads, core = resolve(g)
        wanted, _ = simplified(p) or (p, ())
        found, taken = simplified(core) or (core, [])
        for a, b, opened in dict.fromkeys([(wanted, found, (*reads[-1:], *taken)), (p, core, reads[-1:])]):
            if (a.kind, a.name) != (b.kind, b.name) or (a.detail == "widen" and not _widens(b)):
                self._differ(facts, a, b)
            elif (typed := self.typed(a, b, self._advance(facts, p, opened))) is not None:
                for order in dict.fromkeys([b.operands, b.operands[:: -1 if a.name in COMMUTATIVE else 1]]):
                    yield from self._each(a.operands, order, typed, groups)
        # There is no cast between equal types.
        if p.name == "cast" and (typed := self.typed(p, g, facts, found=type_of(g))) is not None:
            yield from self.equal(p.operands[0], g, typed, groups)

    def _each(self, wanted: Sequence[Term], found: Sequence[Term], facts: Facts, groups: Groups) -> Iterator[Facts]:
        if not wanted:
            yield facts
            return
        for done in self.equal(wanted[0], found[0], facts, groups):
            yield from self._each(wanted[1:], found[1:], done, groups)

    def _reduction(self, p: Term, g: Term, facts: Facts, groups: Groups, slack: Slack) -> Scaled:
        group = Group(p, g, p.detail, g.detail, in_order=False)
        arguments = p.operands[0], g.operands[0], {**facts, group: group}, (*groups, group)
        if p.name == "add":  # a constant factor may be on either side of a sum
            yield from self._scaled(*arguments, slack)
        else:
            yield from ((done, ONE) for done in self.equal(*arguments))

    def _position(self, p: Term, g: Term, facts: Facts, groups: Groups) -> Iterator[Facts]:
        yield {**facts, ("link", p, g): Link(p, g, p.detail, g.detail, groups)}

    def _order(self, p: Term, g: Term, facts: Facts, groups: Groups) -> Iterator[Facts]:
        group = Group(p, g, p.detail[1:], g.detail[1:], in_order=True)
        facts = {**facts, group: group, ("link", p, g): Link(p, g, p.detail[0], g.detail[0], groups)}
        yield from self.equal(p.operands[0], g.operands[0], facts, (*groups, group))

    def _window(self, p: Term, g: Term, facts: Facts, groups: Groups) -> Iterator[Facts]:
        for taps, (element, *fill) in self._window_forms(g):
            if len(taps) > len(p.detail):
                self._differ(facts, p, g, f"has a window on {len(taps)} axes; the pattern on {len(p.detail)}")
                continue
            taps = [Tap(Index(), Index(), Index(), Window())] * (len(p.detail) - len(taps)) + taps
            known, inner = dict(facts), groups
            for number, (a, b) in enumerate(zip(p.detail, taps, strict=True)):
                group = Group(p, g, [a.source], [b.source], in_order=True)
                known[group], inner = group, (*inner, group)
                for what in ("position", "offset"):
                    known[what, number, p, g] = Link(p, g, getattr(a, what), getattr(b, what), groups)
                for what, wanted, found in zip(
                    ("stride", "dilation", "padding", "padding"), a.window, b.window, strict=True
                ):
                    known[len(known)] = Equation(p, g, wanted, found, f"a {what} of")
            is_padded = any(tap.window.low or tap.window.high for tap in taps)
            yield from self._each(p.operands[: 1 + is_padded], [element, *fill], known, inner)

    def _window_forms(self, g: Term) -> Iterator[tuple[list[Tap], Sequence[Term]]]:
        """With the padding of its operand taken in, and as it is."""
        reads, core = resolve(g.operands[0])
        if len(g.operands) == 1 and core.kind == "window" and len(core.operands) == 2:
            at = reads[-1].index
            axes = [at.index(tap.source) for tap in g.detail if tap.source.terms and tap.source in at]
            if len(axes) == len(g.detail) and (pad := self.program.padded(core.place, at, axes)) is not None:
                pairs = zip(g.detail, pad.detail, strict=True)
                yield (
                    [a._replace(source=b.source, window=Window(*a.window[:2], *b.window[2:])) for a, b in pairs],
                    pad.operands,
                )
        yield g.detail, g.operands


def _is_alike(wanted: Any, found: Any) -> bool:
    """IR integers have no sign."""
    if not isinstance(found, DType):
        return False
    return wanted is found or (wanted.kind == "uint" and (found.kind, found.bits) == ("int", wanted.bits))


def _widens(cast: Term) -> bool:
    return holds(cast.dtype, type_of(cast.operands[0]))


def _reads_operand(p: Term) -> bool:
    if "reads" not in p.memo:
        p.memo["reads"] = p.kind == "leaf" or any(map(_reads_operand, p.operands))
    return p.memo["reads"]


def _is_peak(g: Term) -> bool:
    return g.name in ("maximum", "fmax")


def _floored(g: Term) -> Term | None:
    """The reduction, if `g` is one that starts from the lowest finite number."""
    is_floored = g.detail == "accumulates" and _is_peak(g) and number_of(g.operands[0]) == numbers.lowest(g.dtype)
    return g.operands[1] if is_floored else None


def _starts_elsewhere(p: Term, g: Term) -> str:
    if p.kind == "reduce" and g.detail == "accumulates":
        return f"starts its reduction from {describe(resolve(g.operands[0])[1])}; the pattern from nothing"
    return ""


def _common_factors(items: cuts.Items, parts: cuts.Items) -> list[float]:
    """The factors that the whole sum could have: -1, and those that its constants suggest."""
    pairs = itertools.product(*([n * sign for x, sign in side if (n := number_of(x))] for side in (items, parts)))
    return [
        scale
        for scale in dict.fromkeys([-1, *(found / wanted for wanted, found in pairs)])
        if scale != 1 and Factor(scale).is_regular
    ]
