"""Runs rules and passes on a module, through MLIR's pattern drivers and pass manager."""

import functools
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from iree.compiler import ir, passmanager, rewrite

from iree_graft import _guards, _locations, _scope, _walk
from iree_graft._iree_compiler import invalidate
from iree_graft._report import Miss, RuleReport
from iree_graft._rewriter import Rewriter
from iree_graft._rules import Pass, Pipeline, Rule, Step
from iree_graft._scope import NoMatch, Scope
from iree_graft._transaction import Driver, Misuse, NoDriver, Transaction, is_known, require_known, verify
from iree_graft.errors import GraftError, KernelError, RuleError

# More rewrites than these allow are taken for a loop.
FREE_REWRITES = 10_000
REWRITES_PER_OP = 10


@dataclass(frozen=True)
class Printing:
    """Whether to dump the module around each step."""

    before: bool = False
    after: bool = False


def apply_rules(scope: Scope, steps: Sequence[Step], printing: Printing = Printing()) -> None:
    """Run the steps in order on `scope.module`, and add them to its report.

    A rule runs to a fixed point, together with the rules before it, before the next step starts:
    so the earlier rule wins even where the two have different roots.
    """
    scope.module.context.load_all_available_dialects()  # or patterns on unloaded dialects never match
    rules: list[_Applied] = []
    with scope.module.context, ir.Location.unknown(), _scope.entered(scope), ExitStack() as stack:
        stack.callback(scope.match_cache.forget)
        for step in steps:
            entry = RuleReport(step.name, scope.phase, step.defined_at)
            scope.report.rules.append(entry)
            scope.step_cache.clear()
            _print(scope.module, "Before", step, printing.before)
            if isinstance(step, Rule):
                _check_names(step, step.roots)
                if not step.roots:
                    step = replace(step, roots=step.roots_among(_ops(scope), scope.match_cache))
                rules.append(_Applied(step, entry))
                if step.roots:
                    _as_pass(scope, step, _Rewriting(scope, rules).run)
                    if entry.matches:
                        scope.match_cache.forget(())  # the driver has erased dead ops since
                    for number, reason in enumerate(step.explain(_ops(scope), scope.match_cache, bool(entry.matches))):
                        rules[-1].note((number, ""), reason, reason.location)
            elif isinstance(step, Pass):
                _check_names(step, step.anchors)
                _as_pass(scope, step, functools.partial(_run_pass, scope, step, entry))
            elif isinstance(step, Pipeline):
                _run_pipeline(scope, step)
                entry.matches = 1
            if not isinstance(step, Rule):
                scope.match_cache.forget()
                for applied in rules:
                    applied.settled.clear()
            _print(scope.module, "After", step, printing.after)
    for applied in rules:
        applied.entry.misses = [Miss(_locations.describe(at), *rest) for at, *rest in applied.misses.values()]


def _ops(scope: Scope) -> list[ir.Operation]:
    if "ops" not in scope.match_cache:
        scope.match_cache["ops"] = _walk.nested(scope.module)[1:]
    return scope.match_cache["ops"]


def _print(module: ir.Operation, when: str, step: Step, wanted: bool) -> None:
    if wanted:
        print(f"// -----// IR Dump {when} {step.name} (iree-graft) //----- //\n{module}", file=sys.stderr, flush=True)


def _check_names(step: Step, names: Sequence[str]) -> None:
    for name in names:
        if not is_known(name):
            raise RuleError(f"{step.defined_at}: '{step.name}' is for '{name}', and there is no such op")


def _as_pass(scope: Scope, step: Step, action: Callable[[], None]) -> None:
    errors: list[BaseException] = []

    def run(module: ir.Operation, handle: passmanager.ExternalPass) -> None:
        try:
            action()
        except BaseException as error:  # nothing may unwind through MLIR's frames
            errors.append(error)

    manager = passmanager.PassManager("any")
    manager.enable_verifier(False)  # steps verify what they change, and can say whose fault it is
    manager.add(run, name=step.name)
    manager.run(scope.module)
    del manager  # the error's traceback would hold it, in a cycle that the collector cannot see
    if errors:
        raise errors.pop()


