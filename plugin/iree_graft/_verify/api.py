"""`iree_graft.verify`."""

from collections.abc import Mapping, Sequence
from typing import Any

from iree_graft._devices import devices
from iree_graft._loading import RuleSpec, load_rules
from iree_graft._pattern.rule import PatternRule
from iree_graft._subject import Inputs, Subject
from iree_graft._verify.model import check_model
from iree_graft._verify.plan import Effort, check_names
from iree_graft._verify.result import Check, Failure, Verification
from iree_graft._verify.rule import check_rule
from iree_graft._verify.values import KINDS
from iree_graft.errors import UsageError, VerifyError


def verify(
    rules: RuleSpec = "fast",
    model: Any = None,
    *,
    target: str | Sequence[str] | None = None,
    tolerance: float | None = None,
    effort: float = 1,
    at: Mapping[str, Any] | Sequence[Mapping[str, Any]] = (),
    constants: Sequence[str] | None = None,
    values: Sequence[str] = tuple(KINDS),
    seed: int = 0,
    inputs: Inputs = None,
    function: str | None = None,
    **options: Any,
) -> Verification:
    """Check each rule against its pattern; or, given a model, the model against itself without the rules.

    Raises VerifyError, whose `result` is what would be returned, on a failure or if nothing could be checked.
    `target` is by default each one that has a device. `effort` scales the number of programs and cases.
    `at` gives one value or a list for some dims, type variables and parameters; with a list of those, each gets a
    static program of its own. `constants` names the tensors to make constant, and `values` the kinds of input to try.
    `inputs` and `function` are for a model. `options` are those of `compile`.
    """
    __tracebackhide__ = True  # for pytest
    steps = load_rules(rules)
    targets = _targets(target, options.get("device"))
    if tolerance is not None and not tolerance >= 0:
        raise UsageError(f"the tolerance cannot be {tolerance}")
    result = Verification()
    if model is not None:
        if at or constants is not None:
            raise UsageError("a model has its own sizes and constants; give its inputs instead")
        for name in targets:
            subject = Subject(model, inputs, function, target=name, **options)
            result.checks.append(check_model(subject, steps, tolerance))
    else:
        if inputs is not None or function is not None:
            raise UsageError("inputs and a function's name are for checking a model, and none is given")
        plan = _effort(effort, at, constants, values, seed)
        check_names([step for step in steps if isinstance(step, PatternRule)], plan)
        for step in steps:
            if isinstance(step, PatternRule):
                result.checks += _everywhere(
                    [check_rule(step, plan, tolerance, options | {"target": t}) for t in targets]
                )
            else:
                why = "it has no pattern to compare with; check it on a model"
                result.checks.append(Check(step.name, " and ".join(targets), skipped=why))
    if not result.ok:
        raise VerifyError(result)
    return result


def _everywhere(checks: list[Check]) -> list[Check]:
    """A rule may decline a target. But if it matches on none, it must not pass for checked."""
    if not any(check.cases or check.failures for check in checks):
        for check in (check for check in checks if check.is_declined):
            check.failures.append(Failure(check.subject, check.skipped or ""))
    return checks


def _targets(target: str | Sequence[str] | None, device: str | None) -> list[str]:
    if target is None and device is not None:
        return ["vulkan" if device.startswith("vulkan") else "cpu"]
    return [target] if isinstance(target, str) else list(target or dict.fromkeys(found.target for found in devices()))


def _effort(effort: float, at: Any, constants: Sequence[str] | None, values: Sequence[str], seed: int) -> Effort:
    settings = [
        {name: list(value) if isinstance(value, list | tuple | range) else [value] for name, value in entry.items()}
        for entry in ([at] if isinstance(at, Mapping) else at)
    ]
    kinds = [values] if isinstance(values, str) else list(values)
    if not 0 <= effort < float("inf"):
        raise UsageError(f"the effort is a number from 0 up, not {effort}")
    if not kinds or set(kinds) - KINDS.keys():
        raise UsageError(f"the kinds of values are {', '.join(KINDS)}; not {', '.join(kinds) or 'none'}")
    if empty := [name for entry in settings for name, choices in entry.items() if not choices]:
        raise UsageError(f"there are no values for {empty[0]}")
    return Effort(effort, settings, [constants] if isinstance(constants, str) else constants, kinds, seed)
