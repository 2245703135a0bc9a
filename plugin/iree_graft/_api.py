"""`iree_graft.compile`: the driver, for Python."""

import io
import os
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

from iree.compiler import ir

from iree_graft import _driver, _iree_compiler, _phases
from iree_graft._devices import target_flags
from iree_graft._iree_compiler import Invocation, Session
from iree_graft._loading import RuleSpec, load_rules
from iree_graft._module import Module, Parameters, Paths, read_aligned
from iree_graft._onnx import import_onnx, is_onnx
from iree_graft._report import Report
from iree_graft.errors import CompileError, UsageError

_LONGEST_DIAGNOSTIC = 2000  # one may quote a whole executable


def compile(
    model: Any,
    *,
    rules: RuleSpec = "fast",
    target: str = "cpu",
    flags: Sequence[str] = (),
    phase: str = "input",
    require: str | Sequence[str] = (),
    flatten: bool = False,
    kernels: Paths = (),
    device: str | None = None,
    parameters: Parameters = None,
    plugins: Paths = (),
) -> Module:
    """Compile a model: the path of a `.mlir`, `.mlirbc` or `.onnx` file, MLIR text or bytecode, an
    `ir.Module` or an `onnx.ModelProto`. The model is left as it is.

    `flags` are iree-compile's, and override those of `target`. `rules`, `phase`, `require`, `flatten`
    and `kernels` are the `--graft-*` flags. `device`, `parameters` and `plugins` are as for `load`.
    """
    defaults = target_flags(target, device)
    _phases.position(phase)
    plan = _driver.Plan(
        load_rules(rules), default_phase=phase, flatten_all=flatten, kernels=_driver.kernel_files(kernels)
    )
    required = [require] if isinstance(require, str) else require
    _driver.check_required(required, plan.steps)
    report = Report()
    declarations: dict[str, str] = {}
    callbacks: list[Any] = []
    with tempfile.TemporaryFile() as file:
        with Session(_merge(defaults, [flags] if isinstance(flags, str) else flags)) as session:
            _run(session, model, plan, report, declarations, callbacks, file.fileno())
        data = read_aligned(file)
    _driver.check_required(required, plan.steps, report)
    return Module(data, (device or target,), parameters, report, declarations, plugins, callbacks)


def _merge(defaults: Sequence[str], flags: Sequence[str]) -> list[str]:
    given = {flag.lstrip("-").partition("=")[0] for flag in flags}
    if "iree-hal-target-backends" in given:
        given |= {"iree-hal-target-device", "iree-hal-local-target-device-backends"}
    if given & {"iree-llvmcpu-target-cpu-features", "iree-llvmcpu-target-triple"}:
        given.add("iree-llvmcpu-target-cpu")
    return [*(flag for flag in defaults if flag.lstrip("-").partition("=")[0] not in given), *flags]


def _run(
    session: Session,
    model: Any,
    plan: _driver.Plan,
    report: Report,
    declarations: dict[str, str],
    callbacks: list[Any],
    output: int,
) -> None:
    diagnostics: list[tuple[str, str]] = []
    with Invocation(session, lambda *found: diagnostics.append(found)) as invocation:
        try:
            if not _read(invocation, model):
                raise _driver.Failed
            _driver.run(invocation, plan, report, declarations, callbacks)
            with _iree_compiler.open_output(output) as stream:
                succeeded = invocation.write(stream, "VMBytecode")
        except _driver.Failed:
            succeeded = False
    if not succeeded:
        raise CompileError("\n".join(text[:_LONGEST_DIAGNOSTIC] for _, text in diagnostics) or "IREE gave no reason")
    for severity, text in diagnostics:
        if severity == "warning":
            warnings.warn(text[:_LONGEST_DIAGNOSTIC], stacklevel=3)


def _read(invocation: Invocation, model: Any) -> bool:
    session = invocation.session
    if isinstance(model, ir.Module | ir.Operation | ir.OpView):  # it belongs to another context
        copy = io.BytesIO()
        model.operation.write_bytecode(copy)
        model = copy.getvalue()
    if isinstance(model, str) and ("\n" in model or "{" in model) and not os.path.exists(model):  # noqa: PTH110 (it never raises)
        model = model.encode()
    if isinstance(model, bytes):
        return invocation.parse(session.wrap(model, "model.mlir"))
    if is_onnx(model):
        return invocation.adopt(import_onnx(model, session.context).operation)
    if isinstance(model, str | os.PathLike):
        return invocation.parse(session.open(os.fspath(model)))
    raise UsageError(f"a model is a path, MLIR text, an ir.Module or an onnx.ModelProto, not {type(model).__name__}")
