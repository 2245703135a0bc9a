"""What a compile did: `module.report`, `--graft-report` and `graft explain`."""

import json
import linecache
from dataclasses import asdict, dataclass, field
from typing import Any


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

    def nearest(self) -> list[list[Miss]]:
        """The misses, grouped by cause: first those that got furthest, then the most common."""
        groups: dict[tuple[str, str | None], list[Miss]] = {}
        for miss in sorted(self.misses, key=lambda miss: -miss.progress):
            groups.setdefault((miss.reason, miss.pattern_line), []).append(miss)
        return sorted(groups.values(), key=lambda group: (-group[0].progress, -len(group)))


@dataclass
class KernelReport:
    """One executable: a kernel at one signature."""

    name: str
    executable: str
    signature: str
    calls: int = 0


@dataclass(frozen=True)
class Choice:
    """The value that a tunable parameter had, at one signature of its kernel or rule."""

    target: str
    site: str
    name: str
    choices: list[Any]
    value: Any
    is_tuned: bool


@dataclass(frozen=True)
class Mend:
    """Something that stock IREE would have got wrong."""

    kind: str
    location: str
    detail: str


@dataclass
class Report:
    rules: list[RuleReport] = field(default_factory=list)
    kernels: list[KernelReport] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    mends: list[Mend] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)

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
            lines.append(f"{rule.name}: {count(rule.matches, 'match', 'matches')}")
            for group in rule.nearest()[:3]:
                lines.append(f"  left {count(len(group), 'op')}, the first at {group[0].location}: {group[0].reason}")
                lines += [f"    pattern: {group[0].pattern_line}"] * bool(group[0].pattern_line)
        return "\n".join(lines + self._rest()) or "no rules"

    def explain(self, limit: int | None = 3) -> str:
        """The long form: where each rule matched, and its nearest misses. `limit` bounds each list."""
        lines = []
        for rule in self.rules:
            lines.append(f"{rule.name} ({rule.defined_at}): {count(rule.matches, 'match', 'matches')}")
            lines += [f"  matched at {some(rule.locations, limit)}"] * bool(rule.locations)
            groups = rule.nearest()
            for group in groups[:limit]:
                lines.append(f"  left {count(len(group), 'op')}: {group[0].reason}")
                lines.append(f"    at {some([miss.location for miss in group], limit)}")
                if place := group[0].pattern_line:
                    file, _, number = place.rpartition(":")
                    source = linecache.getline(file, int(number)).strip() if number.isdecimal() else ""
                    lines.append(f"    pattern {place}" + f": {source}" * bool(source))
            if limit is not None and (others := sum(map(len, groups[limit:]))):
                lines.append(f"  left {count(others, 'more op')} for other reasons")
        return "\n".join(lines + self._rest()) or "no rules"

    def _rest(self) -> list[str]:
        return [
            *(f"kernel {k.name}({k.signature}): {count(k.calls, 'call')}" for k in self.kernels),
            *(f"tunable {c.site}: {c.name}={c.value}{'' if c.is_tuned else ' (default)'}" for c in self.choices),
            *(f"mended {mend.kind} at {mend.location}: {mend.detail}" for mend in self.mends),
            *(f"note: {note}" for note in self.notes),
        ]


def count(number: int, one: str, many: str = "") -> str:
    return f"{number} {one if number == 1 else many or one + 's'}"


def some(places: list[str], limit: int | None) -> str:
    """The first few of the places, each once."""
    places = list(dict.fromkeys(places))
    rest = len(places) - len(places[:limit])
    return ", ".join(places[:limit]) + f" and {rest} more" * bool(rest)
