"""Decides which of the program's axes each of the pattern's stands for, once their terms have matched.

An axis of the pattern may stand for several of the program's, or for none. An operand may depend on
fewer axes than the pattern says, and is then broadcast.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from iree_graft._build.inputs import Entry, entry_of
from iree_graft._pattern.facts import Differs, Equation, Facts, Group, Link, Use, of_kind
from iree_graft._view.index import Axis, Index, Sizes, axes_of, flatten
from iree_graft._view.program import Program
from iree_graft._view.terms import tensor_reads
from iree_graft.ops._extent import Extent, total

_MOST_CHOICES = 256
_PLAIN = Sizes()  # a pattern has no equalities

Choice: TypeAlias = dict[Axis, list[Axis]]  # for each of a group's variables in the pattern


@dataclass
class Solution:
    operands: dict[str, tuple[Use, Entry, list[list[Axis]]]]  # with the program's axes behind each of the operand's
    choices: dict[Group, Choice]
    equations: list[Equation]


def solutions(program: Program, facts: Facts, specs: Mapping[str, Any]) -> Iterator[Solution | Differs]:
    """The likeliest first."""
    uses: list[tuple[Use, Entry]] = []
    for use in of_kind(facts, Use):
        if (entry := entry_of(program, use.program, facts["results"])) is None:
            yield Differs(use.pattern, use.program, f"reads only a part of '{use.pattern.name}'")
            return
        uses.append((use, entry))
    links, groups = of_kind(facts, Link), of_kind(facts, Group)
    # Reading on may have split some axes, so they are listed only now.
    needs = [(use.groups, set(axes_of(use.pattern.detail)), set(entry.axes())) for use, entry in uses]
    needs += [(link.groups, set(axes_of([link.wanted])), set(axes_of([link.found]))) for link in links]
    options = [_choices(program.sizes, group, [need[1:] for need in needs if group in need[0]]) for group in groups]
    if not all(options):
        yield _misplaced(program.sizes, uses, groups[options.index([])])
    for chosen in itertools.islice(itertools.product(*options), _MOST_CHOICES):
        try:
            yield _checked(program, dict(zip(groups, chosen, strict=True)), uses, links, specs)
        except Differs as difference:
            yield difference


def listed(sizes: Sizes, indices: Sequence[Index]) -> list[Axis]:
    return [axis for index in indices for axis, _ in sizes.steps(index)]


def _choices(sizes: Sizes, group: Group, needs: list[tuple[set[Axis], set[Axis]]]) -> list[Choice]:
    wanted, found = listed(_PLAIN, group.wanted), listed(sizes, group.found)
    picks: list[tuple[int, ...]] = [()]
    for axis in found:
        allowed = [at for at, own in enumerate(wanted) if all(own in has for has, reads in needs if axis in reads)]
        longer = ((*pick, at) for pick in picks for at in allowed if not (group.in_order and pick and at < pick[-1]))
        picks = list(itertools.islice(longer, 16 * _MOST_CHOICES))

    def cost(pick: tuple[int, ...]) -> tuple[int, ...]:
        pairs = list(zip(found, pick, strict=True))
        broadcasts = sum(wanted[at] in has and axis not in reads for axis, at in pairs for has, reads in needs)
        # Then one axis each, counting from the last, and the rest to the first.
        return broadcasts, list(pick) != sorted(pick), -len(set(pick)), -sum(set(pick)), sum(pick)

    return [
        {own: [axis for axis, at in zip(found, pick, strict=True) if at == number] for number, own in enumerate(wanted)}
        for pick in sorted(picks, key=cost)
    ]


def behind(index: Index, groups: Sequence[Group], choices: Mapping[Group, Choice]) -> list[Axis]:
    """The program's axes that an index of the pattern runs over, outermost first."""
    return [axis for own in listed(_PLAIN, [index]) for group in groups for axis in choices[group].get(own, ())]


