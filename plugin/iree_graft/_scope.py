"""The state that rules, passes and kernels share during one compile."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from iree.compiler import ir

from iree_graft import _phases, _walk
from iree_graft._match_cache import MatchCache
from iree_graft._report import Report
from iree_graft.errors import KernelError, RuleError

if TYPE_CHECKING:
    from iree_graft._target import Target
    from iree_graft._transaction import Transaction


class NoMatch(Exception):
    """Ends the running rule without a change. The message is the reason.

    A pattern adds the op that differed, its own line, and how much of it had matched.
    """

    def __init__(
        self, reason: str, location: ir.Location | None = None, pattern_line: str | None = None, progress: int = 0
    ) -> None:
        super().__init__(reason)
        self.location = location
        self.pattern_line = pattern_line
        self.progress = progress


@dataclass
class Scope:
    """One module while it is compiled.

    `find_target` raises NoMatch where kernels cannot be placed.
    """

    module: ir.Operation
    find_target: Callable[[], "Target"]
    report: Report = field(default_factory=Report)
    phase: str = "input"
    transaction: "Transaction | None" = None  # of the rule that is running; None in a pass
    executables: set[str] = field(default_factory=set)  # the symbols of grafted kernels
    cache: dict[Hashable, Any] = field(default_factory=dict)
    step_cache: dict[Hashable, Any] = field(default_factory=dict)  # for what another step could invalidate
    match_cache: MatchCache = field(default_factory=MatchCache)
    kernels: tuple[Path, ...] = ()  # the files of --graft-kernels
    callbacks: list[Any] = field(default_factory=list)  # one for each host kernel that the module imports
    _deferred: list[Callable[[], None]] | None = None

    def on_commit(self, action: Callable[[], None]) -> None:
        """Do `action` if the running rule matches; in a pass, now."""
        if self._deferred is not None:
            self._deferred.append(action)
        elif self.transaction is not None:
            self.transaction.actions.append(action)
        else:
            action()

    @contextmanager
    def deferring(self) -> Iterator[list[Callable[[], None]]]:
        """Collect what `on_commit` is given, for IR that is built now and may be inserted by a later match."""
        outer, self._deferred = self._deferred, []
        try:
            yield self._deferred
        finally:
            self._deferred = outer

    def fresh_symbol(self, stem: str) -> str:
        """A symbol name that the module does not have, and that no later call returns."""
        if "symbols" not in self.step_cache:
            attributes = (op.attributes for op in self.module.regions[0].blocks[0])
            self.step_cache["symbols"] = {names["sym_name"].value for names in attributes if "sym_name" in names}
        taken = self.step_cache["symbols"]
        while True:
            self.cache["serial", stem] = serial = self.cache.get(("serial", stem), -1) + 1
            if (name := f"{stem}_{serial}") not in taken:
                taken.add(name)
                return name


_current: ContextVar[Scope | None] = ContextVar("scope", default=None)


def active() -> Scope | None:
    return _current.get()


def current(what: str) -> Scope:
    if (scope := active()) is None:
        raise RuleError(f"{what} works only inside a rule or a pass")
    return scope


def for_dispatch(what: str) -> Scope:
    """The current scope, if it is early enough for IREE to resolve a new dispatch's sizes."""
    scope = current(what)
    if _phases.position(scope.phase) > _phases.position("global-optimization"):
        raise KernelError(f"kernels can be called up to the phase global-optimization, and this is {scope.phase}")
    around = list(_walk.ancestors(scope.transaction.root))[1:] if scope.transaction else []
    if any("dispatch" in op.name or "executable" in op.name for op in around):
        raise NoMatch("the op is already inside a dispatch")
    return scope


@contextmanager
def entered(scope: Scope) -> Iterator[None]:
    token = _current.set(scope)
    try:
        yield
    finally:
        _current.reset(token)
