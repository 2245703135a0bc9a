"""Dispatches that IREE's SPIR-V backend cannot compile as it has configured them.

Its vectorizing pipelines fail on several types and shapes, such as vectors of i64 where the target has to emulate
that type. Those dispatches get scalar loops instead. A compile that succeeds pays only for a copy of its executables.
"""

from typing import TYPE_CHECKING

from iree.compiler import ir

from iree_graft import _phases, _walk
from iree_graft._fixes import children
from iree_graft._mends import races, shaders
from iree_graft._progress import Failed

if TYPE_CHECKING:
    from iree_graft._hooks import Job

_PHASE = "executable-targets"
_TRANSLATE = "hal.executable.variant(builtin.module(iree-codegen-linalg-to-spirv-pipeline))"


def mend(job: "Job") -> None:
    """Run the phase that generates code. If it fails, put the executables back, mended, for it to run again."""
    if _phases.position(job.progress.plan.last) < _phases.position(_PHASE) or not shaders.executables(job.module):
        return
    _holder, saved = shaders.copies(children(job.module, "hal.executable"))
    handler = job.module.context.attach_diagnostic_handler(lambda d: d.severity == ir.DiagnosticSeverity.ERROR)
    try:
        job.progress.advance(_PHASE)
        return
    except Failed:
        pass
    finally:
        handler.detach()
    for spoiled, executable in zip(children(job.module, "hal.executable"), saved, strict=True):
        is_done = any(op.name == "spirv.module" for op in _walk.nested(spoiled))
        if not is_done and any(shaders.functions(executable)) and not _translates(executable):
            _mend(job, executable)
        shaders.replace(spoiled, executable)


def _translates(executable: ir.Operation) -> bool:
    _holder, (copy,) = shaders.copies([executable])
    for variant in children(copy, "hal.executable.variant"):
        if not shaders.is_vulkan(variant):
            variant.erase()
    return shaders.passes(copy, _TRANSLATE)


def _mend(job: "Job", executable: ir.Operation) -> None:
    """If scalar loops do not compile either, the executable stays as it is, and IREE will say why."""
    _holder, (copy,) = shaders.copies([executable])
    changed = [
        function.attributes["sym_name"].value for function in shaders.functions(copy) if shaders.use_loops(function)
    ]
    if changed and _translates(copy):
        for function in shaders.functions(executable):
            if shaders.use_loops(function):
                name = function.attributes["sym_name"].value
                shaders.note(job, "fallback", function, f"{name} did not compile with vectors; it has scalar loops")
        races.mend_executable(job, executable)
