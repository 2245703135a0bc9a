"""A model with its inputs and compile options, for the commands that compile it several ways."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from iree_graft import _api, _phases, _scope
from iree_graft._declarations import Entry
from iree_graft._module import Function, Module
from iree_graft._report import Report
from iree_graft._rules import Step, ir_pass
from iree_graft.errors import UsageError

# The arguments, or what makes them for the compiled function. None stands for random ones.
Inputs: TypeAlias = Sequence[Any] | Callable[[Function], Sequence[Any]] | None

_OURS = "graft."  # starts the names of the passes that we add


class _Enough(BaseException):
    """Ends a compile from a pass, and carries its report."""


class Subject:
    """`options` are those of `compile`."""

    def __init__(self, model: Any, inputs: Inputs = None, function: str | None = None, **options: Any) -> None:
        if isinstance(inputs, np.ndarray):
            raise UsageError("inputs= takes a list of arguments, as in inputs=[x]")
        self.model, self.options = model, options
        self.target: str = options.get("target", "cpu")
        self._inputs, self._function = inputs, function

    def compile(self, steps: Sequence[Step], **changes: Any) -> Module:
        module = _api.compile(self.model, rules=steps, **self.options | changes)
        module.report = _without_ours(module.report)
        return module

    def report(self, steps: Sequence[Step]) -> Report:
        """What the steps do, without the time that the rest of the compile would take."""

        def stop(module: Any) -> None:
            raise _Enough(_scope.current("a pass").report)

        following = _phases.PHASES[max(map(self.phase_of, steps), default=0) + 1 :]
        try:
            return self.compile([*steps, *(own_pass(phase, stop) for phase in following[:1])]).report
        except _Enough as enough:
            return _without_ours(enough.args[0])

    @functools.cached_property
    def stock(self) -> Module:
        return self.compile([], require=(), flatten=False)

    @functools.cached_property
    def expected(self) -> list[NDArray[Any]]:
        return self.call(self.stock)

    def phase_of(self, step: Step) -> int:
        return _phases.position(step.phase or self.options.get("phase", "input"))

    def entry(self, module: Module) -> Function:
        return entry_point(module, self._function)

    def arguments(self, module: Module) -> Sequence[Any]:
        """The same for every compile."""
        function = self.entry(module)
        if callable(self._inputs):
            self._inputs = self._inputs(function)
        elif self._inputs is None and isinstance(example := self.options.get("example"), tuple):
            self._inputs = example
        elif self._inputs is None:
            declared = function.signature.inputs if function.signature else ()
            try:
                self._inputs = [random_argument(entry, seed) for seed, entry in enumerate(declared)]
            except ValueError:
                how = "--input or --size; in Python, inputs= or sizes="
                raise UsageError(f"{function.signature} has dynamic sizes, so give its inputs ({how})") from None
        return self._inputs

    def call(self, module: Module) -> list[NDArray[Any]]:
        return as_arrays(self.entry(module)(*self.arguments(module)))

    def engine(self, module: Module) -> Callable[[], object]:
        function, arguments = self.entry(module), self.arguments(module)
        return lambda: function(*arguments)


def own_pass(phase: str, function: Callable[[Any], None]) -> Step:
    """A pass that `Subject.compile` leaves out of the report."""
    return ir_pass(phase=phase, name=_OURS + function.__name__)(function)


def pass_over(rw: Any) -> None:
    """End a rule's run without showing it the op. The handle must stay valid, since the matcher's cache may hold it."""
    rw.transaction.handles.clear()


def _without_ours(report: Report) -> Report:
    return replace(report, rules=[rule for rule in report.rules if not rule.name.startswith(_OURS)])


def as_arrays(results: Any) -> list[NDArray[Any]]:
    return list(map(np.asarray, results if isinstance(results, tuple) else () if results is None else (results,)))


def entry_point(module: Module, name: str | None) -> Function:
    if name in module.functions or (name is None and len(module.functions) == 1):
        return module[name or next(iter(module.functions))]
    raise UsageError(f"choose a --function among: {', '.join(module.functions) or 'none'}")


def random_argument(entry: Entry | None, seed: int) -> NDArray[Any]:
    """Normal floats, or integers that are 0 or 1, which are valid as masks and as indices."""
    if entry is None or entry.dtype is None or None in (entry.shape or ()):
        raise ValueError("the function does not declare this argument with a static shape")
    generator, shape = np.random.default_rng(seed), tuple(size or 0 for size in entry.shape or ())
    values = generator.integers(0, 2, shape) if entry.dtype.kind in "iub" else generator.standard_normal(shape)
    return values.astype(entry.dtype)
