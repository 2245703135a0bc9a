"""One run of one rule: its changes are collected, checked, and made only once it has returned.

So no handle dangles while the rule runs, and a rule that gives up or errs leaves the IR as it was.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._locations import describe

# Bound now, before _guards wraps it.
erase_now = ir.Operation.erase


class Misuse(Exception):
    """The rule asked for a change that would break the IR."""


class Driver(Protocol):
    """MLIR's PatternRewriter, which keeps the greedy driver's worklist right."""

    def replace_op(self, op: ir.Operation, values: Sequence[ir.Value]) -> None: ...
    def erase_op(self, op: ir.Operation) -> None: ...


class NoDriver:
    """Makes the same changes where no driver is running."""

    def replace_op(self, op: ir.Operation, values: Sequence[ir.Value]) -> None:
        for result, value in zip(op.results, values, strict=True):
            result.replace_all_uses_with(value)
        erase_now(op)

    erase_op = staticmethod(erase_now)


def _named(op: ir.Operation) -> str:
    return f"'{op.name}' at {describe(op.location)}"


def location_of(diagnostic: ir.DiagnosticInfo) -> ir.Location:
    """The bindings give a diagnostic's location as the base class, which hides its file and line."""
    return ir.Location.from_attr(diagnostic.location.attr)


def verify(op: ir.Operation, what: str) -> None:
    try:
        op.verify()
    except ir.MLIRError as error:
        causes = "; ".join(f"{describe(location_of(d))}: {d.message}" for d in error.error_diagnostics)
        raise Misuse(f"{what}: {causes or error}") from None


def is_known(name: str) -> bool:
    """The codegen dialect exists only in Python."""
    return ir.Context.current.is_registered_operation(name) or name.startswith("codegen.")


def require_known(op: ir.Operation) -> None:
    """IREE's verifier lets a misspelled op through, and a later pass crashes on it."""
    if not is_known(op.name):
        raise Misuse(f"there is no op '{op.name}'")


