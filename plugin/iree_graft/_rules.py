"""Rules and passes as users declare them."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, overload

from iree.compiler import ir

from iree_graft import _locations, _phases
from iree_graft._match_cache import MatchCache
from iree_graft.errors import RuleError, UsageError

OpKind = str | type[ir.OpView]


@dataclass(frozen=True, eq=False)
class Step:
    """Anything that can stand in a list of rules. Without a `phase` it runs at the compile's default."""

    name: str
    phase: str | None
    defined_at: str

    def __post_init__(self) -> None:
        try:
            if self.phase is not None:
                _phases.position(self.phase)
        except UsageError as error:
            raise RuleError(f"{self.defined_at}: '{self.name}': {error}") from None


@dataclass(frozen=True, eq=False)
class Rule(Step):
    """A rewrite pattern. Make one with `@rewrite`."""

    roots: tuple[str, ...]
    function: Callable[..., object]

    def roots_among(self, ops: Sequence[ir.Operation], cache: MatchCache) -> tuple[str, ...]:
        """The names to try it on, in a module of these ops, if it has no `roots`."""
        return tuple(dict.fromkeys(op.name for op in ops))

    def may_match(self, op: ir.Operation, cache: MatchCache) -> bool:
        """A quick test, before the function is called. `cache` lasts until the IR changes."""
        return True

    def explain(self, ops: Sequence[ir.Operation], cache: MatchCache, matched: bool) -> Iterable[Any]:
        """NoMatches for ops that `may_match` turned away, once the rule is done."""
        return ()


class Rules(list[Rule]):
    """The patterns of one PDL spec. At the top level of a rule file they count as its rules."""


@dataclass(frozen=True, eq=False)
class Pass(Step):
    """A Python pass. Make one with `@ir_pass`."""

    anchors: tuple[str, ...]
    function: Callable[..., object]


@dataclass(frozen=True, eq=False)
class Pipeline(Step):
    """Upstream passes. Make one with `pipeline`."""

    text: str


def op_names(kinds: Any) -> tuple[str, ...]:
    """The op names in a name, an op class, or a union or sequence of those."""
    if isinstance(kinds, str):
        return (kinds,)
    if hasattr(kinds, "OPERATION_NAME"):
        return (kinds.OPERATION_NAME,)
    members = kinds if isinstance(kinds, list | tuple) else getattr(kinds, "__args__", ())
    if not members:
        raise TypeError(f"{kinds!r} is neither an op class, such as arith.AddFOp, nor an op name")
    return tuple(name for member in members for name in op_names(member))


def _subject(function: Callable[..., object], given: Any, parameters: Sequence[str]) -> tuple[str, ...]:
    """The names of the ops that the function works on: `given`, or else its first annotation."""
    try:
        signature = inspect.signature(function)
        signature.bind(*parameters)
        if given is None:
            first = next(iter(signature.parameters.values()))
            given = inspect.signature(function, eval_str=True).parameters[first.name].annotation
            if given is first.empty:
                raise TypeError(f"annotate '{first.name}' with an op class, or give the decorator an op name")
        return op_names(given)
    except (TypeError, NameError, AttributeError) as error:
        wanted = f"{getattr(function, '__name__', function)}({', '.join(parameters)})"
        raise RuleError(f"{_locations.definition(function)}: expected {wanted}: {error}") from None


@overload
def rewrite(function: Callable[..., None], /) -> Rule: ...
@overload
def rewrite(
    *, root: OpKind | Sequence[OpKind] | None = None, phase: str | None = None, name: str | None = None
) -> Callable[[Callable[..., None]], Rule]: ...
def rewrite(function: Any = None, /, *, root: Any = None, phase: str | None = None, name: str | None = None) -> Any:
    """Declare `function(op, rw)` a rule for the ops that `root`, or else its first annotation, names.

    The rule matches if it changes something through `rw`. It runs after the phase named `phase`.
    """

    def declare(function: Callable[..., None]) -> Rule:
        roots = _subject(function, root, ("op", "rw"))
        return Rule(name or function.__name__, phase, _locations.definition(function), roots, function)

    return declare if function is None else declare(function)


@overload
def ir_pass(function: Callable[..., None], /) -> Pass: ...
@overload
def ir_pass(
    *, on: OpKind | Sequence[OpKind] = ..., phase: str | None = None, name: str | None = None
) -> Callable[[Callable[..., None]], Pass]: ...
def ir_pass(function: Any = None, /, *, on: Any = (), phase: str | None = None, name: str | None = None) -> Any:
    """Declare `function(op)` a pass that runs after `phase`: on the module, or on each op that `on` names."""

    def declare(function: Callable[..., None]) -> Pass:
        anchors = _subject(function, on or "builtin.module", ("op",))
        return Pass(name or function.__name__, phase, _locations.definition(function), anchors if on else (), function)

    return declare if function is None else declare(function)


def pipeline(text: str, *, phase: str | None = None, name: str | None = None) -> Pipeline:
    """Upstream passes to run among the rules, as in `pipeline("cse,util.func(canonicalize)")`."""
    caller = inspect.stack(context=0)[1]
    return Pipeline(name or text, phase, f"{caller.filename}:{caller.lineno}", text)
