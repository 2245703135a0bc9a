"""`bench`: a model with and without its rules, timed in turns."""

import json
import statistics
from dataclasses import asdict, dataclass
from typing import Any

from iree_graft._loading import RuleSpec, load_rules
from iree_graft._measure.timing import turns
from iree_graft._report import count
from iree_graft._subject import Inputs, Subject
from iree_graft._verify.compare import compare_models
from iree_graft.errors import VerifyError


@dataclass(frozen=True)
class Benchmark:
    """`stock` and `grafted` have the fastest call of each turn, in milliseconds."""

    target: str
    matches: dict[str, int]
    error: float
    stock: list[float]
    grafted: list[float]

    @property
    def speedup(self) -> float:
        return min(self.stock) / min(self.grafted)

    def to_json(self) -> str:
        return json.dumps(asdict(self) | {"speedup": self.speedup}, indent=2) + "\n"

    def __str__(self) -> str:
        ratios = [stock / grafted for stock, grafted in zip(self.stock, self.grafted, strict=True)]
        rows = (("stock IREE", self.stock), ("with rules", self.grafted))
        matched = ", ".join(f"{name} {number}" for name, number in self.matches.items() if number)
        return "\n".join(
            [
                f"matches: {matched or 'none, so both are the same program'}",
                *(f"{name}: {min(ms):9.3f} ms (median turn {statistics.median(ms):.3f})" for name, ms in rows),
                f"{self.speedup:.2f}x as fast on {self.target}, from {min(ratios):.2f}x to {max(ratios):.2f}x in "
                f"{count(len(ratios), 'turn')}; the results agree to {self.error:.1e}",
            ]
        )


def bench(
    model: Any,
    *,
    rules: RuleSpec = "fast",
    inputs: Inputs = None,
    function: str | None = None,
    rounds: int = 7,
    seconds: float = 0.15,
    tolerance: float | None = None,
    **options: Any,
) -> Benchmark:
    """Time the model with and without the rules. Raises VerifyError if the results differ.

    `inputs` are the arguments, by default random ones. `options` are those of `compile`.
    """
    subject = Subject(model, inputs, function, **options)
    grafted, stock = subject.compile(load_rules(rules)), subject.stock
    agreement = compare_models(subject.call(grafted), subject.expected, tolerance)
    if agreement.problem:
        raise VerifyError(f"with the rules, {agreement.problem}\n`graft verify MODEL` names the rule")
    times = turns({"stock": subject.engine(stock), "grafted": subject.engine(grafted)}, rounds, seconds)
    matches = {rule.name: grafted.report.matches(rule.name) for rule in grafted.report.rules}
    return Benchmark(subject.target, matches, agreement.error, times["stock"], times["grafted"])
