"""`pattern.replace_with(...)` as an ordinary rule. Only a compile with an op to look at loads the matcher."""

import functools
import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from iree_graft._dims import OPERATORS, Condition
from iree_graft._match_cache import MatchCache
from iree_graft._pattern.declaration import Pattern, Variant
from iree_graft._pattern.replacements import Replacement
from iree_graft._rules import Rule
from iree_graft._scope import NoMatch
from iree_graft.ops._bound import binding
from iree_graft.ops._extent import extent

_FAMILIES = ("linalg.", "iree_linalg_ext.", "tensor.pad", "tensor.extract_slice", "arith.", "math.")


@dataclass(frozen=True, eq=False)
class PatternRule(Rule):
    pattern: Pattern
    replacements: Mapping[str | None, Replacement]  # by kind of target; None is for any
    where: Any

    def roots_among(self, ops: Sequence[ir.Operation], cache: MatchCache) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(op.name for op in _candidates(ops, cache)))
        return names and tuple(dict.fromkeys((*names, "linalg.generic", "linalg.transpose")))  # rules make these

    def may_match(self, op: ir.Operation, cache: MatchCache) -> bool:
        from iree_graft._pattern import heads

        if (wanted := self.landmarks.get(heads.outline(op, cache).head)) is None:
            return False
        return not wanted or wanted <= heads.landmarks_before(op, cache)

    def explain(self, ops: Sequence[ir.Operation], cache: MatchCache, matched: bool) -> Iterable[NoMatch]:
        from iree_graft._pattern.shortfall import shortfalls

        return shortfalls(self, _candidates(ops, cache), cache, matched)

    @functools.cached_property
    def landmarks(self) -> dict[str | None, set[str]]:
        """For each head that the pattern can have, what must come shortly before it."""
        from iree_graft._pattern.finding import lowered

        found: dict[str | None, set[str]] = {}
        for variant in map(lowered, self.pattern.variants):
            found |= {head: variant.landmarks & found.get(head, variant.landmarks) for head in variant.heads}
        return found

    def objection(self, known: Mapping[str, Any]) -> str | None:
        """Why `where=` refuses a match with these dims and arguments, if it does."""
        if isinstance(self.where, Condition):
            with binding(known):
                holds = _holds(self.where)
            return None if holds else f"{self.where} {'does not hold' if holds is False else 'need not hold'}"
        if not callable(self.where):
            return None if self.where else "where= is false"
        names = inspect.signature(self.where).parameters
        if unknown := [name for name in names if name not in known]:
            raise self.pattern.error(f"where= takes '{unknown[0]}'; a match gives {', '.join(known)}")
        try:
            return None if self.where(**{name: known[name] for name in names}) else "where= is false"
        except NoMatch as refusal:
            return f"where= need not hold: {refusal}"

    def accepts(self, variant: Variant, sizes: Mapping[Any, int]) -> bool:
        """False if `where=` is a condition on dims that these sizes fail."""
        known = {getattr(dim, "name", dim): size for dim, size in sizes.items()}
        with binding(known):
            return not isinstance(self.where, Condition) or _holds(self.where) is not False


def _candidates(ops: Sequence[ir.Operation], cache: MatchCache) -> list[ir.Operation]:
    if "candidates" not in cache:
        cache["candidates"] = [op for op in ops if op.name.startswith(_FAMILIES) and _on_tensors(op)]
    return cache["candidates"]


def _on_tensors(op: ir.Operation) -> bool:
    is_step = len(op.results) > 0 and op.name not in ("arith.constant", "linalg.fill")
    return is_step and isinstance(op.results[0].type, ir.RankedTensorType)


def _holds(condition: Condition) -> bool | None:
    """None if it depends on run-time sizes."""
    if condition.symbol in ("&", "|"):
        sides, decisive = [_holds(condition.left), _holds(condition.right)], condition.symbol == "|"
        return decisive if decisive in sides else None if None in sides else not decisive
    difference = extent(condition.left) - extent(condition.right)
    return OPERATORS[condition.symbol](difference, 0) if isinstance(difference, int) else None


def make_rule(
    pattern: Pattern,
    replacement: Any = None,
    *,
    cpu: Any = None,
    vulkan: Any = None,
    where: Any = True,
    name: str | None = None,
    phase: str = "input",
) -> PatternRule:
    things = {None: replacement, "cpu": cpu, "vulkan": vulkan}
    replacements = {kind: Replacement(pattern, thing) for kind, thing in things.items() if thing is not None}
    if not isinstance(where, Condition | bool) and not callable(where):
        raise pattern.error(f"where= is a condition on dims, such as K % 4 == 0, or a function; not {where!r}")

    def apply(op: ir.OpView, rw: Any) -> None:
        from iree_graft._pattern.rewriting import rewrite

        rewrite(rule, op.operation, rw)

    rule = PatternRule(name or pattern.name, phase, pattern.defined_at, (), apply, pattern, replacements, where)
    return rule