class Transaction:
    def __init__(self, root: ir.Operation) -> None:
        self.root = root
        self._fingerprint = root.structural_hash()
        self.removed: dict[ir.Operation, list[ir.Value] | None] = {}  # op: its replacement, or None to erase it
        self.updates: list[tuple[ir.Operation, Any, Any, Any]] = []  # op, its operands or attributes, key, value
        self.actions: list[Callable[[], None]] = []
        self.covered: list[ir.Operation] = []  # the ops that a pattern matched
        self.is_final = False  # whether only new ops could turn this miss into a match
        self.handles: list[ir.Operation] = [root]
        # New ops wait in a detached block until the rule has matched.
        self._stage = ir.Operation.create("builtin.module", regions=1, ip=False, loc=root.location)
        self.block = self._stage.regions[0].blocks.append()

    @property
    def matched(self) -> bool:
        return bool(self.removed or self.updates)

    def is_new(self, op: ir.Operation) -> bool:
        return self._stage in _walk.ancestors(op)

    def remove(self, op: ir.Operation, values: list[ir.Value] | None) -> None:
        if op in self.removed:
            raise Misuse(f"{_named(op)} was already replaced or erased")
        if self.is_new(op):
            raise Misuse(f"'{op.name}' was built by this rule; leave it unused instead")
        if op != self.root and op in _walk.ancestors(self.root):
            raise Misuse(f"{_named(op)} contains the rule's root; make it the root instead")
        if op.has_trait(ir.IsTerminatorTrait):
            raise Misuse(f"{_named(op)} ends its block; change it with rw.update")
        self.removed[op] = values

    def abandon(self) -> None:
        """Drop the new ops."""
        if not self.matched and self.root.structural_hash() != self._fingerprint and len(self.block.operations) == 0:
            raise Misuse(f"the rule changed {_named(self.root)} without rw.replace, rw.erase or rw.update")
        if len(self.block.operations) == 0:
            return
        new = [op.operation for op in self.block]
        used = {user for op in new for result in op.results for user in _walk.users(result)}
        if stray := next((user for user in used if not self.is_new(user)), None):
            for op in new:  # they cannot be freed any more
                op.move_before(self.root)
            raise Misuse(f"the rule changed {_named(stray)} without rw.replace, rw.erase or rw.update")
        erase_now(self._stage)

    def restart(self) -> None:
        """Forget what the rule has built, before it has asked for any change."""
        for op in reversed([op.operation for op in self.block]):
            erase_now(op)
        self.actions.clear()
        self.covered.clear()

    def commit(self, driver: Driver, announce: Callable[[ir.Operation], bool]) -> None:
        """Make the changes, or raise Misuse and make none. `announce` picks the new ops to be matched next."""
        new = [op.operation for op in self.block]
        is_local = self._is_local(new)
        with self._tentatively(new, self.root if is_local else self._anchor(new) or self.root):
            self._check(new, (lambda value, op: True) if is_local else _walk.is_visible)
        for action in self.actions:
            action()
        touched = [op for top in new for op in _walk.nested(top)] + [update[0] for update in self.updates]
        for op in touched:
            if op not in self.removed and announce(op):
                _announce(op, driver)
        for op, values in self.removed.items():
            if values:
                # Through a stand-in, so that no op is freed before all uses have moved.
                with ir.InsertionPoint(op), op.location:
                    stand_in = _cast([result.type for result in op.results], [])
                for result, value in zip(op.results, stand_in.results, strict=True):
                    result.replace_all_uses_with(value)
                driver.replace_op(stand_in, values)
        self._erase_removed(driver)

    @contextmanager
    def _tentatively(self, new: list[ir.Operation], anchor: ir.Operation) -> Iterator[None]:
        """Put the new ops and the updates in place, and take them back if the checks fail."""
        for op in new:
            op.move_before(anchor)
        undo = []
        for _, holder, key, value in self.updates:
            undo.append((holder, key, holder[key] if isinstance(key, int) or key in holder else None))
            _assign(holder, key, value)
        try:
            yield
        except Misuse:
            for holder, key, value in reversed(undo):
                _assign(holder, key, value)
            for op in new:
                self.block.append(op)
            self.abandon()
            raise

    def _is_local(self, new: list[ir.Operation]) -> bool:
        """Whether only the root is replaced, from values that lead to it. Then all is in order, and we need
        not ask MLIR, which would number the block's ops anew after every rewrite.
        """
        if self.updates or any(values and op != self.root for op, values in self.removed.items()):
            return False
        ready = set(self.root.operands)
        for op in self.handles:  # a producer comes after the op that it was asked of
            if not ready.isdisjoint(op.results):
                ready.update(op.operands)
        for op in new:
            if len(op.regions) or not ready.issuperset(op.operands):
                return False
            ready.update(op.results)
        return ready.issuperset(self.removed.get(self.root) or ())

    def has_place(self) -> bool:
        """Whether the new ops can go after all that they need and before all that needs them."""
        return self._anchor([op.operation for op in self.block]) is not None

    def _anchor(self, new: list[ir.Operation]) -> ir.Operation | None:
        """New ops go before the root; or, if they need values that come later, before the op that they replace."""
        own = {op for top in new for op in _walk.nested(top)}
        needs = [v for op in own for v in op.operands if (_walk.producer(v) or v.owner.owner.operation) not in own]
        candidates = [self.root, *(op for op, values in self.removed.items() if values)]
        candidates += [update[0] for update in self.updates]
        for candidate in candidates:
            if all(_walk.is_visible(value, candidate) for value in needs) and self._reaches_users(candidate, own):
                return candidate
        return None

    def _reaches_users(self, anchor: ir.Operation, own: set[ir.Operation]) -> bool:
        for op, values in self.removed.items():
            for result, value in zip(op.results, values or (), strict=False):
                if _walk.producer(value) in own:
                    for user in self._staying(result):
                        peer = next((a for a in _walk.ancestors(user) if a.parent and a.block == anchor.block), None)
                        if peer is not None and peer.is_before_in_block(anchor):
                            return False
        return True

    def _is_removed(self, op: ir.Operation | None) -> bool:
        return any(ancestor in self.removed for ancestor in _walk.ancestors(op))

    def _staying(self, value: ir.Value) -> list[ir.Operation]:
        return [user for user in _walk.users(value) if not self._is_removed(user)]

    def _check(self, new: list[ir.Operation], is_visible: Callable[[ir.Value, ir.Operation], bool]) -> None:
        changed = new + [update[0] for update in self.updates]
        for op in (op for top in new for op in _walk.nested(top)):
            require_known(op)
            if any(not is_visible(value, op) for value in op.operands):
                raise Misuse(f"the new '{op.name}' uses a value that is not defined before it")
        for op, _, key, value in self.updates:
            if isinstance(key, int) and not is_visible(value, op):
                raise Misuse(f"the new operand of {_named(op)} is not defined before it")
        for op in changed:
            verify(op, f"'{op.name}' is not valid")
        for op, values in self.removed.items():
            for index, result in enumerate(op.results):
                staying = self._staying(result)
                if values is None:
                    if staying:
                        raise Misuse(f"cannot erase {_named(op)}: {_named(staying[0])} still uses it")
                elif self._is_removed(_walk.producer(values[index]) or values[index].owner.owner):
                    raise Misuse(f"the replacement for {_named(op)} is itself replaced or erased")
                elif late := next((user for user in staying if not is_visible(values[index], user)), None):
                    raise Misuse(f"the replacement for {_named(op)} is not defined before its use by {_named(late)}")

    def _erase_removed(self, driver: Driver) -> None:
        pending = [op for op in self.removed if not self._is_removed(op.parent)]
        while pending:  # users first
            waiting = []
            for op in reversed(pending):
                if any(_walk.users(result) for result in op.results):
                    waiting.append(op)
                else:
                    driver.erase_op(op)
            if len(waiting) == len(pending):
                raise Misuse("the erased ops use each other in a cycle")
            pending = waiting


def _assign(holder: Any, key: int | str, value: Any) -> None:
    if value is not None:
        holder[key] = value
    elif key in holder:
        del holder[key]


def _cast(types: list[ir.Type], values: list[ir.Value]) -> ir.Operation:
    return ir.Operation.create("builtin.unrealized_conversion_cast", types, values)


def _announce(op: ir.Operation, driver: Driver) -> None:
    """Put `op` on the driver's worklist, which the bindings do only for the users of a replaced op."""
    if len(op.operands):
        operand = op.operands[0]
        with ir.InsertionPoint(op), op.location:
            detour = _cast([operand.type], [])
        op.operands[0] = detour.result
        driver.replace_op(detour, [operand])
