"""The staged compile behind the plugin flag, `graft` and Python: IREE's phases, with our steps between."""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from iree.compiler import ir

from iree_graft import _fixes, _onnx, _phases, _reflection
from iree_graft._apply import Printing, apply_rules
from iree_graft._iree_compiler import Invocation
from iree_graft._loading import suggest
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


class Failed(Exception):
    """IREE failed, and has emitted diagnostics that say why."""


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
) -> None:
    """Take the invocation's module through the plan. `declarations` receives its functions' signatures.

    `callbacks` receives the host kernels that the module calls. Without it, a whole compile cannot have any.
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
        _Progress(invocation, plan).run_to(plan.last)
        return

    scope = make_scope(invocation, report)
    scope.kernels = plan.kernels
    scope.callbacks = [] if callbacks is None else callbacks
    progress = _Progress(invocation, plan)
    offsets = _Offsets(invocation, scope, plan)
    try:
        for phase in _phases.PHASES[first : last + 1]:
            if steps := _steps_at(phase, plan, scope.module):
                progress.advance(phase)
                scope.phase = phase
                done = len(report.rules)
                apply_rules(scope, steps, plan.printing)
                if scope.callbacks and callbacks is None and plan.last == "end":
                    name = scope.callbacks[0].function.__name__
                    raise UsageError(f"'{name}' is a host kernel, which no .vmfb can hold; use `graft run` or Python")
                if phase == plan.last != "end":
                    _mark(scope.module, [entry.name for entry in report.rules[done:] if entry.matches])
            is_grafted = bool(scope.executables or scope.callbacks)  # if not, the output must stay stock IREE's
            if phase in _reflection.STEPS and (is_grafted or declarations is not None):
                progress.advance(phase)
                _reflection.STEPS[phase](scope.module, {} if declarations is None else declarations, is_grafted)
            offsets.visit(phase, progress)
            for fix in _fixes.after(phase, scope.module):
                progress.advance(phase)
                with scope.module.context, ir.Location.unknown():
                    fix(scope.module)
        progress.advance(_phases.PHASES[last])
    except Failed:
        if progress.at == "start":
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


class _Progress:
    """Runs IREE's phases, in as few pieces as the steps allow."""

    def __init__(self, invocation: Invocation, plan: Plan) -> None:
        self._invocation = invocation
        self._plan = plan
        self.at = plan.first

    def advance(self, phase: str) -> None:
        if phase != self.at:
            self.run_to(phase)

    def run_to(self, phase: str) -> None:
        plan = self._plan
        # When IREE resumes among the executable phases it dumps the earlier ones again, with later IR.
        resumed = plan.dump_folder and self.at != plan.first and self.at.startswith("executable")
        scratch = tempfile.mkdtemp() if resumed else ""
        self._invocation.set_dump_folder(scratch or plan.dump_folder)
        with self._linking():
            succeeded = self._invocation.run(self.at, phase, plan.mode)
        if scratch:
            for dump in Path(scratch).iterdir():
                if _phases.position(dump.suffixes[-2][1:]) > _phases.position(self.at):
                    shutil.move(dump, Path(plan.dump_folder, dump.name))
            shutil.rmtree(scratch)
        if not succeeded:
            raise Failed
        self.at = phase

    def _linking(self) -> contextlib.AbstractContextManager[None]:
        if _fixes.LIBRARIES not in self._invocation.module.attributes:
            return contextlib.nullcontext()
        if self._invocation.session.flag("iree-llvmcpu-system-linker-path"):
            raise UsageError("--iree-llvmcpu-system-linker-path would leave out the libraries that C kernels need")
        from iree_graft._outside import system

        return system.linking(self._invocation.module)


class _Offsets:
    """Calls the transforms that keep buffer offsets right, if the module has kernels that are not IREE's own."""

    def __init__(self, invocation: Invocation, scope: Scope, plan: Plan) -> None:
        self._invocation = invocation
        self._scope = scope
        self._plan = plan
        self._foreign = any("executable" in op.operation.name for op in scope.module.regions[0].blocks[0])

    def visit(self, phase: str, progress: _Progress) -> None:
        scope, plan = self._scope, self._plan
        # Passes and pipelines may have made executables too.
        self._foreign = self._foreign or bool(scope.executables) or any(entry.matches for entry in scope.report.rules)
        if not (self._foreign or plan.flatten_all) or not has_hal_phases(self._invocation.session):
            return
        from iree_graft import _offsets  # not needed, and not paid for, in a compile that rewrites nothing

        with scope.module.context, ir.Location.unknown():
            if phase == plan.first:
                _offsets.protect(scope.module)
            if phase == _offsets.PHASE:
                progress.advance(phase)
                scope.report.notes += _offsets.finalize(scope.module, flatten_all=plan.flatten_all)
