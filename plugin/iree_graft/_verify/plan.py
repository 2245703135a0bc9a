"""Which programs to compile for a rule, and which cases to call them with.

A compile is dear and a call is cheap, so there are few programs, with as many dynamic sizes as the rule takes.
"""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from iree_graft._loading import suggest
from iree_graft._pattern.declaration import Variant
from iree_graft._pattern.rule import PatternRule
from iree_graft._types import DType, bf16, f16, f32, i32, i64
from iree_graft._verify.program import Case, Program
from iree_graft._verify.sizes import EDGES, Geometry, Sizes
from iree_graft.errors import UsageError
from iree_graft.ops._array import nodes

Settings = Mapping[str, Sequence[Any]]  # the values that some dims, type variables and parameters may take

_PROGRAMS = 5  # at an effort of 1; more if the pattern has more variants
_CASES = {"cpu": 48, "vulkan": 12}  # for a program with dynamic sizes. A call takes lavapipe a tenth of a second
_WORK = 1 << 19
CANDIDATES = 40  # for each program


@dataclass(frozen=True)
class Effort:
    """The options of `verify` that choose the cases."""

    effort: float
    at: Sequence[Settings]
    constants: Sequence[str] | None
    values: Sequence[str]
    seed: int


@dataclass(frozen=True)
class _Style:
    dynamic: float  # the share of the dims
    ones: float  # the chance that a dim that is not reduced is a static 1, as where a program lacks that axis
    constants: bool
    extras: bool  # an epilogue, and views for Strided parameters
    other_types: bool = False


_STYLES = (
    _Style(1, 0, constants=False, extras=False),
    _Style(1, 0.6, constants=True, extras=True),
    _Style(0, 0.3, constants=True, extras=False),
    _Style(1, 0.4, constants=False, extras=True, other_types=True),
    _Style(0, 0.4, constants=False, extras=True),
)
_GIVEN = (_Style(0, 0.5, constants=True, extras=True), _Style(0, 0.5, constants=False, extras=False))


def names_in(rule: PatternRule) -> set[str]:
    variants = rule.pattern.variants
    names = {dim.name for variant in variants for dim in variant.dims} | set(rule.pattern.signature.parameters)
    return names | {variable.__name__ for variant in variants for variable in variant.type_variables}


def check_names(rules: Sequence[PatternRule], effort: Effort) -> None:
    known = {name for rule in rules for name in names_in(rule)}
    for name in (*(name for settings in effort.at for name in settings), *(effort.constants or ())):
        if name not in known:
            raise UsageError(f"no pattern has a dim, type or parameter '{name}'; {suggest(name, known)}")
    for variant in (variant for rule in rules for variant in rule.pattern.variants):
        for settings, (name, kind) in itertools.product(effort.at, _kinds(variant).items()):
            if not all(isinstance(value, kind) and (kind is DType or value >= 0) for value in settings.get(name, ())):  # type: ignore[operator]
                raise UsageError(f"{name} takes {'sizes' if kind is int else 'element types'}, not {settings[name]}")


def _kinds(variant: Variant) -> dict[str, type]:
    return {dim.name: int for dim in variant.dims} | {variable.__name__: DType for variable in variant.type_variables}


