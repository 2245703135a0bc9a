"""Finds a pattern at a value: all of its results, with nothing in between needed elsewhere."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from iree.compiler import ir

from iree_graft import _locations, _walk
from iree_graft._build.inputs import wrap
from iree_graft._pattern import axes, heads, numbers
from iree_graft._pattern.declaration import Pattern, Variant, is_scalar
from iree_graft._pattern.facts import Covered, Differs, Equation, Facts, Group, Ratio, Use, of_kind
from iree_graft._pattern.matcher import MAX_STEPS, GaveUp, Matcher
from iree_graft._scope import NoMatch
from iree_graft._types import DType, dtype_of
from iree_graft._view.algebra import Factor
from iree_graft._view.index import Index, Sizes, fresh
from iree_graft._view.lowering import Lowering, Unreadable
from iree_graft._view.program import Program
from iree_graft._view.terms import Read, Term, resolve, tensor_reads
from iree_graft.ops._array import Array
from iree_graft.ops._extent import Extent, extent, total

_FURTHEST = 64  # ops to look through for a pattern's other results


class Lowered(NamedTuple):
    """A variant as terms."""

    results: list[tuple[Term, tuple[Index, ...]]]
    heads: set[str]
    landmarks: set[str]
    scalars: dict[str, numbers.Scalar]


def lowered(variant: Variant) -> Lowered:
    if "lowered" not in variant.memo:
        lower = Lowering(lambda node, index: Term("leaf", node.detail, (), node.dtype, node.line, index), Sizes())
        try:
            results = [(lower(node, at), at) for node in variant.outputs for at in [tuple(map(fresh, node.shape))]]
        except Unreadable as error:
            raise variant.pattern.error(*error.args) from None
        found = {head for term, _ in results for head in heads.of_term(term)}
        for node in variant.outputs:
            while node.kind == "reshape":
                node = node.operands[0]
            found |= {"view"} if node.kind == "axes" else set()
        # After a view, or as what a sum starts from, the last reduction may be the root or come before it.
        landmarks = set.intersection(*(heads.landmarks_of(term) for term, _ in results))
        if any(map(heads.reduces, found)) or "view" in found:
            landmarks = landmarks - {"reduction"} if "view" not in found and results[0][0].kind == "reduce" else set()
        parameters = variant.pattern.signature.parameters
        scalars = {
            name: numbers.Scalar(kind not in (float, int), parameters[name].default == 1)
            for name, kind in variant.parameters.items()
            if is_scalar(kind)
        }
        variant.memo["lowered"] = Lowered(results, found, landmarks, scalars)
    return variant.memo["lowered"]


@dataclass
class Result:
    """A value that one of the pattern's results stands for. `order` transposes its `parts` into the pattern's order."""

    read: Read
    shape: list[Extent]  # as the pattern has it
    parts: list[Extent]
    order: list[int]

    def to_pattern(self, array: Array) -> Array:
        return array.reshape(self.parts).transpose(self.order).reshape(self.shape)

    def to_program(self, array: Array) -> Array:
        return array.reshape([self.parts[at] for at in self.order]).placed(self.order, self.parts)


@dataclass
class Match:
    variant: Variant
    program: Program
    arguments: dict[str, Any]
    dims: dict[str, Extent]
    types: dict[Any, Any]
    results: list[Result | None]
    covered: list[ir.Value]
    addend: Read | None  # what the result was accumulated into, for the epilogue to add


class Search:
    """`accepts` gives the reason, if any, against a match. With `addends`, a sum may start from any value."""

    def __init__(self, pattern: Pattern, accepts: Callable[[Match], str | None], addends: bool, cache: Any) -> None:
        self._pattern, self._accepts, self._addends, self._cache = pattern, accepts, addends, cache
        self.nearest: tuple[int, Differs] | None = None
        self.was_shared = False  # whether it found a match that other ops need a part of

    def at(self, value: ir.Value, head: str | None) -> Match | None:
        program = Program(self._cache)
        for variant in self._pattern.variants:
            if head not in lowered(variant).heads or 0 in program.shape(value):
                continue
            matcher = Matcher(program, lowered(variant).scalars)
            root = program.whole(value)
            try:
                found = next(self._matches(variant, matcher, root), None)
            except (GaveUp, RecursionError):
                reason = f"there are more than {MAX_STEPS} ways to read it"
                found, matcher.nearest = None, (MAX_STEPS, Differs(lowered(variant).results[0][0], root, reason))
            if found is not None:
                return found
            if matcher.nearest and (self.nearest is None or matcher.nearest[0] > self.nearest[0]):
                self.nearest = matcher.nearest
        return None

    def miss(self, root: ir.Operation) -> NoMatch | None:
        """The nearest, if any part of the pattern matched."""
        if self.nearest is None or not self.nearest[0]:
            return None
        progress, difference = self.nearest
        place = resolve(difference.program)[1].place or root
        return NoMatch(str(difference), place.location, difference.pattern.place, progress)

    def _matches(self, variant: Variant, matcher: Matcher, root: Read) -> Iterator[Match]:
        core = root.resolve()[1]
        ways: list[tuple[Term, Any]] = [(root, None)]
        if self._addends and core.detail == "accumulates" and core.name == "add" and len(root.resolve()[0]) == 1:
            ways.append((core.operands[1], core.operands[0]))
        numbered = range(len(variant.results))
        for first in numbered:
            for term, addend in ways if first == 0 else ways[:1]:  # only the first result has an epilogue
                for facts in self._result(variant, matcher, first, root, term, {"results": ()}):
                    for done in self._others(variant, matcher, [n for n in numbered if n != first], facts):
                        yield from self._solved(variant, matcher, done, addend)

    def _result(self, variant: Variant, matcher: Matcher, number: int, read: Read, term: Term, facts: Facts) -> Any:
        (wanted, index), spec = lowered(variant).results[number], variant.results[number]
        group = Group(wanted, read, index, read.index, in_order=spec.kind != "Strided")
        facts = {**facts, "results": (*facts["results"], read.value), ("result", number): (read, group), group: group}
        for done in matcher.equal(wanted, term, facts, (group,)):
            if (typed := matcher.typed(wanted, read, done, spec.element, dtype_of(read.value.type))) is not None:
                yield typed

    def _others(self, variant: Variant, matcher: Matcher, numbers: Sequence[int], facts: Facts) -> Iterator[Facts]:
        if not numbers:
            yield facts
            return
        for value in _nearby(facts):
            read = matcher.program.whole(value)
            for found in self._result(variant, matcher, numbers[0], read, read, facts):
                yield from self._others(variant, matcher, numbers[1:], found)
        if variant.results[numbers[0]].optional:
            yield from self._others(variant, matcher, numbers[1:], facts)

    def _solved(self, variant: Variant, matcher: Matcher, facts: Facts, addend: Read | None) -> Iterator[Match]:
        for solution in axes.solutions(matcher.program, facts, variant.tensors):
            stage = 1
            try:
                if isinstance(solution, Differs):
                    raise solution
                stage = 2
                match = _bound(variant, matcher.program, facts, solution, addend)
                stage = 3
                _require_private(matcher.program, facts)
                stage = 4
                if reason := self._accepts(match):
                    whole = of_kind(facts, Group)[0]
                    raise Differs(whole.pattern, whole.program, reason)
            except Differs as difference:
                matcher.note(facts, difference, stage)
                if stage == 3:
                    self.was_shared = True
                    return
            else:
                yield match


def _nearby(facts: Facts) -> list[ir.Value]:
    """Used tensors that are computed from what has matched."""
    values = [fact.program.value for fact in of_kind(facts, Covered)]
    values = [result for value in values for result in value.owner.operation.results]
    values += [read.value for use in of_kind(facts, Use) for read in tensor_reads(use.program)]
    found = list(dict.fromkeys(values))
    for value in found:
        if len(found) < _FURTHEST:
            found += [r for op in _walk.readers(value) for r in op.results if r not in found]
    tensors = [value for value in found if isinstance(value.type, ir.RankedTensorType) and _walk.producer(value)]
    block = facts["results"][0].owner.operation.block  # an op in a branch or a loop need not run once
    return [v for v in tensors if v not in facts["results"] and v.owner.operation.block == block and _walk.readers(v)]


def _bound(variant: Variant, program: Program, facts: Facts, solution: axes.Solution, addend: Read | None) -> Match:
    sizes, equations = program.sizes, [*solution.equations, *of_kind(facts, Equation)]

    def shape_of(several: list[list[Any]], spec: Any, p: Term, g: Term) -> list[Extent]:
        shape = [sizes.normal(total(axis.size for axis in own)) for own in several]
        equations.extend(Equation(p, g, extent(a), b, "a size of") for a, b in zip(spec.shape, shape, strict=True))
        if 0 in shape:
            raise Differs(p, g, "has an empty tensor")
        return shape

    arguments = dict(variant.parameters)
    types = {key[1]: dtype for key, dtype in facts.items() if isinstance(key, tuple) and key[0] == "type"}
    for name, (use, entry, several) in solution.operands.items():
        shape = shape_of(several, variant.tensors[name], use.pattern, use.program)
        dtype = types.get(element := variant.tensors[name].element, element)
        arguments[name] = entry.over([axis for own in several for axis in own], dtype).reshape(shape)
        if variant.tensors[name].kind == "Constant" and not arguments[name].is_constant:
            raise Differs(use.pattern, use.program, f"'{name}' is not a constant")
    results: list[Result | None] = [None] * len(variant.results)
    for number, spec in enumerate(variant.results):
        if ("result", number) in facts:
            read, group = facts["result", number]
            several = [axes.behind(index, [group], solution.choices) for index in group.wanted]
            own = axes.listed(sizes, read.index)
            order = [own.index(axis) for row in several for axis in row]
            shape = shape_of(several, spec, group.pattern, read)
            results[number] = Result(read, shape, [sizes.normal(axis.size) for axis in own], order)
    dims = numbers.bind_dims(equations, sizes)
    for check in of_kind(facts, Ratio):
        numbers.compare_later(check, dims, sizes)
    whole = of_kind(facts, Group)[0]
    for name in lowered(variant).scalars:
        value = facts.get(("scalar", name))
        value = numbers.substituted(value, dims, sizes) if isinstance(value, Factor) else value
        if value is None or (isinstance(value, Factor) and value.powers):
            raise Differs(whole.pattern, whole.program, f"has no constant for '{name}'")
        is_whole = variant.parameters[name] is int or not getattr(variant.parameters[name], "is_float", True)
        if isinstance(value, Factor) and is_whole and not float(value.number).is_integer():
            raise Differs(whole.pattern, whole.program, f"has {value.number} for '{name}', which is an integer")
        dtype = types.get(variant.parameters[name], variant.parameters[name])
        if isinstance(value, Read):
            scalar = wrap(value.value)
            arguments[name] = (scalar.astype(dtype) if isinstance(dtype, DType) else scalar).reshape(())
        elif getattr(dtype, "kind", "") == "uint":
            arguments[name] = int(value.number) % 2**dtype.bits
        else:
            arguments[name] = (int if is_whole else float)(value.number)
    covered = [fact.program.value for fact in of_kind(facts, Covered)]
    return Match(variant, program, arguments, dims, types, results, covered, addend)


def _require_private(program: Program, facts: Facts) -> None:
    covered = {fact.program.value.owner.operation: fact for fact in of_kind(facts, Covered)}
    results = facts["results"]

    def outsider(value: ir.Value, depth: int = 16) -> ir.Operation | None:
        """An op that needs the value, and would still do so after the rewrite."""
        for user in [] if value in results else _walk.readers(value):
            if user in covered or any(result in results for result in user.results):
                continue
            if not depth or not program.is_view(user):
                return user
            if (found := outsider(user.results[0], depth - 1)) is not None:
                return found
        return None

    for op, fact in covered.items():
        for value in op.results:
            if (user := outsider(value)) is not None:
                reason = f"its result is also needed by {user.name} at {_locations.describe(user.location)}"
                raise Differs(fact.pattern, resolve(fact.program)[1], reason)
