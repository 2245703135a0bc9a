"""One rule against its own pattern, on one target."""

from collections.abc import Mapping, Sequence
from typing import Any

from iree_graft._pattern.rule import PatternRule
from iree_graft._verify.batch import Batch
from iree_graft._verify.plan import Effort, slots
from iree_graft._verify.program import Program
from iree_graft._verify.result import Check, Failure
from iree_graft._verify.shrink import Found, shrink


def check_rule(rule: PatternRule, effort: Effort, tolerance: float | None, options: Mapping[str, Any]) -> Check:
    def compile_(programs: Sequence[Program]) -> Batch:
        return Batch(rule, [iter([program]) for program in programs], options)

    check = Check(rule.name, options["target"])
    if not rule.replacements.keys() & {None, check.target}:
        check.skipped = "it has no replacement for this target"
        return check
    places = slots(rule, effort)
    batch = Batch(rule, [slot.candidates() for slot in places], options)
    if batch.error:
        suspects = batch.suspects
        culprit = next((p for p in suspects if len(suspects) == 1 or compile_([p]).error), None)
        check.failures.append(
            Failure(rule.name, f"it does not compile: {batch.error}", culprit.describe() if culprit else "")
        )
        return check
    check.programs = len(batch.chosen)
    check.kernels = sorted({kernel.name for kernel in batch.module.report.kernels})
    for place, program in batch.chosen.items():
        for case in places[place].cases(program, check.target):
            verdict, values = batch.run(place, case, tolerance)
            check.cases += 1
            if verdict.problem:
                found = Found(batch, place, case, verdict.problem, values)
                check.failures.append(shrink(found, compile_, effort.values, tolerance).failure(rule.name))
                return check
            if case.kind == "normal" and all(dtype.bits >= 32 for dtype in program.types.values()):
                check.error = max(check.error, verdict.error)
    for place, slot in enumerate(places):
        if place not in batch.chosen and (slot.is_given or not batch.chosen):
            why = str(batch.refusals.get(place, "no sizes were found that the pattern and where= allow"))
            if slot.is_given:
                check.failures.append(Failure(rule.name, f"it does not match at {dict(slot.settings)}: {why}"))
            else:
                check.skipped = f"it matched none of the programs tried, so give sizes that it takes: {why}"
                check.is_declined = True
    return check
