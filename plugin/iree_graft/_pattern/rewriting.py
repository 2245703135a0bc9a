"""One run of a pattern's rule: find the largest match at an op, build its replacement, and clear away the old ops."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from iree.compiler import ir

from iree_graft import _locations, _scope, _walk
from iree_graft._match_cache import MatchCache
from iree_graft._pattern import heads
from iree_graft._pattern.finding import Match, Result, Search
from iree_graft._pattern.replacements import Replacement
from iree_graft._pattern.rule import PatternRule
from iree_graft._rewriter import Rewriter
from iree_graft._scope import NoMatch
from iree_graft._transaction import Misuse
from iree_graft._view.program import Program
from iree_graft.errors import GraftError
from iree_graft.ops._array import Array, array
from iree_graft.ops._bound import binding
from iree_graft.ops._extent import total, unknown

if TYPE_CHECKING:
    from iree_graft._pattern.consumers import Chain

Absorb: TypeAlias = Callable[["Chain", bool], tuple[ir.Value, Any]]

_FURTHEST = 8  # ops after a match that a larger variant may end in


def rewrite(rule: PatternRule, op: ir.Operation, rw: Rewriter) -> None:
    cache = _scope.current("a pattern").match_cache
    rw.transaction.handles.clear()  # no user's code sees the root, and the cache may hold it
    # A rule that rewrites by an identity would match its own result.
    if isinstance(op.location, ir.NameLoc) and op.location.name_str == _mark(rule):
        return
    replacement = rule.replacements.get(rw.target.kind if rule.replacements.keys() - {None} else None)
    replacement = replacement or rule.replacements.get(None)
    addends = replacement is not None and replacement.takes_epilogue
    search = Search(rule.pattern, lambda match: rule.objection(_known(match)), addends, cache)
    values = [value for value in op.results if _walk.readers(value)]
    match = next(filter(None, (search.at(value, heads.outline(op, cache).head) for value in values)), None)
    if match is None:
        rw.transaction.is_final = not search.was_shared
        if (miss := search.miss(op)) is not None:
            raise miss
        return
    match = _largest(rule, search, match, cache)
    try:
        if replacement is None:
            raise NoMatch(f"there is no replacement for {rw.target.kind}")
        with ir.Location.name(_mark(rule), op.location):
            _with_epilogue(partial(_replace, match, replacement, rw), match.program, rw)
    except NoMatch as refusal:  # nothing comes nearer than a whole match
        raise NoMatch(str(refusal), None, rule.defined_at, 2 * match.variant.size + len(match.covered)) from None


def _mark(rule: PatternRule) -> str:
    """The name of its ops' locations, which an exporter's name for a node must not equal."""
    return f"graft:{rule.name}"


def _known(match: Match) -> dict[str, Any]:
    return {**match.dims, **{variable.__name__: dtype for variable, dtype in match.types.items()}, **match.arguments}


def _largest(rule: PatternRule, search: Search, match: Match, cache: MatchCache) -> Match:
    """The driver comes to the inner ops first, but the pattern's optional parts may follow them."""
    variants = rule.pattern.variants
    ends = rule.landmarks.keys()
    if (
        len(match.results) > 1
        or match.results[0] is None
        or (len(variants) == 1 and len(ends) == 1)
        or all(map(heads.reduces, ends))
    ):
        return match
    first = value = match.results[0].read.value
    for _ in range(_FURTHEST):
        users = _walk.readers(value)
        if len(users) != 1 or len(users[0].results) != 1 or heads.reduces(head := heads.outline(users[0], cache).head):
            break
        value = users[0].results[0]
        if head in ends and _walk.readers(value) and (larger := search.at(value, head)) and first in larger.covered:
            match = larger
    return match


def _with_epilogue(replace: Callable[[Absorb], None], program: Program, rw: Rewriter) -> None:
    """A kernel may be unable to store the type that the longest epilogue ends in. It then gets a shorter one."""
    equal, ends = dict(program.sizes.equal), []

    def longest(chain: "Chain", only_addend: bool) -> tuple[ir.Value, Any]:
        last, epilogue = chain.absorb(only_addend)
        ends.append(epilogue.dtype is not epilogue.source.dtype)
        return last, epilogue

    try:
        replace(longest)
    except (NoMatch, Misuse, GraftError):
        if not any(ends) or rw.transaction.matched:
            raise
        rw.transaction.restart()
        program.sizes.equal = equal
        replace(lambda chain, only_addend: chain.absorb(only_addend, any_type=False))


