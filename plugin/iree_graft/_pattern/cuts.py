"""Sums and products as lists. A pattern's is flattened whole; a program's only as far as gives as many items."""

from collections.abc import Iterator
from typing import TypeAlias

from iree_graft._view.algebra import ONE, Factor, addends, constant, number_of, under
from iree_graft._view.terms import Read, Term, resolve

Items: TypeAlias = tuple[tuple[Term, float], ...]  # with an exponent or a sign
_MOST_STEPS = 24  # of one sum or product


def product_of(term: Term, fold_captures: bool = True) -> tuple[Factor, Items]:
    coefficient, items, pending = ONE, [], [(term, 1.0)]
    while pending:
        item, power = pending.pop(0)
        value = constant(item)
        if value is not None and value.is_regular and (fold_captures or not value.captures):
            coefficient *= value**power
        elif (step := under(power, item)) is not None:
            coefficient *= step[0]
            pending[:0] = step[1]
        else:
            items.append((item, power))
    return coefficient, _hardest_first(items)


def sum_of(term: Term) -> Items:
    items, pending = [], [(term, 1.0)]
    while pending:
        item, sign = pending.pop(0)
        if (step := addends(item)) is None or constant(item) is not None:
            items.append((item, sign))
        else:
            pending[:0] = [(inner, sign * own) for inner, own in step]
    return _hardest_first(items)


def _hardest_first(items: list[tuple[Term, float]]) -> Items:
    return tuple(sorted(items, key=lambda item: item[0].kind in ("leaf", "capture")))


def product_cuts(term: Term, count: int, eager: bool) -> Iterator[tuple[Factor, Items, tuple[Read, ...]]]:
    """With the reads that were opened. If `eager`, those that take out the most constants come first."""

    def cut(pending: Items, done: Items, coefficient: Factor, opened: tuple[Read, ...]) -> Iterator[tuple]:  # type: ignore[type-arg]
        if not pending:
            if len(done) == count:
                yield coefficient, done, opened
            return
        (item, power), rest = pending[0], pending[1:]
        reads, core = resolve(item)
        value = constant(item)
        if value is not None and value.is_regular:
            yield from cut(rest, done, coefficient * value**power, opened)
        step = None if value is not None or len(opened) + len(pending) > _MOST_STEPS else under(power, core)
        options = [(rest, (*done, (item, power)), coefficient, opened)] * (len(done) < count)
        if step is not None and len(done) + sum(constant(x) is None for x, _ in (*step[1], *rest)) <= count:
            options.insert(0 if eager else 1, ((*step[1], *rest), done, coefficient * step[0], opened + reads[-1:]))
        for option in options:
            yield from cut(*option)

    return cut(((term, 1),), (), ONE, ())


def sum_cuts(term: Term, count: int) -> Iterator[tuple[Items, tuple[Read, ...]]]:
    def cut(pending: Items, done: Items, opened: tuple[Read, ...]) -> Iterator[tuple[Items, tuple[Read, ...]]]:
        if not pending:
            if len(done) == count:
                yield done, opened
            return
        (item, sign), rest = pending[0], pending[1:]
        reads, core = resolve(item)
        if len(done) < count:
            yield from cut(rest, (*done, (item, sign)), opened)
        if number_of(item) == 0:
            yield from cut(rest, done, opened)
        elif (step := addends(core)) and constant(item) is None and len(opened) < _MOST_STEPS:
            inner = (*((x, sign * own) for x, own in step), *rest)
            if len(done) + sum(number_of(x) != 0 for x, _ in inner) <= count:
                yield from cut(inner, done, opened + reads[-1:])

    return cut(((term, 1),), (), ())
