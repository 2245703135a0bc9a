"""Positions along a tensor's axes, as sums of loop variables times strides."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from iree_graft.ops._extent import Extent, Operation, evaluate, parts, ratio, total, unknown, unknowns


class Axis:
    """A loop variable. Reading through a reshape may split it into an outer and an inner half."""

    __slots__ = ("halves", "size")

    def __init__(self, size: Extent) -> None:
        self.size = size
        self.halves: tuple[Axis, Axis] | None = None


class Index(NamedTuple):
    terms: tuple[tuple[Axis, Extent], ...] = ()
    offset: Extent = 0

    def steps(self) -> Iterator[tuple[Axis, Extent]]:
        """The terms, with each split axis as its halves."""
        for axis, stride in self.terms:
            if axis.halves is None:
                yield axis, stride
            else:
                outer, inner = axis.halves
                yield from Index(((outer, stride * inner.size), (inner, stride))).steps()


def fresh(size: Extent) -> Index:
    """An axis of size 1 has no variable, which is how unit dimensions cease to matter."""
    return Index() if size == 1 else Index(((Axis(size), 1),))


def axes_of(indices: Sequence[Index]) -> list[Axis]:
    return [axis for index in indices for axis, _ in index.steps()]


def weighted(indices: Sequence[Index], weights: Sequence[Extent], offset: Extent = 0) -> Index:
    terms = []
    for index, weight in zip(indices, weights, strict=True):
        terms += [(axis, stride * weight) for axis, stride in index.terms]
        offset = offset + index.offset * weight
    return Index(tuple(terms), offset)


def flatten(indices: Sequence[Index], sizes: Sequence[Extent]) -> Index:
    return weighted(indices, [total(sizes[axis + 1 :]) for axis in range(len(sizes))])


def magnitude(size: Extent) -> tuple[int, int]:
    """Orders the strides of one tensor."""
    coefficient, factors = parts(size)
    return len(factors), coefficient


class Sizes:
    """What is known about unknown sizes, and the index arithmetic that depends on it."""

    def __init__(self) -> None:
        self.equal: dict[Hashable, Extent] = {}

    def normal(self, size: Extent) -> Extent:
        if isinstance(size, int) or not self.equal:
            return size
        return evaluate(size, lambda name: self.normal(self.equal[name]) if name in self.equal else unknown(name))

    def equate(self, a: Extent, b: Extent) -> None:
        """Learn from two sizes that a valid program must have equal."""
        if a == b:
            return
        a, b = self.normal(a), self.normal(b)
        for one, other in ((b, a), (a, b)):
            for factor in parts(one)[1]:
                value = None if isinstance(factor, Operation) else ratio(other, ratio(one, unknown(factor)) or 0)
                if value and factor not in unknowns(value):
                    self.equal[factor] = value
                    return

    def steps(self, index: Index) -> list[tuple[Axis, Extent]]:
        """Outermost first."""
        steps = [(axis, self.normal(stride)) for axis, stride in index.steps() if self.normal(axis.size) != 1]
        return sorted(steps, key=lambda step: magnitude(step[1]), reverse=True)

    def run(self, index: Index, size: Extent | None = None) -> list[Axis] | None:
        """The variables, outermost first, if they count 0, 1, 2, … between them: up to `size`, if that is given."""
        steps, expected = self.steps(index), 1
        for axis, stride in reversed(steps):
            if stride != expected:
                return None
            expected = stride * self.normal(axis.size)
        whole = index.offset == 0 and (size is None or expected == self.normal(size))
        return [axis for axis, _ in steps] if whole else None

    def merged(self, runs: Sequence[tuple[Extent, Extent]]) -> list[tuple[Extent, Extent]]:
        """Sizes and strides, outermost first, with neighbours that continue each other as one."""
        result: list[tuple[Extent, Extent]] = []
        for size, stride in ((self.normal(size), self.normal(stride)) for size, stride in runs):
            if result and result[-1][1] == size * stride:
                size *= result.pop()[0]
            result += [(size, stride)] * (size != 1)
        return result

    def regroup(
        self, indices: Sequence[Index], old: Sequence[Extent], new: Sequence[Extent]
    ) -> tuple[Index, ...] | None:
        """The same element's indices after a reshape; None if they are not sums of the variables."""
        result: list[Index] = []
        old, new = [self.normal(size) for size in old], [self.normal(size) for size in new]
        start = 0
        for stop in range(len(old) + 1):  # in the smallest groups of axes that have the same total
            size, done = total(old[start:stop]), len(result)
            ends = (end for end in range(done, len(new) + 1) if total(new[done:end]) == size)
            end = len(new) if stop == len(old) else next(ends, None)
            if end is not None:
                group = self.split(flatten(indices[start:stop], old[start:stop]), new[done:end])
                if group is None:
                    return None
                result, start = result + group, stop
        return tuple(result)

    def split(self, index: Index, sizes: Sequence[Extent]) -> list[Index] | None:
        """The opposite of `flatten`."""
        result = [Index()] * len(sizes)
        kept = [axis for axis, size in enumerate(sizes) if size != 1]
        for axis in reversed(kept[1:]):
            halves = self._divide(index, self.normal(sizes[axis]))
            if halves is None:
                return None
            index, result[axis] = halves
        if kept:
            result[kept[0]] = index
        return result

    def _divide(self, index: Index, by: Extent) -> tuple[Index, Index] | None:
        outer, inner = [], []
        for axis, stride in self.steps(index):
            count = ratio(by, stride)
            if (quotient := ratio(stride, by)) is not None:
                outer.append((axis, quotient))
            elif count and axis.halves is None and (times := ratio(self.normal(axis.size), count)) not in (None, 1):
                axis.halves = Axis(times), Axis(count)
                outer.append((axis.halves[0], 1))
                inner.append((axis.halves[1], stride))
            else:
                inner.append((axis, stride))
        offset = self.normal(index.offset)
        rest = Index(tuple(inner), offset % by)
        return (Index(tuple(outer), offset // by), rest) if self._stays_below(rest, by) else None

    def _stays_below(self, index: Index, limit: Extent) -> bool:
        last = sum((stride * (self.normal(axis.size) - 1) for axis, stride in index.terms), index.offset)
        if isinstance(last, int) and isinstance(limit, int):
            return last < limit
        for axis, stride in index.terms:  # each must fit within one step of the one before
            if not ratio(limit, stride * self.normal(axis.size)):
                return False
            limit = stride
        return index.offset == 0 or (isinstance(index.offset, int) and isinstance(limit, int) and index.offset < limit)