def _failure(step: Step, error: BaseException, subject: str) -> BaseException:
    """What to raise for an exception from a step: it names the user's line and the op."""
    if not isinstance(error, Exception | SystemExit):
        return error
    kind = "rule" if isinstance(step, Rule) else "pass"
    place = _locations.blame(error) or getattr(error, "spec_line", None)
    where = f"{place[0]}:{place[1]}" if place else step.defined_at
    failure: GraftError
    if isinstance(error, KernelError):
        failure = KernelError(f"{error}\n  called by {kind} '{step.name}' ({where}) on {subject}")
    else:
        cause = str(error) if isinstance(error, Misuse | NoMatch | GraftError) else f"{type(error).__name__}: {error}"
        quote = _locations.quote(*place) if place else ""
        failure = RuleError(f"{where}: {kind} '{step.name}' failed on {subject}: {cause}{quote}")
    failure.__cause__ = None if isinstance(error, Misuse | NoMatch) else error
    return failure


def _subject(name: str, location: ir.Location) -> str:
    return f"'{name}' at {_locations.describe(location)}"


def _require_none(result: object) -> None:
    if result is not None:
        raise Misuse(f"it returned {result!r}; it must return nothing (a rule matches by changing the IR through rw)")


def _run_pipeline(scope: Scope, step: Pipeline) -> None:
    try:
        manager = passmanager.PassManager(scope.module.name)
        manager.add(step.text)
        manager.run(scope.module)
    except (ValueError, ir.MLIRError) as error:
        raise RuleError(f"{step.defined_at}: pipeline '{step.text}' failed: {error}") from None


def _run_pass(scope: Scope, step: Pass, entry: RuleReport) -> None:
    # We visit the anchors ourselves: MLIR aborts on a Python pass that is nested under another op.
    before = _walk.nested(scope.module)
    anchors = [op for op in before if op.name in step.anchors] if step.anchors else [scope.module]
    names = {op.name for op in before}
    guard = _guards.PassGuard(scope.module)
    subject = _subject(scope.module.name, scope.module.location)
    try:
        try:
            for op in anchors:
                if not guard.is_erased(op):
                    subject = _subject(op.name, op.location)
                    entry.matches += 1
                    with op.location, _guards.guarded(guard):
                        _require_none(step.function(op.opview))
        finally:
            guard.finish()
        for op in _walk.nested(scope.module):
            if op.name not in names:
                require_known(op)
        verify(scope.module, "it left invalid IR")
    except BaseException as error:
        raise _failure(step, error, subject)  # noqa: B904 (it has chosen its cause)


class _Applied:
    """A rule, and what it has done in this phase."""

    def __init__(self, rule: Rule, entry: RuleReport) -> None:
        self.rule = rule
        self.entry = entry
        self.misses: dict[tuple[int, str], tuple[Any, ...]] = {}  # the last for each op
        self.settled: set[int] = set()  # ops where it cannot match before there are new ones to look at

    def note(self, key: tuple[int, str], reason: NoMatch, location: ir.Location) -> None:
        self.misses[key] = (reason.location or location, str(reason), reason.pattern_line, reason.progress)


