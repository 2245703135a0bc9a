"""`iree_graft.verify`."""

from collections.abc import Sequence
from typing import Any

from iree_graft._devices import devices
from iree_graft._loading import RuleSpec, load_rules
from iree_graft._subject import Inputs, Subject
from iree_graft._verify.model import check_model
from iree_graft._verify.result import Verification
from iree_graft.errors import VerifyError


def verify(
    rules: RuleSpec = "fast",
    model: Any = None,
    *,
    target: str | Sequence[str] | None = None,
    inputs: Inputs = None,
    function: str | None = None,
    tolerance: float | None = None,
    **options: Any,
) -> Verification:
    """Check each rule against its pattern; or, given a model, the model against itself without the rules."""
    __tracebackhide__ = True  # for pytest
    steps = load_rules(rules)
    result = Verification()
    for name in [target] if isinstance(target, str) else target or dict.fromkeys(d.target for d in devices()):
        result.checks.append(check_model(Subject(model, inputs, function, target=name, **options), steps, tolerance))
    if not result.ok:
        raise VerifyError(result)
    return result
