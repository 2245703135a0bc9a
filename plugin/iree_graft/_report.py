"""What a compile did: `module.report` and `--graft-report`."""

import json
from collections import Counter
from dataclasses import asdict, dataclass, field


@dataclass(frozen=True)
class Miss:
    """An op that a rule looked at and left. The nearest misses are those with the highest `progress`."""

    location: str
    reason: str
    pattern_line: str | None = None  # file:line of the part of the pattern that differed
    progress: int = 0


@dataclass
class RuleReport:
    """One rule or pass. For a pass, `matches` counts the ops that it ran on."""

    name: str
    phase: str
    defined_at: str
    matches: int = 0
    locations: list[str] = field(default_factory=list)
    misses: list[Miss] = field(default_factory=list)


@dataclass
class KernelReport:
    """One executable: a kernel at one signature."""

    name: str
    executable: str
    signature: str
    calls: int = 0


@dataclass
class Report:
    rules: list[RuleReport] = field(default_factory=list)
    kernels: list[KernelReport] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def matches(self, name: str) -> int:
        """How often the rule of that name matched."""
        counts = [rule.matches for rule in self.rules if rule.name == name]
        if not counts:
            raise KeyError(f"no rule is named '{name}'; there are {[rule.name for rule in self.rules]}")
        return sum(counts)

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"

    def __str__(self) -> str:
        lines = []
        for rule in self.rules:
            lines.append(f"{rule.name}: {_count(rule.matches, 'match', 'matches')}")
            for reason, count in Counter(miss.reason for miss in rule.misses).most_common(3):
                first = next(miss.location for miss in rule.misses if miss.reason == reason)
                lines.append(f"  left {_count(count, 'op', 'ops')}, the first at {first}: {reason}")
        lines += [f"kernel {k.name}({k.signature}): {_count(k.calls, 'call', 'calls')}" for k in self.kernels]
        lines += [f"note: {note}" for note in self.notes]
        return "\n".join(lines) or "no rules"


def _count(number: int, one: str, many: str) -> str:
    return f"{number} {one if number == 1 else many}"
