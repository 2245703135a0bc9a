"""Makes a failing case as small and plain as it can while it still fails."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from iree_graft._verify.batch import Batch
from iree_graft._verify.program import Case, Program
from iree_graft._verify.result import Failure
from iree_graft._verify.sizes import Sizes

_COMPILES = 3  # for what only another program can change
_SEEDS = 3  # since special values fall elsewhere at each size
_SHOWN = 24  # elements


@dataclass(frozen=True)
class Found:
    batch: Batch
    place: int
    case: Case
    problem: str
    values: dict[str, Any]

    @property
    def program(self) -> Program:
        return self.batch.chosen[self.place]

    def failure(self, rule: str) -> Failure:
        small = all(value.size <= _SHOWN for value in self.values.values())
        shown = (f"{name} = {np.array2string(value, precision=6)}" for name, value in self.values.items())
        values = "\n".join(" ".join(text.split()) for text in shown) if small else ""
        return Failure(rule, self.problem, self.program.describe(self.case), values)


def attempt(batch: Batch, place: int, case: Case, tolerance: float | None, seeds: int = _SEEDS) -> Found | None:
    for seed in range(case.seed, case.seed + (1 if case.kind == "normal" else seeds)):
        verdict, values = batch.run(place, replace(case, seed=seed), tolerance)
        if verdict.problem:
            return Found(batch, place, replace(case, seed=seed), verdict.problem, values)
    return None


def shrink(
    found: Found, compile_: Callable[[Sequence[Program]], Batch], kinds: Sequence[str], tolerance: float | None
) -> Found:
    """`kinds` are the kinds of values that may be tried, the plainest first."""
    plainer = (replace(found.case, kind=kind) for kind in kinds[: kinds.index(found.case.kind)])
    found = next(filter(None, (attempt(found.batch, found.place, case, tolerance, 1) for case in plainer)), found)
    found = _by_calls(found, tolerance)
    for _ in range(_COMPILES):
        if not (programs := list(_simpler(found.program, found.case.sizes))):
            break
        batch = compile_(programs)
        tried = () if batch.error else batch.chosen.items()
        again = (attempt(batch, place, replace(found.case, sizes=program.sizes), tolerance) for place, program in tried)
        if (smaller := next(filter(None, again), None)) is None:
            break
        found = _by_calls(smaller, tolerance)
    return found


def _by_calls(found: Found, tolerance: float | None) -> Found:
    while True:
        case, program = found.case, found.program
        cases = []
        for name in sorted(program.dynamic, key=lambda name: (-case.sizes[name], name)):
            cases += [replace(case, sizes=case.sizes | {name: size}) for size in _below(case.sizes[name])]
        tried = (attempt(found.batch, found.place, c, tolerance) for c in cases if program.geometry.is_valid(c.sizes))
        if (smaller := next(filter(None, tried), None)) is None:
            return found
        found = smaller


def _below(size: int) -> list[int]:
    return sorted(
        n for n in {*range(1, 10), 16, 17, 33, 65, size // 2, size // 2 + 1, size * 7 // 8, size - 1} if 0 < n < size
    )


def _simpler(program: Program, sizes: Sizes) -> Iterator[Program]:
    """The simplest first. If the fault does not need static sizes, calls can shrink the rest."""
    geometry = program.geometry
    plain = replace(program, sizes=sizes, epilogue=None, orders={}, spread={})
    has_extras = bool(program.epilogue is not None or program.orders or program.spread)
    constants = frozenset(name for name in program.constants if geometry.variant.tensors[name].kind == "Constant")
    fixed = geometry.fixed | {name for tensor in constants for name in geometry.dims_of(tensor)}
    large = [name for name in sizes if name not in program.dynamic and sizes[name] > 1]
    if loose := set(large) - fixed:
        yield replace(plain, dynamic=program.dynamic | loose, constants=constants)
    if has_extras:
        yield plain
    for name in sorted(large, key=lambda name: -sizes[name])[:3]:
        for size in dict.fromkeys((1, sizes[name] % 16 or 16, sizes[name] // 2 | 1)):
            if size < sizes[name] and geometry.is_valid(sizes | {name: size}):
                yield replace(program, sizes=sizes | {name: size})