class _Rewriting:
    """Takes the last of `rules` to a fixed point."""

    def __init__(self, scope: Scope, rules: Sequence[_Applied]) -> None:
        self._scope = scope
        self._rules = rules
        self._roots = {root for applied in rules for root in applied.rule.roots}
        self._error: BaseException | None = None
        self._first: Transaction | None = None
        self._count = 0
        self._has_run = False
        self._last: tuple[str, ir.Location] | None = None

    def run(self) -> None:
        module, newest = self._scope.module, self._rules[-1]
        # The greedy driver also drops dead ops. So that a rule that never matches leaves
        # the module untouched, a plain walk looks for the first match.
        rewrite.walk_and_apply_patterns(module, self._patterns([newest], self._probe))
        if self._first is not None:
            self._guard(newest, self._first.root, functools.partial(self._commit, newest, self._first, NoDriver()))
            config = rewrite.GreedyRewriteConfig()
            config.enable_folding = config.enable_constant_cse = False
            config.region_simplification_level = rewrite.GreedySimplifyRegionLevel.DISABLED
            config.use_top_down_traversal = True
            config.max_iterations = -1  # _commit has its own limit, and can name the rule
            rewrite.apply_patterns_and_fold_greedily(module, self._patterns(self._rules, self._rewrite), config)
        if self._error is not None:
            raise self._error
        if self._last is not None and self._has_run:  # a rule can reach, and spoil, any op
            try:
                verify(module, "the module is invalid, and this was the last op that the rule saw")
            except Misuse as error:
                raise _failure(newest.rule, error, _subject(*self._last)) from None

    def _patterns(self, rules: Sequence[_Applied], act: Callable[..., bool]) -> rewrite.FrozenRewritePatternSet:
        def callback(applied: _Applied, op: ir.OpView, driver: Driver) -> bool:
            root = op.operation
            if hash(root) in applied.settled:
                return True
            # To MLIR, True means that the pattern did not match.
            return not self._guard(applied, root, functools.partial(act, applied, root, driver))

        patterns = rewrite.RewritePatternSet()
        for index, applied in enumerate(rules):
            for root in applied.rule.roots:
                patterns.add(root, functools.partial(callback, applied), benefit=len(rules) - index)
        return patterns.freeze()

    def _guard(self, applied: _Applied, root: ir.Operation, action: Callable[[], bool]) -> bool:
        """Keep the first error for later, since nothing may unwind through MLIR's frames."""
        if self._error is not None:
            return False
        self._last = (root.name, root.location)
        try:
            return action()
        except BaseException as error:
            self._error = _failure(applied.rule, error, _subject(*self._last))
            return False

    def _probe(self, applied: _Applied, root: ir.Operation, driver: Driver) -> bool:
        if self._first is None:
            self._first = self._attempt(applied, root)  # committed later: the walk cannot survive erasures
        return False

    def _rewrite(self, applied: _Applied, root: ir.Operation, driver: Driver) -> bool:
        transaction = self._attempt(applied, root)
        return transaction is not None and self._commit(applied, transaction, driver)

    def _attempt(self, applied: _Applied, root: ir.Operation) -> Transaction | None:
        scope = self._scope
        if not applied.rule.may_match(root, scope.match_cache):
            applied.settled.add(hash(root))
            return None
        if scope.executables and self._is_in_kernel(root):
            return None
        self._has_run = True
        key = (hash(root), root.name)
        applied.misses.pop(key, None)
        scope.transaction = transaction = Transaction(root)
        matched = False
        try:
            with ir.InsertionPoint(transaction.block), root.location, _guards.guarded(_guards.RuleGuard(transaction)):
                _require_none(applied.rule.function(root.opview, Rewriter(scope, transaction)))
            matched = transaction.matched
        except NoMatch as reason:
            applied.note(key, reason, root.location)
        finally:
            scope.transaction = None
            if not matched:
                transaction.abandon()
                applied.settled |= {key[0]} if transaction.is_final else set()
                _retire(transaction)
        return transaction if matched else None

    def _commit(self, applied: _Applied, transaction: Transaction, driver: Driver) -> bool:
        root = transaction.root
        location = _locations.describe(root.location)
        self._count += 1
        if self._count > self._limit:  # first asked for now, before a loop has made the module grow
            transaction.abandon()
            raise Misuse(f"it still matches after {self._limit} rewrites; it matches its own output or undoes a rule")
        for op in transaction.covered:  # it is not a miss if a larger match took it in
            applied.misses.pop((hash(op), op.name), None)
        # A pattern's rule changes no op that stays, so only its new ops need a fresh look.
        new = [op for top in transaction.block for op in _walk.nested(top.operation)] if transaction.covered else None
        self._scope.match_cache.forget(new)
        if new is None or any(op.name in self._roots and _has_tensor(op) for op in new):
            for other in self._rules:
                other.settled.clear()
        transaction.commit(driver, lambda op: op.name in self._roots)
        _retire(transaction)
        applied.entry.matches += 1
        applied.entry.locations.append(location)
        return True

    @functools.cached_property
    def _limit(self) -> int:
        return FREE_REWRITES + REWRITES_PER_OP * len(_walk.nested(self._scope.module))

    def _is_in_kernel(self, op: ir.Operation) -> bool:
        *_, top, _ = op, *_walk.ancestors(op)
        return "sym_name" in top.attributes and top.attributes["sym_name"].value in self._scope.executables


def _has_tensor(op: ir.Operation) -> bool:
    return any(isinstance(result.type, ir.ShapedType) for result in op.results)


def _retire(transaction: Transaction) -> None:
    """The driver may free these ops at any time, so a handle that the rule kept must raise when used."""
    for handle in transaction.handles:
        invalidate(handle)
