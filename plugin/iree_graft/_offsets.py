"""Where the passes of `graft_transforms` join a compile.

Most modules need none of them, so they are imported only on demand.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from iree.compiler import ir

from graft_transforms import codegen

# The phase after which `finalize` runs: buffers are packed, and no code is generated yet.
PHASE = "executable-configurations"

_EXECUTABLES = ("flow.executable", "stream.executable", "hal.executable", "hal.executable.source")


def protect(module: ir.Operation) -> None:
    """Keeps the executables that the user wrote from folding away their bindings' offsets."""
    for executable in _executables(module):
        from graft_transforms.protect_offsets import protect_offsets

        codegen.verify(executable)
        protect_offsets(executable)


def finalize(module: ir.Operation, *, flatten_all: bool, run_pipeline: Callable[[str], None]) -> list[str]:
    """Resolves and flattens the executables that hold the codegen op, or all. Returns why buffers stayed whole."""
    reasons = []
    for executable in _executables(module):
        if flatten_all or codegen.find_ops(executable):
            from graft_transforms.executables import finalize_executable

            reasons += [str(refusal) for refusal in finalize_executable(executable)]
    return reasons


def _executables(module: ir.Operation) -> Iterator[ir.Operation]:
    for op in module.regions[0].blocks[0]:
        if op.operation.name in _EXECUTABLES:
            yield op.operation
        elif op.operation.name == "builtin.module":
            yield from _executables(op.operation)
