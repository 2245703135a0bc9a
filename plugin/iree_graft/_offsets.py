"""Where the passes of `graft_transforms` join a compile.

Most modules need none of them, so they are imported only on demand.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from iree.compiler import ir

from graft_transforms import codegen
from iree_graft._locations import describe
from iree_graft.errors import CompileError

if TYPE_CHECKING:
    from iree_graft._hooks import Job

_EXECUTABLES = ("flow.executable", "stream.executable", "hal.executable", "hal.executable.source")


def protect(module: ir.Operation) -> None:
    """Keeps the executables that the user wrote from folding away their bindings' offsets."""
    for executable in _executables(module):
        from graft_transforms.protect_offsets import protect_offsets

        with _as_compile_error():
            codegen.verify(executable)
            protect_offsets(executable)


def finalize(module: ir.Operation, *, flatten_all: bool) -> list[str]:
    """Resolves and flattens the executables that hold the codegen op, or all. Returns why buffers stayed whole."""
    reasons = []
    for executable in _executables(module):
        if flatten_all or codegen.find_ops(executable):
            from graft_transforms.executables import finalize_executable

            with _as_compile_error():
                refusals = finalize_executable(executable)
            reasons += [f"{describe(refusal.location)}: {refusal.message}" for refusal in refusals]
    return reasons


def finalize_job(job: Job) -> None:
    """For when buffers are packed, and no code is generated yet."""
    job.scope.report.notes += finalize(job.module, flatten_all=job.progress.plan.flatten_all)


@contextmanager
def _as_compile_error() -> Iterator[None]:
    try:
        yield
    except codegen.TransformError as error:
        raise CompileError(f"{describe(error.location)}: {error.message}") from None
    except ir.MLIRError as error:  # from one of IREE's passes
        raise CompileError(str(error)) from None


def _executables(module: ir.Operation) -> Iterator[ir.Operation]:
    for op in module.regions[0].blocks[0]:
        if op.operation.name in _EXECUTABLES:
            yield op.operation
        elif op.operation.name == "builtin.module":
            yield from _executables(op.operation)
