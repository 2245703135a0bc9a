"""The staged compile behind the plugin flag, `graft` and Python: IREE's phases, with our steps between."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from iree.compiler import ir

from iree_graft import _hooks, _onnx, _phases
from iree_graft._apply import Printing, apply_rules
from iree_graft._iree_compiler import Invocation
from iree_graft._loading import suggest
from iree_graft._progress import Failed as Failed
from iree_graft._progress import Progress
from iree_graft._report import Report
from iree_graft._rules import Step
from iree_graft._scope import NoMatch, Scope
from iree_graft._target import (
    SeveralTargets,
    Target,
    converted_at_input,
    find_devices,
    has_hal_phases,
    targets_of,
)
from iree_graft._transaction import Transaction
from iree_graft.errors import RuleError, UsageError

# Left on a module that stops where steps have run, so that resuming does not run them again.
_APPLIED = "graft.applied"


@dataclass(frozen=True)
class Plan:
    """What to do to a module."""

    steps: Sequence[Step] = ()
    default_phase: str = "input"
    flatten_all: bool = False
    first: str = "start"  # --compile-from
    last: str = "end"  # --compile-to
    mode: str = "std"  # --compile-mode
    dump_folder: str = ""
    printing: Printing = field(default_factory=Printing)
    kernels: tuple[Path, ...] = ()  # from `kernel_files`

    def phase_of(self, step: Step) -> str:
        return step.phase or self.default_phase


def kernel_files(paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> tuple[Path, ...]:
    """The files of `--graft-kernels`, checked."""
    if not paths:
        return ()
    from iree_graft._outside.objects import checked_files

    return checked_files([paths] if isinstance(paths, str | os.PathLike) else paths)


def check_required(names: Sequence[str], steps: Sequence[Step], report: Report | None = None) -> None:
    """Fail unless each name is a rule's and, given a report, that rule matched."""
    for name in names:
        known = [step.name for step in steps]
        if name not in known:
            raise UsageError(f"the required rule '{name}' is not among the rules; {suggest(name, known)}")
        entries = [entry for entry in report.rules if entry.name == name] if report else []
        if report and not any(entry.matches for entry in entries):
            detail = Report(entries) if entries else "its phase is outside this compile"
            raise RuleError(f"the required rule '{name}' did not match\n{detail}")


def make_scope(invocation: Invocation, report: Report) -> Scope:
    """The scope for the invocation's module. Its target is looked up when first asked for."""
    session, module = invocation.session, invocation.module

    devices = functools.cache(lambda: find_devices(session, module))

    @functools.cache
    def lookup(device: str | None, phase: str) -> list[Target]:
        if not has_hal_phases(session):
            raise NoMatch("kernels need an asynchronous --iree-execution-model")
        converted = converted_at_input(session) if phase == "start" else {}
        return [replace(found, absent={**found.absent, **converted}) for found in targets_of(devices(), device)]

    @functools.lru_cache(maxsize=1)
    def place(transaction: Transaction) -> str | None:
        from iree_graft._placement import device_of

        return device_of(transaction.root)

    def target() -> Target:
        found = lookup(place(scope.transaction) if scope.transaction and len(devices()) > 1 else None, scope.phase)
        if len(found) > 1:
            raise SeveralTargets(found)
        return found[0]

    scope = Scope(module, target, report)
    return scope


def run(
    invocation: Invocation,
    plan: Plan,
    report: Report,
    declarations: dict[str, str] | None = None,
    callbacks: list[Any] | None = None,
    after_rules: Callable[[Scope], None] | None = None,
) -> None:
    """Take the invocation's module through the plan. `declarations` receives its functions' signatures.

    `callbacks` receives the host kernels that the module calls. Without it, a whole compile cannot have any.
    `after_rules` is called once the last rule has run.
    """
    first, last = _phases.position(plan.first), _phases.position(plan.last)
    if plan.mode == "precompile":
        last = min(last, _phases.position("global-optimization"))
    if plan.mode in ("vm", "hal-executable") or first >= last:  # no phases to stop between
        if plan.steps:
            report.notes.append("no rules ran: this compile has no phases")
        if plan.mode == "hal-executable":  # its bindings have their offsets already
            from iree_graft._offsets import finalize

            with invocation.module.context, ir.Location.unknown():
                report.notes += finalize(invocation.module, flatten_all=False)
        Progress(invocation, plan).run_to(plan.last)
        return

    scope = make_scope(invocation, report)
    scope.kernels = plan.kernels
    scope.callbacks = [] if callbacks is None else callbacks
    job = _hooks.Job(Progress(invocation, plan), scope, declarations)
    phases = _phases.PHASES[first : last + 1]
    last_with_steps = next((p for p in reversed(phases) if p in map(plan.phase_of, plan.steps)), plan.first)
    try:
        for phase in phases:
            if steps := _steps_at(phase, plan, scope.module):
                job.progress.advance(phase)
                scope.phase = phase
                done = len(report.rules)
                apply_rules(scope, steps, plan.printing)
                if scope.callbacks and callbacks is None and plan.last == "end":
                    name = scope.callbacks[0].function.__name__
                    raise UsageError(f"'{name}' is a host kernel, which no .vmfb can hold; use `graft run` or Python")
                if phase == plan.last != "end":
                    _mark(scope.module, [entry.name for entry in report.rules[done:] if entry.matches])
            if after_rules and phase == last_with_steps:
                after_rules(scope)
            _hooks.run_after(phase, job)
        job.progress.advance(phases[-1])
    except Failed:
        if job.progress.at == "start":
            _onnx.explain_old_opset(scope.module)
        raise
    finally:
        scope.cache.clear()  # its handles would keep the context from being freed
        scope.step_cache.clear()


def _steps_at(phase: str, plan: Plan, module: ir.Operation) -> list[Step]:
    applied = set()
    if phase == plan.first and _APPLIED in module.attributes:
        applied = {name.value for name in module.attributes[_APPLIED]}
        del module.attributes[_APPLIED]
    return [step for step in plan.steps if plan.phase_of(step) == phase and step.name not in applied]


def _mark(module: ir.Operation, names: list[str]) -> None:
    if names:
        with module.context:
            module.attributes[_APPLIED] = ir.ArrayAttr.get([ir.StringAttr.get(name) for name in names])
