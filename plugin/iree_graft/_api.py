"""`iree_graft.compile`: the driver, for Python."""

import io
import os
import sys
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from iree.compiler import ir
from numpy.typing import NDArray

from iree_graft import _driver, _iree_compiler, _phases, _reads, _stock, _terminal, _tunable
from iree_graft._cache.lookup import Hit, Lookup, Outcome
from iree_graft._devices import target_flags
from iree_graft._iree_compiler import Invocation, Session
from iree_graft._loading import RuleSpec, load_rules
from iree_graft._module import Module, Parameters, Paths, read_aligned
from iree_graft._onnx import Sizes, import_onnx, is_onnx
from iree_graft._tunable import TuningSpec
from iree_graft.errors import CompileError, UsageError

_LONGEST_DIAGNOSTIC = 2000  # one may quote a whole executable
_LARGE = 8 << 20  # bytes of a module


def compile(
    model: Any,
    *,
    rules: RuleSpec = "fast",
    target: str = "cpu",
    flags: Sequence[str] = (),
    sizes: Sizes | None = None,
    example: Any = None,
    dynamic_shapes: Any = None,
    phase: str = "input",
    require: str | Sequence[str] = (),
    flatten: bool = False,
    kernels: Paths = (),
    tuning: TuningSpec = None,
    cache: bool = True,
    device: str | None = None,
    parameters: Parameters = None,
    plugins: Paths = (),
) -> Module:
    """Compile a model: the path of a `.mlir`, `.mlirbc` or `.onnx` file, MLIR text or bytecode, an `ir.Module`, an
    `onnx.ModelProto`, a torch module or an `ExportedProgram`. The model is left as it is.

    `sizes` pins an ONNX model's symbolic sizes. `example` holds a torch module's inputs, as a tuple or by name, and
    `dynamic_shapes` is as for `torch.export.export`. `flags` are iree-compile's, and override those of `target`.
    `rules`, `phase`, `require`, `flatten`, `kernels` and `tuning` are the `--graft-*` flags. `device`, `parameters`
    and `plugins` are as for `load`.
    """
    given = [flags] if isinstance(flags, str) else list(flags)
    if not all(isinstance(flag, str) for flag in given):
        raise UsageError(f"flags are strings, as in '--iree-opt-level=O3', not {given!r}")
    _stock.check_targets(given)
    merged = _merge(target_flags(target, device, given), given)
    _phases.position(phase)
    plan = _driver.Plan(
        load_rules(rules), default_phase=phase, flatten_all=flatten, kernels=_driver.kernel_files(kernels)
    )
    required = [require] if isinstance(require, str) else require
    _driver.check_required(required, plan.steps)
    with _terminal.shown(), _tunable.using(tuning):
        job = _Job(_normal_form(model, sizes, example, dynamic_shapes), sizes, plan)
        outcome, data = job.run(merged, cache)
    for text in outcome.warnings:
        warnings.warn(text, stacklevel=2)
    _driver.check_required(required, plan.steps, outcome.report)
    return Module(data, (device or target,), parameters, outcome.report, outcome.declarations, plugins, job.callbacks)


def _merge(defaults: Sequence[str], flags: Sequence[str]) -> list[str]:
    given = {flag.lstrip("-").partition("=")[0] for flag in flags}
    if "iree-hal-target-backends" in given:
        given |= {"iree-hal-target-device", "iree-hal-local-target-device-backends"}
    if given & {"iree-llvmcpu-target-cpu-features", "iree-llvmcpu-target-triple"}:
        given.add("iree-llvmcpu-target-cpu")
    return [*(flag for flag in defaults if flag.lstrip("-").partition("=")[0] not in given), *flags]


def _normal_form(model: Any, sizes: Sizes | None, example: Any, dynamic_shapes: Any) -> Any:
    """A Path, MLIR as bytes, or an `onnx.ModelProto`."""
    torch = sys.modules.get("torch")
    is_torch_module = torch is not None and isinstance(model, torch.nn.Module)
    if (example is not None or dynamic_shapes is not None) and not is_torch_module:
        raise UsageError("example= and dynamic_shapes= are for a torch.nn.Module")
    if sizes and not is_onnx(model):
        raise UsageError("sizes= is for an ONNX model")
    if is_torch_module or (torch is not None and isinstance(model, torch.export.ExportedProgram)):
        from iree_graft._torch import export

        model = export.to_mlir(export.trace(model, example, dynamic_shapes) if is_torch_module else model)
    if isinstance(model, ir.Module | ir.Operation | ir.OpView):  # it belongs to another context
        copy = io.BytesIO()
        model.operation.write_bytecode(copy)
        return copy.getvalue()
    if isinstance(model, str) and ("\n" in model or "{" in model) and not os.path.exists(model):  # noqa: PTH110 (it never raises)
        return model.encode(errors="replace")
    if isinstance(model, str | os.PathLike):
        return Path(model)
    if isinstance(model, bytes) or is_onnx(model):
        return model
    raise UsageError(f"a model is a path, MLIR, an onnx.ModelProto or a torch module, not {type(model).__name__}")


@dataclass
class _Job:
    model: Any
    sizes: Sizes | None
    plan: _driver.Plan
    callbacks: list[Any] = field(default_factory=list)

    def run(self, flags: Sequence[str], cache: bool) -> tuple[Outcome, NDArray[np.uint8]]:
        with _reads.recording() as reads, tempfile.TemporaryFile() as file:
            with Session(flags) as session:
                lookup = Lookup(session, flags, self.plan, reads, cache)
                try:
                    lookup.before_reading(self.model, self.sizes)
                    outcome = self._compile(session, lookup, file.fileno())
                except Hit as hit:
                    session.is_large = hit.data.nbytes > _LARGE
                    return hit.outcome, hit.data
                session.is_large = os.fstat(file.fileno()).st_size > _LARGE
            data = read_aligned(file)
        lookup.keep(outcome, data)
        return outcome, data

    def _compile(self, session: Session, lookup: Lookup, output: int) -> Outcome:
        outcome = Outcome()
        diagnostics: list[tuple[str, str]] = []
        with Invocation(
            session, lambda kind, text: diagnostics.append((kind, text[:_LONGEST_DIAGNOSTIC]))
        ) as invocation:
            try:
                if not self._read(invocation):
                    raise _driver.Failed
                lookup.after_reading(invocation.module, outcome)
                report, declarations = outcome.report, outcome.declarations
                _driver.run(invocation, self.plan, report, declarations, self.callbacks, after_rules=lookup.after_rules)
                with _iree_compiler.open_output(output) as stream:
                    succeeded = invocation.write(stream, "VMBytecode")
            except _driver.Failed:
                succeeded = False
        if not succeeded:
            raise CompileError("\n".join(text for _, text in diagnostics) or "IREE gave no reason")
        outcome.warnings = [text for kind, text in diagnostics if kind == "warning"]
        return outcome

    def _read(self, invocation: Invocation) -> bool:
        session, model, self.model = invocation.session, self.model, None  # it may be our copy of the weights
        if isinstance(model, bytes):
            return invocation.parse(session.wrap(model, "model.mlir"))
        if is_onnx(model):
            return invocation.adopt(import_onnx(model, session.context, self.sizes).operation)
        return invocation.parse(session.open(os.fspath(model)))
