"""A model with and without its rules. If they differ, bisection finds the rule, and then the match."""

import bisect
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from iree_graft import _scope
from iree_graft._report import Report, count
from iree_graft._rules import Rule, Step
from iree_graft._subject import Subject, pass_over
from iree_graft._verify.compare import Agreement, compare_models
from iree_graft._verify.guard import Guards
from iree_graft._verify.result import Check, Failure
from iree_graft.errors import DeviceError


@dataclass(frozen=True)
class Trial:
    report: Report
    agreement: Agreement


def try_guarded(subject: Subject, steps: Sequence[Step], tolerance: float | None, **changes: Any) -> Trial:
    guards = Guards()
    module = guards.watch(subject.compile([*steps, guards.step], **changes))
    if not any(rule.matches for rule in module.report.rules):
        return Trial(module.report, Agreement())
    expected = subject.expected  # if stock IREE fails, no rule is at fault
    try:
        agreement = compare_models(subject.call(module), expected, tolerance)
    except DeviceError as error:
        agreement = Agreement(problem=str(error))
    return Trial(module.report, replace(agreement, problem=guards.take() or agreement.problem))


def check_model(subject: Subject, steps: Sequence[Step], tolerance: float | None) -> Check:
    is_file = isinstance(subject.model, os.PathLike) or (isinstance(subject.model, str) and "{" not in subject.model)
    check = Check(os.fspath(subject.model) if is_file else "the model", subject.target)
    steps = sorted(steps, key=subject.phase_of)  # as they run, and as the report lists them
    whole = try_guarded(subject, steps, tolerance)
    if not any(rule.matches for rule in whole.report.rules):
        return replace(check, skipped="no rule matched; `graft explain` says why")
    check = replace(check, cases=1, programs=1, error=whole.agreement.error)
    if whole.agreement.problem:
        active = [step for step, entry in zip(steps, whole.report.rules, strict=True) if entry.matches]
        check.failures.append(_blame(subject, active, tolerance, whole))
    return check


def _blame(subject: Subject, steps: list[Step], tolerance: float | None, whole: Trial) -> Failure:
    @functools.cache
    def trial(last: int, matches: int | None = None) -> Trial:
        if last == len(steps) - 1 and matches is None:
            return whole
        step = steps[last]
        step = _limited(step, matches) if isinstance(step, Rule) and matches is not None else step
        return try_guarded(subject, [*steps[:last], step], tolerance, require=())

    # Steps are added in order, because a later one may match only what an earlier one made.
    guilty = bisect.bisect(range(len(steps) - 1), False, key=lambda last: bool(trial(last).agreement.problem))
    step, found = steps[guilty], trial(guilty)
    case = f"declared at {step.defined_at}"
    if isinstance(step, Rule):
        places = [entry for entry in found.report.rules if entry.name == step.name and entry.matches][-1].locations
        good = bisect.bisect(range(1, len(places)), False, key=lambda n: bool(trial(guilty, n).agreement.problem))
        found = trial(guilty, good + 1) if good + 1 < len(places) else found
        case += f"\nfirst wrong at {places[good]}, number {good + 1} of {count(len(places), 'match', 'matches')}"
    return Failure(step.name, found.agreement.problem or "", case)


def _limited(rule: Rule, matches: int) -> Rule:
    """The rule, for its first few matches only."""
    made: list[None] = []

    def function(op: Any, rw: Any) -> object:
        if len(made) >= matches:
            pass_over(rw)
            return None
        _scope.current("a rule").on_commit(lambda: made.append(None))
        return rule.function(op, rw)

    return replace(rule, function=function)
