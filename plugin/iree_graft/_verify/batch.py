"""Compiles many programs as the functions of one module, through the rule's own matcher and between guard bands."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from iree.compiler import ir

from iree_graft import _scope, _walk
from iree_graft._pattern.rule import PatternRule
from iree_graft._scope import NoMatch
from iree_graft._subject import Subject, as_arrays, own_pass, pass_over
from iree_graft._verify.compare import Agreement
from iree_graft._verify.guard import Guards
from iree_graft._verify.program import Case, Program
from iree_graft._verify.reference import judge
from iree_graft.errors import DeviceError, GraftError, SignatureError

_ROUNDS = (1, 3, 10, None)  # how many more candidates each empty place is offered
_START = b"func.func @nothing() { return }"  # IREE refuses an empty module


class Batch:
    """Each of `offers` gets one program: its first that the rule matches. `chosen` has them by position.

    If the compile fails, `error` is set, and `suspects` are the programs that may have caused it.
    """

    def __init__(self, rule: PatternRule, offers: Sequence[Iterator[Program]], options: Mapping[str, Any]) -> None:
        self._rule, self._offers, self._guards = rule, offers, Guards(says_where=False)
        self._built: dict[str, tuple[int, Program, ir.Operation | None]] = {}
        self._names: dict[int, str] = {}
        self._trying: Program | None = None
        self.refusals: dict[int, NoMatch] = {}  # the nearest, for each place
        self.error: GraftError | None = None
        watched = replace(rule, function=self._match, phase="input")
        steps = [step for count in _ROUNDS for step in (own_pass("input", self._offer(count)), replace(watched))]
        steps += [own_pass("input", self._offer(0)), self._guards.step]
        try:
            self.module = self._guards.watch(Subject(_START, **options).compile(steps))
        except GraftError as error:
            if not self._built:  # the flags are at fault, or we are
                raise
            self.error = error
        self.chosen = {place: self._built[name][1] for place, name in sorted(self._names.items())}
        self.suspects = [self._trying] if self._trying else list(self.chosen.values())
        self._built = {}  # its ops would keep the compiler's memory

    def _offer(self, count: int | None) -> Any:
        def offer(module: ir.OpView) -> None:
            for name, (place, program, function) in self._built.items():
                if function is not None and self._names.get(place) != name:
                    function.erase()
                self._built[name] = place, program, None
            for place, candidates in enumerate(self._offers):
                for program in itertools.islice(candidates, 0 if place in self._names else count):
                    name = f"program_{len(self._built)}"
                    with ir.InsertionPoint(module.regions[0].blocks[0]), ir.Location.unknown():
                        self._built[name] = place, program, program.build(name)

        return offer

    def _match(self, op: ir.OpView, rw: Any) -> None:
        *_, function, _ = _walk.ancestors(op.operation)
        name = function.attributes["sym_name"].value if "sym_name" in function.attributes else ""
        if name not in self._built or self._names.get(place := self._built[name][0], name) != name:
            return pass_over(rw)
        self._trying = self._built[name][1]
        _scope.current("a rule").on_commit(lambda: self._names.update({place: name}))
        try:
            self._rule.function(op, rw)
        except NoMatch as refusal:
            self.refusals[place] = max(self.refusals.get(place, refusal), refusal, key=lambda miss: miss.progress)
            refusal.__traceback__ = None
        self._trying = None

    def run(self, place: int, case: Case, tolerance: float | None) -> tuple[Agreement, dict[str, Any]]:
        """The verdict on one call, and its arguments and results by name."""
        program = self.chosen[place]
        arguments = program.arguments(case)
        try:
            results = as_arrays(self.module[self._names[place]](*program.passed(arguments)))
        except (DeviceError, SignatureError) as error:
            return Agreement(problem=self._guards.take() or str(error)), arguments
        verdict = judge(results, lambda *given: program.reference(case.sizes, *given), arguments, tolerance)
        verdict = replace(verdict, problem=self._guards.take() or verdict.problem)
        if verdict.problem:
            for position, pair in enumerate(zip(results, program.reference(case.sizes, arguments, True), strict=True)):
                arguments |= dict(zip((f"result {position}", f"expected {position}"), pair, strict=True))
        return verdict, arguments