class Slot:
    """The place of one program. It goes to the first of `candidates` that the rule matches."""

    def __init__(
        self, rule: PatternRule, effort: Effort, settings: Settings, style: _Style, number: int, is_given: bool
    ) -> None:
        self._rule, self._effort, self._style, self.settings, self.is_given = rule, effort, style, settings, is_given
        self._random = random.Random(f"{effort.seed} {number}")
        variants = [variant for variant in rule.pattern.variants if _fits(variant, settings)]
        turn = number % max(len(variants), 1)
        self._geometries = [Geometry(variant) for variant in variants[turn:] + variants[:turn]]

    def candidates(self) -> Iterator[Program]:
        """Each is less demanding than the last: more static, and in the end of any variant and the plainest type."""
        for attempt in range(CANDIDATES if self._geometries else 0):
            late = attempt >= CANDIDATES // 2
            geometry = self._random.choice(self._geometries) if late else self._geometries[0]
            if program := self._candidate(geometry, attempt, late):
                yield program

    def _candidate(self, geometry: Geometry, attempt: int, late: bool) -> Program | None:
        style, variant, chance = self._style, geometry.variant, self._random.random
        constants = self._constants(geometry, style.constants != (late and chance() < 0.5))
        static = geometry.fixed | {name for tensor in constants for name in geometry.dims_of(tensor)}
        ones = max(style.ones, 0.3 * bool(attempt))
        pools = {name: self.settings[name] for name in geometry.pools if name in self.settings}
        open_ = [name for name, pool in geometry.pools.items() if pool is EDGES and name not in pools]
        units = [name for name in open_ if chance() < (ones if name not in geometry.reduced else 0.2 * late)]
        rows = [name for name in open_ if name not in (*static, *geometry.reduced)]
        if not late and rows and set(rows) <= set(units):  # keep one to vary
            units.remove(self._random.choice(rows[-2:]) if len(rows) > 2 else rows[-1])
        share = style.dynamic * (1 if attempt < 3 else 0.6 if attempt < 12 else 0.3 * (attempt % 2))
        varied = [name for name in geometry.pools if name not in (*static, *units) and len(pools.get(name, EDGES)) > 1]
        dynamic = frozenset(name for name in varied if chance() < share)
        pools |= dict.fromkeys(units, (1,)) | {name: (3, 5) for name in dynamic if name not in pools}
        sizes = self._sample(geometry, pools, _WORK // (16 if dynamic else 1))
        if sizes is None:
            return None
        types = self._types(variant, style.other_types and not late)
        extras = chance() < 0.7 if late else style.extras
        result = variant.outputs[0]
        takes = any(replacement.takes_epilogue for replacement in self._rule.replacements.values())
        has_epilogue = extras and takes and result.ndim and types.get(result.dtype, result.dtype).is_float
        epilogue = self._random.randrange(result.ndim) if has_epilogue else None
        orders, spread = self._views(geometry, constants) if extras and (late or attempt % 2 == 0) else ({}, {})
        return Program(geometry, types, sizes, dynamic, constants, self._captures(variant), orders, spread, epilogue)

    def _sample(self, geometry: Geometry, pools: Mapping[str, Sequence[int]], work: int) -> Sizes | None:
        return geometry.sample(self._random, pools, work, lambda sizes: self._rule.accepts(geometry.variant, sizes))

    def _constants(self, geometry: Geometry, wanted: bool) -> frozenset[str]:
        named = self._effort.constants
        chosen = (geometry.weights() if wanted else ()) if named is None else named
        return frozenset(n for n, spec in geometry.variant.tensors.items() if n in chosen or spec.kind == "Constant")

    def _types(self, variant: Variant, other: bool) -> dict[TypeVar, DType]:
        steps = nodes(*variant.outputs)
        given = [getattr(kind, "element", kind) for kind in variant.parameters.values()]
        positions = {node.dtype for node in steps if node.kind in ("order", "reduce") and "arg" in node.detail[0]}
        any_type = all(node.kind in ("input", "order", "reduce", "axes", "reshape") for node in steps)
        types: dict[TypeVar, DType] = {}
        for variable in dict.fromkeys(t for t in (*given, *variant.type_variables) if isinstance(t, TypeVar)):
            usual = (i64, i32) if variable in positions else (f32, f16, bf16, *[i32] * any_type)
            choices = list(variable.__constraints__ or usual)
            if variable.__name__ in self.settings:
                types[variable] = self._random.choice(self.settings[variable.__name__])
            elif variable not in given and (same := [dtype for dtype in types.values() if dtype in choices]):
                wider = [f32] * (f32 in choices and same[0].is_float and same[0].bits < 32)  # it is cast to this one
                types[variable] = self._random.choice(same[:1] + wider) if variable not in positions else choices[0]
            else:
                types[variable] = self._random.choice(choices[1:] or choices) if other else choices[0]
        return types

    def _captures(self, variant: Variant) -> dict[str, Any]:
        captures = {}
        for name, kind in variant.parameters.items():
            if kind in (float, int) or (isinstance(kind, DType | TypeVar) and name in self.settings):
                default = variant.pattern.signature.parameters[name].default
                usual = [*((0.375, 0.125) if kind is float else (2, 3)), *[default] * isinstance(default, int | float)]
                captures[name] = self._random.choice([v for v in self.settings.get(name, usual) if v is not None])
        return captures

    def _views(self, geometry: Geometry, constants: frozenset[str]) -> tuple[dict[str, Any], dict[str, Any]]:
        orders, spread = {}, {}
        tensors = geometry.variant.tensors
        known = {size for name, spec in tensors.items() if not spec.optional for size in geometry.shapes[name]}
        for name, spec in tensors.items():
            shape = geometry.shapes[name]
            if spec.kind != "Strided" or len(shape) < 2 or name in constants:
                continue
            if spec.optional and known.issuperset(shape):  # a mask
                spread[name] = tuple(sorted(self._random.sample(range(len(shape) - 1), len(shape) // 2)))
            else:
                order, moved = list(range(len(shape))), self._random.randrange(len(shape) - 1)
                order.insert(self._random.choice([moved + 1, len(shape)]), order.pop(moved))  # as for heads, or NHWC
                orders[name] = tuple(order)
        return orders, spread

    def cases(self, program: Program, target: str) -> Iterator[Case]:
        """Dynamic sizes are 1, 0 and large in turn. Every other case has ordinary values."""
        count = math.ceil(_CASES[target] * max(self._effort.effort, 1))
        usual, *others = self._effort.values
        self._random.shuffle(others)
        kinds = itertools.cycle([kind for other in others for kind in (usual, other)] or [usual])
        seeds = itertools.count(self._random.randrange(1 << 20))
        if not program.dynamic:
            for kind in itertools.islice(itertools.cycle([usual, *others]), count // 3):
                yield Case(program.sizes, kind, next(seeds))
            return
        pools: dict[str, Sequence[int]] = {n: [size] for n, size in program.sizes.items() if n not in program.dynamic}
        pools |= {name: self.settings[name] for name in program.dynamic if name in self.settings}
        free = sorted(program.dynamic - pools.keys())
        work = _WORK // (1 if target == "cpu" else 8)

        def some(sizes: Sequence[int], most: int) -> list[dict[str, list[int]]]:
            forced = [{name: [size]} for name in free for size in sizes]
            return self._random.sample(forced, min(most, len(forced)))

        least = program.geometry.work(program.sizes)
        for force in [*some([1], count // 6), *some([0], count // 6)]:
            if (sizes := self._sample(program.geometry, pools | force, max(work, least) // 8)) is not None:
                yield Case(sizes, usual, next(seeds))
        for force in some(EDGES[1:], count) or [{}] * count:
            sizes = self._sample(program.geometry, pools | force, max(work, 8 * least))
            if sizes is not None and (not force or program.geometry.work(sizes) <= max(4 * work, 32 * least)):
                yield Case(sizes, next(kinds), next(seeds))


def _fits(variant: Variant, settings: Settings) -> bool:
    """A flag must have one of the given values. None leaves out an optional part, and anything else keeps it."""
    for name in variant.parameters.keys() & settings.keys():
        own, wanted = variant.parameters[name], settings[name]
        is_fixed = own is None or isinstance(own, int | float | str)
        if not (own in wanted if is_fixed else any(value is not None for value in wanted)):
            return False
    return True


def slots(rule: PatternRule, effort: Effort) -> list[Slot]:
    """With `at`, each entry has a static program of its own, and the others take their settings from them in turn."""
    own = names_in(rule)
    given = [settings for settings in effort.at if own & settings.keys()]
    count = math.ceil(effort.effort * max(_PROGRAMS, min(len(rule.pattern.variants), 2 * _PROGRAMS)))
    plans = [(given[n % len(given)] if given else {}, _STYLES[n % len(_STYLES)], False) for n in range(count)]
    plans += [(settings, _GIVEN[n % 2], True) for n, settings in enumerate(given)]
    return [Slot(rule, effort, settings, style, n, is_given) for n, (settings, style, is_given) in enumerate(plans)]
