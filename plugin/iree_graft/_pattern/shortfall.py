"""Near misses at ops that `heads` spared a match."""

import itertools
from collections.abc import Iterator, Sequence

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._match_cache import MatchCache
from iree_graft._pattern import heads
from iree_graft._pattern.facts import describe
from iree_graft._pattern.finding import Lowered, Search, lowered
from iree_graft._pattern.matcher import GaveUp, Matcher
from iree_graft._pattern.rule import PatternRule
from iree_graft._scope import NoMatch
from iree_graft._view.algebra import constant
from iree_graft._view.program import Program
from iree_graft._view.terms import Term

_DEEPEST = 3  # steps back from the pattern's result
_MOST_TRIES = 8  # of each kind: every compile pays for them


def shortfalls(rule: PatternRule, ops: Sequence[ir.Operation], cache: MatchCache, matched: bool) -> Iterator[NoMatch]:
    lacking = {}
    for op in ops:
        wanted = rule.landmarks.get(heads.outline(op, cache).head)
        if wanted and (absent := wanted - heads.landmarks_before(op, cache)):
            lacking[op] = len(absent)
    for op in sorted(lacking, key=lacking.__getitem__)[:_MOST_TRIES]:
        search = Search(rule.pattern, lambda match: None, False, cache)
        if not search.at(op.results[0], heads.outline(op, cache).head) and (miss := search.miss(op)):
            yield miss
    if not matched:
        yield from _other_endings(lowered(rule.pattern.variants[-1]), ops, cache)


def _other_endings(variant: Lowered, ops: Sequence[ir.Operation], cache: MatchCache) -> Iterator[NoMatch]:
    """A large part of the pattern, from which the program goes on in another way."""
    step = variant.results[0][0]
    for _ in range(_DEEPEST):
        parts = [part for part in step.operands if _steps(part)]
        if step.kind != "map" or not parts:
            return
        step, outer = max(parts, key=_steps), step
        wanted = heads.of_term(step)
        roots = (op for op in ops if heads.outline(op, cache).head in wanted)
        for op in itertools.islice(roots, _MOST_TRIES):
            program = Program(cache)
            try:
                found = Matcher(program, variant.scalars).equal(step, program.whole(op.results[0]), {"results": ()}, ())
                facts = next(found, None)
            except GaveUp:
                continue
            if facts is not None and (user := _next_step(program, op.results[0])) is not None:
                own = describe(program.whole(user.results[0]).resolve()[1]) if len(user.results) else user.name
                if own != describe(outer):
                    reason = f"has {own}; the pattern has {describe(outer)}"
                    yield NoMatch(reason, user.location, outer.place, facts["progress"])
                    return


def _steps(term: Term) -> int:
    if "steps" not in term.memo:
        is_input = term.kind == "leaf" or constant(term) is not None
        term.memo["steps"] = 0 if is_input else 1 + sum(map(_steps, term.operands))
    return term.memo["steps"]


def _next_step(program: Program, value: ir.Value) -> ir.Operation | None:
    user = next(iter(_walk.readers(value)), None)
    while user is not None and program.is_view(user):
        user = next(iter(_walk.readers(user.results[0])), None)
    return user
