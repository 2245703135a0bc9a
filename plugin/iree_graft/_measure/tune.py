"""`tune`: searches the tunable parameters that a model's compile meets, one kernel signature after another."""

import itertools
import json
import math
import os
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from iree_graft._loading import RuleSpec, load_rules
from iree_graft._measure.timing import in_turns, turns
from iree_graft._module import Module
from iree_graft._report import Choice, Report, count
from iree_graft._rules import Step
from iree_graft._subject import Inputs, Subject
from iree_graft._tunable import Site, Tuning
from iree_graft._verify.model import try_guarded
from iree_graft.errors import CompileError, KernelError, RuleError, SignatureError, UsageError, VerifyError

_ALL_COMBINATIONS = 16  # with more than these, a kernel's parameters are searched one at a time
_GAIN = 1.01  # less is taken for noise


@dataclass(frozen=True)
class Candidate:
    site: str
    values: dict[str, Any]
    speedup: float | None = None  # of the whole model, over the best before it
    dropped: str | None = None  # why


@dataclass
class Tuned:
    """`tuning` is for `compile`. The times are the model's, in milliseconds, with the defaults and with it."""

    tuning: Tuning
    before: float
    after: float
    candidates: list[Candidate] = field(default_factory=list)

    def to_json(self) -> str:
        best = {site: chosen for (_, site), chosen in self.tuning.values.items()}
        tried = [asdict(candidate) for candidate in self.candidates]
        return json.dumps({"best": best, "before": self.before, "after": self.after, "tried": tried}, indent=2) + "\n"

    def __str__(self) -> str:
        lines = [f"dropped {c.site} with {_text(c.values)}: {c.dropped}" for c in self.candidates if c.dropped]
        lines += [f"{site}: {_text(chosen)}" for (_, site), chosen in self.tuning.values.items()]
        lines.append(
            f"{self.before:.3f} ms with the defaults, {self.after:.3f} ms tuned ({self.before / self.after:.2f}x), "
            f"after {count(len(self.candidates), 'candidate')}"
        )
        return "\n".join(lines)


def tune(
    model: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    rules: RuleSpec = "fast",
    inputs: Inputs = None,
    function: str | None = None,
    budget: float = math.inf,
    rounds: int = 3,
    seconds: float = 0.1,
    tolerance: float | None = None,
    **options: Any,
) -> Tuned:
    """Find the fastest values that give stock IREE's results, and add them to the file `output`.

    No candidate starts after `budget` seconds. The other arguments are as for `bench`.
    """
    from tqdm import tqdm

    deadline = time.monotonic() + budget
    kept = Tuning.load(output).values if output is not None and Path(output).exists() else {}
    if output is not None and not Path(output).absolute().parent.is_dir():
        raise UsageError(f"cannot write {output}: there is no such folder")
    search = _Search(Subject(model, inputs, function, **options), load_rules(rules), tolerance, rounds, seconds)
    done: set[tuple[Site, str]] = set()

    def remaining() -> list[tuple[Site, list[Choice]]]:
        """Asked anew each time: one choice may decide which other kernels are called."""
        return _groups([c for c in search.best.report.choices if ((c.target, c.site), c.name) not in done])

    with tqdm(desc="tuning", unit="candidate", disable=None, leave=False) as bar:
        while groups := remaining():
            bar.total = bar.n + sum(math.prod(len(c.choices) for c in group) - 1 for _, group in groups)
            site, group = groups[0]
            done |= {(site, choice.name) for choice in group}
            for values in itertools.product(*(choice.choices for choice in group)):
                if list(values) != [choice.value for choice in group] and time.monotonic() < deadline:
                    change = {choice.name: value for choice, value in zip(group, values, strict=True)}
                    bar.set_postfix_str(f"{site[1]}: {_text(change)}")
                    search.attempt(site, change)
                    bar.update()
    tuning = _tuning_of(search.best.report)
    if output is not None:
        Tuning({**kept, **tuning.values}).save(output)
    engines = {module: search.subject.engine(module) for module in (search.first, search.best)}
    times = list(in_turns(dict(zip("ab", engines.values(), strict=False)), rounds, seconds).values())
    return Tuned(tuning, times[0], times[-1], search.candidates)


class _Search:
    def __init__(
        self, subject: Subject, steps: list[Step], tolerance: float | None, rounds: int, seconds: float
    ) -> None:
        self.subject, self._steps, self._tolerance, self._timing = subject, steps, tolerance, (rounds, seconds)
        self.candidates: list[Candidate] = []
        self.first = self.best = subject.compile(steps)
        if not self.first.report.choices:
            raise UsageError("no rule that matched has a tunable parameter; declare one with iree_graft.tunable")
        if problem := self._problem(_tuning_of(self.first.report)):
            raise VerifyError(f"before any tuning, {problem}\n`graft verify MODEL` names the rule")

    def _problem(self, tuning: Tuning) -> str | None:
        """Between guard bands: a wrong candidate must not run in our own memory without them."""
        trial = try_guarded(self.subject, self._steps, self._tolerance, tuning=tuning)
        if [rule.matches for rule in trial.report.rules] != [rule.matches for rule in self.first.report.rules]:
            return "the rules no longer match the same ops"
        return trial.agreement.problem

    def attempt(self, site: Site, change: dict[str, Any]) -> None:
        values = _tuning_of(self.best.report).values
        tuning = Tuning({**values, site: {**values.get(site, {}), **change}})
        try:
            problem = self._problem(tuning)
            module = None if problem else self.subject.compile(self._steps, tuning=tuning)
        except (KernelError, CompileError, RuleError, SignatureError) as error:
            problem, module = str(error).partition("\n")[0], None
        self.candidates.append(Candidate(site[1], change, self._race(module) if module else None, problem))

    def _race(self, module: Module) -> float:
        times = turns({"best": self.subject.engine(self.best), "new": self.subject.engine(module)}, *self._timing)
        speedup = min(times["best"]) / min(times["new"])
        won = sum(new < best for best, new in zip(times["best"], times["new"], strict=True))
        if speedup > _GAIN and 2 * won > len(times["new"]):
            self.best = module
        return speedup


def _groups(choices: Sequence[Choice]) -> list[tuple[Site, list[Choice]]]:
    """The parameters that are searched together."""
    sites: dict[Site, list[Choice]] = {}
    for choice in choices:
        sites.setdefault((choice.target, choice.site), []).append(choice)
    return [
        (site, group)
        for site, own in sites.items()
        for group in ([own] if math.prod(len(c.choices) for c in own) <= _ALL_COMBINATIONS else [[c] for c in own])
    ]


def _tuning_of(report: Report) -> Tuning:
    """Every value, defaults too, so that a later change of a default does not change the compile."""
    values: dict[Site, dict[str, Any]] = {}
    for choice in report.choices:
        values.setdefault((choice.target, choice.site), {})[choice.name] = choice.value
    return Tuning(values)


def _text(values: Any) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