def _replace(match: Match, replacement: Replacement, rw: Rewriter, absorb: Absorb) -> None:
    from iree_graft._build.builder import Builder
    from iree_graft._operands import require_equal

    program, builder = match.program, Builder()
    known: dict[str, Any] = _known(match) | {"rw": rw, "needed": tuple(result is not None for result in match.results)}
    with binding(match.dims | match.types):
        wanted = list(match.variant.compute(match.arguments, match.dims, match.types)) if None in match.results else []
    wanted = [
        wanted[at]
        if result is None
        else Array("input", (), None, result.shape, match.types.get(spec.element, spec.element))
        for at, (result, spec) in enumerate(zip(match.results, match.variant.results, strict=True))
    ]
    olds = [None if result is None else result.read.value for result in match.results]
    taken = list(match.covered)
    if replacement.takes_epilogue:
        known["epilogue"], olds[0], absorbed = _epilogue(match, rw, absorb)
        if known["epilogue"].steps:
            wanted[0].dtype = known["epilogue"].dtype
        taken += absorbed
    rw.transaction.covered += (value.owner.operation for value in (*taken, *filter(None, olds)))
    for name in program.sizes.equal:  # the program could be called with sizes that do not agree
        message = f"sizes that must be equal differ, at {_locations.describe(ir.Location.current)}"
        require_equal(builder.size(unknown(name)), builder.size(program.sizes.normal(unknown(name))), message)
    with binding(match.dims | match.types):
        returned = replacement(known, wanted)
    made = list(returned) if isinstance(returned, tuple | list) else [returned]
    if len(made) != len(wanted):
        raise Misuse(f"the replacement gives {len(made)} result(s), and the pattern has {len(wanted)}")
    news = {}
    for result, old, new, like in zip(match.results, olds, made, wanted, strict=True):
        if result is not None and old is not None:
            news[old] = builder.value(_checked(builder, result, new, like).reshape(_shape(program, old)))
    _put_in_place(program, news, taken, rw)


def _shape(program: Program, value: ir.Value) -> list[Any]:
    return [program.sizes.normal(size) for size in program.shape(value)]


def _checked(builder: Any, result: Result, new: Any, like: Array) -> Array:
    from iree_graft._operands import require_equal

    if not isinstance(new, Array | ir.Value):
        raise Misuse(f"the replacement gives {new!r}, and the pattern has {like}")
    new = array(new, like.dtype)
    pairs = list(zip(new.shape, like.shape, strict=False))
    differs = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    if differs or new.ndim != like.ndim or new.dtype.mlir != like.dtype.mlir:
        raise Misuse(f"the replacement gives {new}, and the pattern has {like}")
    if total(new.shape) != total(like.shape):
        require_equal(builder.size(total(new.shape)), builder.size(total(like.shape)), f"a result is not {like}")
    return result.to_program(new)


def _epilogue(match: Match, rw: Rewriter, absorb: Absorb) -> tuple[Any, ir.Value, list[ir.Value]]:
    """For the first result; with the value that it gives, and the others that it takes in."""
    from iree_graft._pattern.consumers import Chain

    result = match.results[0]
    if result is None:
        raise NoMatch("the result that the epilogue is for is not used")
    chain = Chain(match.program, rw.target, result.read.value)
    if match.addend is not None and not chain.add(match.addend, result.read.index):
        raise NoMatch("the value that it accumulates into cannot be read in place")
    last, epilogue = absorb(chain, len(match.results) > 1)
    return epilogue.viewed(result.to_pattern), last, list(chain.positions)


def fuse(result: ir.Value, compute: Callable[[Any], Any], rw: Rewriter) -> None:
    from iree_graft._build.builder import Builder
    from iree_graft._pattern.consumers import Chain

    program = Program()

    def replace(absorb: Absorb) -> None:
        chain = Chain(program, rw.target, result)
        last, epilogue = absorb(chain, False)
        new = array(compute(epilogue))
        if new.dtype.mlir != epilogue.dtype.mlir:
            raise Misuse(f"the kernel gives {new}, and the epilogue {epilogue.dtype}")
        _put_in_place(program, {last: Builder().value(new.reshape(_shape(program, last)))}, list(chain.positions), rw)

    _with_epilogue(replace, program, rw)


def _put_in_place(program: Program, news: dict[ir.Value, ir.Value], taken: Sequence[ir.Value], rw: Rewriter) -> None:
    transaction = rw.transaction
    replaced = list(dict.fromkeys(value.owner.operation for value in news))
    for op in replaced:
        if any(value not in news and _walk.readers(value) for value in op.results):
            raise NoMatch(f"another result of {op.name} is needed too")
        rw.replace(op, [news[value] if value in news else _unused(op, value) for value in op.results])
    # What is left unused must go now, or it would match again.
    gone = set(replaced)

    def erase(op: ir.Operation, is_own: bool) -> bool:
        if op in gone or transaction.is_new(op) or not (is_own or program.is_view(op)):
            return op in gone
        if all(erase(user, user in own) for value in op.results for user in _walk.readers(value)):
            sized = [(user, value) for value in op.results for user in _walk.users(value) if user.name == "tensor.dim"]
            if all(_like(op, value) is not None for _, value in sized):
                for user, value in sized:
                    rw.update(user, operands={0: _like(op, value)})
                rw.erase(op)
                gone.add(op)
        return op in gone

    own = dict.fromkeys(value.owner.operation for value in taken)
    for op in own:
        erase(op, True)
    if not transaction.has_place():
        raise NoMatch("one of its results is used before the last of its operands is defined")


def _like(op: ir.Operation, result: ir.Value) -> ir.Value | None:
    """An earlier tensor with the result's sizes."""
    is_structured = op.name.startswith(("linalg.", "iree_linalg_ext."))
    like = op.operands[len(op.operands) - len(op.results) + result.result_number] if is_structured else None
    source = like and _walk.producer(like)
    return like if source is not None and source.name in ("tensor.empty", "linalg.fill") else None


def _unused(op: ir.Operation, result: ir.Value) -> ir.Value:
    if (like := _like(op, result)) is None:
        raise NoMatch(f"nothing can stand for the unused result of {op.name}")
    return like
