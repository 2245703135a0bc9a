"""Makes the bindings' methods that free ops safe to call from rules and passes.

The wrappers act only while users' code runs under `guarded`; anywhere else they call straight through.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._iree_compiler import OperationBase
from iree_graft._transaction import Misuse, Transaction, erase_now

_detach_now = ir.Operation.detach_from_parent


class Guard(Protocol):
    def erase(self, op: ir.Operation) -> None: ...
    def detach(self, op: ir.Operation) -> ir.OpView: ...


def _require_unused(op: ir.Operation) -> None:
    if users := [user for result in op.results for user in _walk.users(result)]:
        raise Misuse(f"cannot remove '{op.name}': '{users[0].name}' still uses it")


class RuleGuard:
    """In a rule, `op.erase()` means `rw.erase(op)`."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction

    @functools.cached_property
    def _graveyard(self) -> "PassGuard":
        graveyard = PassGuard(list(_walk.ancestors(self._transaction.root))[-1])
        self._transaction.actions.append(graveyard.finish)
        return graveyard

    def erase(self, op: ir.Operation) -> None:
        if self._transaction.is_new(op):
            self._graveyard.erase(op)
        else:
            self._transaction.remove(op, None)

    def detach(self, op: ir.Operation) -> ir.OpView:
        raise Misuse("a rule cannot detach an op; clone it and use rw.replace")


class PassGuard:
    """In a pass, an erased op leaves the module at once but is freed last, so that no handle dangles."""

    def __init__(self, module: ir.Operation) -> None:
        self._module = module
        self._yard = ir.Operation.create("builtin.module", regions=1, ip=False)
        self._graves = self._yard.regions[0].blocks.append()
        self._detached: list[ir.OpView] = []

    def erase(self, op: ir.Operation) -> None:
        if op == self._module or self.is_erased(op):
            raise Misuse(f"cannot erase '{op.name}': it is the module, or was already erased")
        _require_unused(op)
        self._graves.append(op)
        # It must stop using the module's values, or they could not be erased in turn.
        for inner in _walk.nested(op):
            for index, value in enumerate(inner.operands):
                inner.operands[index] = self._graves.add_argument(value.type, op.location)

    def detach(self, op: ir.Operation) -> ir.OpView:
        self._detached.append(_detach_now(op))  # Python would free it with its last handle
        return self._detached[-1]

    def is_erased(self, op: ir.Operation) -> bool:
        return self._yard in _walk.ancestors(op)

    def finish(self) -> None:
        """Free the erased ops, unless the module has come to use one of them."""
        lost = [op.operation for op in self._detached if not op.operation.attached]
        for op in lost + [op.operation for op in self._graves]:
            for value in (value for inner in _walk.nested(op) for value in inner.results):
                if user := next((u for u in _walk.users(value) if self._module in _walk.ancestors(u)), None):
                    for stray in lost + [op.operation for op in self._graves]:
                        self._module.regions[0].blocks[0].append(stray)
                    raise Misuse(f"'{user.name}' uses '{op.name}', which the pass erased or detached")
        for op in lost:
            self._graves.append(op)
        erase_now(self._yard)


_guard: ContextVar[Guard | None] = ContextVar("guard", default=None)


@functools.cache
def _install() -> None:
    def wrap(owner: Any, name: str, act: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        def method(*arguments: Any) -> Any:
            guard = _guard.get()
            return original(*arguments) if guard is None else act(guard, arguments[-1].operation)

        setattr(owner, name, method)

    wrap(OperationBase, "erase", lambda guard, op: guard.erase(op))
    wrap(ir.SymbolTable, "erase", lambda guard, op: guard.erase(op))
    wrap(OperationBase, "detach_from_parent", lambda guard, op: guard.detach(op))


@contextmanager
def guarded(guard: Guard | None) -> Iterator[None]:
    _install()
    token = _guard.set(guard)
    try:
        yield
    finally:
        _guard.reset(token)
