"""What `verify` found."""

import json
import math
from dataclasses import asdict, dataclass, field

from iree_graft._report import count


@dataclass(frozen=True)
class Failure:
    rule: str
    problem: str
    case: str = ""  # the smallest that was found, or the place in the model
    values: str = ""  # of a small case: its inputs and results


@dataclass
class Check:
    """One rule against its pattern, or one model against itself, on one target."""

    subject: str
    target: str
    cases: int = 0
    programs: int = 0
    error: float = 0.0  # the largest in an ordinary case, relative to the largest value
    kernels: list[str] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    skipped: str | None = None  # why there were no cases
    is_declined: bool = False  # whether that is because the rule matched none

    def __str__(self) -> str:
        title = f"{self.subject} on {self.target}"
        if not self.failures and self.skipped:
            return f"skip  {title}: {self.skipped}"
        if not self.failures:
            extent = f"{count(self.cases, 'case')} in {count(self.programs, 'program')}"
            extent += f" with {', '.join(self.kernels)}" * bool(self.kernels)
            return f"ok    {title}: {extent}; largest error {self.error:.1e}"
        lines = []
        for failure in self.failures:
            culprit = f"the rule '{failure.rule}' is at fault: " * (failure.rule not in ("", self.subject))
            lines.append(f"FAIL  {title}: {culprit}{failure.problem}")
            lines += [f"      {line}" for line in (*failure.case.splitlines(), *failure.values.splitlines())]
        return "\n".join(lines)


@dataclass
class Verification:
    checks: list[Check] = field(default_factory=list)

    @property
    def failures(self) -> list[Failure]:
        return [failure for check in self.checks for failure in check.failures]

    @property
    def ok(self) -> bool:
        """Checking nothing is no success."""
        return not self.failures and any(check.cases for check in self.checks)

    def to_json(self) -> str:
        checks = [asdict(check) | {"error": finite(check.error)} for check in self.checks]
        return json.dumps({"ok": self.ok, "checks": checks}, indent=2) + "\n"

    def __str__(self) -> str:
        return "\n".join([*map(str, self.checks), *["FAIL  nothing was checked"] * (not self.ok and not self.failures)])


def finite(number: float) -> float | None:
    """JSON has no infinity."""
    return number if math.isfinite(number) else None