def _checked(
    program: Program,
    choices: dict[Group, Choice],
    uses: list[tuple[Use, Entry]],
    links: list[Link],
    specs: Mapping[str, Any],
) -> Solution:
    sizes = program.sizes
    for link in links:
        if sizes.run(link.found) != behind(link.wanted, link.groups, choices):
            raise Differs(link.pattern, link.program, "runs along other positions than the pattern")
    equations = [
        Equation(group.pattern, group.program, own.size, total(axis.size for axis in axes), "a size of")
        for group, choice in choices.items()
        for own, axes in choice.items()
    ]
    solution = Solution({}, choices, equations)
    layouts: dict[str, Any] = {}
    for use, entry in uses:
        name, spec = use.pattern.name, specs[use.pattern.name]
        axes = [behind(index, use.groups, choices) for index in use.pattern.detail]
        order = [axis for several in axes for axis in several]
        if len(set(order)) < len(order) or not set(entry.axes()) <= set(order):
            raise Differs(use.pattern, use.program, f"reads a diagonal of '{name}'")
        if spec.kind != "Strided" and not _is_in_order(sizes, use, entry, order):
            raise _misplaced(sizes, [(use, entry)], use.groups[0])
        strides = dict(sizes.steps(flatten(entry.index, entry.shape)))
        layout = entry.value, [_merged(sizes, several, strides) for several in axes]
        if layouts.setdefault(name, layout) != layout:
            raise _misplaced(sizes, [pair for pair in uses if pair[0].pattern.name == name], use.groups[0])
        solution.operands.setdefault(name, (use, entry, axes))
    return solution


def _is_in_order(sizes: Sizes, use: Use, entry: Entry, order: list[Axis]) -> bool:
    """Whether the program has a tensor with the operand's axes in the pattern's order."""
    own = set(entry.axes())
    expected = [axis for axis in order if axis in own]
    return any([a for a in listed(sizes, read.index) if a in own] == expected for read in tensor_reads(use.program))


def _merged(sizes: Sizes, axes: list[Axis], strides: Mapping[Axis, Extent]) -> list[tuple[Extent, Extent]]:
    return sizes.merged([(axis.size, strides.get(axis, 0)) for axis in axes])


def _misplaced(sizes: Sizes, uses: list[tuple[Use, Entry]], group: Group) -> Differs:
    def positions(indices: Sequence[Index], own: Sequence[Index]) -> tuple[list[int], list[int]]:
        """Of the axes that use `own`: as they are numbered, and from the last that is not of size 1."""
        kept = [at for at, index in enumerate(indices) if index.terms]
        found = [at for at in kept if set(axes_of([indices[at]])) & set(axes_of(own))]
        return found, [kept.index(at) - len(kept) for at in found]

    def named(axes: list[int]) -> str:
        return f"axis {axes[0]}" if len(axes) == 1 else f"axes {', '.join(map(str, axes))}" if axes else "no axis"

    for use, _ in uses:
        for inner in use.groups[1:]:
            found, wanted = positions(use.program.index, inner.found), positions(use.pattern.detail, inner.wanted)
            if found[1] != wanted[1] and wanted[0] and inner.pattern.kind != "window":
                verb = "reduces" if inner.pattern.kind == "reduce" else "runs along"
                reason = f"{verb} {named(found[0])}; the pattern {verb} {named(wanted[0])} (of '{use.pattern.name}')"
                return Differs(inner.pattern, inner.program, reason)
    for use, entry in uses:
        free = [axis for index in use.groups[0].found for axis in axes_of([index])]
        along = [free.index(axis) for axis in entry.axes() if axis in free]
        if group in use.groups and (along != sorted(along) or len(along) > len(use.pattern.detail) or len(uses) == 1):
            return Differs(use.pattern, use.program, f"reads '{use.pattern.name}' along other axes than the pattern")
    last = uses[-1][0] if uses else group
    return Differs(last.pattern, last.program, "lines its operands' axes up in another way than the pattern")
