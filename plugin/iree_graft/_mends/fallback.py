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
_THREADS = 64  # every Vulkan device has at least 128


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
    changed = [function.attributes["sym_name"].value for function in shaders.functions(copy) if _use_loops(function)]
    if changed and _translates(copy):
        for function in shaders.functions(executable):
            if _use_loops(function):
                name = function.attributes["sym_name"].value
                shaders.note(job, "fallback", function, f"{name} did not compile with vectors; it has scalar loops")
        races.mend_executable(job, executable)


def _use_loops(function: ir.Operation) -> bool:
    configured = [op for op in _walk.nested(function) if "lowering_config" in op.attributes]
    structured = [op for op in configured if op.name.startswith("linalg.")]
    if not structured:
        return False
    # Where IREE has configured every op, the root is the last that reduces.
    root = next((op for op in reversed(structured) if not all(_loops(op))), structured[-1])
    for op in configured:
        del op.attributes["lowering_config"]
    parallel = [loop for loop, is_parallel in enumerate(_loops(root)) if is_parallel]
    by_thread = [int(loop in parallel[-1:]) for loop in range(max(parallel, default=-1) + 1)]
    by_workgroup = [_THREADS if is_last else int(loop in parallel) for loop, is_last in enumerate(by_thread)]
    tiles = [by_workgroup, by_thread] if parallel else []
    root.attributes["lowering_config"] = ir.Attribute.parse(f"#iree_codegen.lowering_config<tile_sizes = {tiles}>")
    shaders.configure(function, shaders.DISTRIBUTE, [_THREADS if parallel else 1, 1, 1])
    return True


def _loops(op: ir.Operation) -> list[bool]:
    """Whether each loop is parallel. A named op has its result's loops first, and all but a fill reduce after that."""
    if "iterator_types" in op.attributes:
        return ["parallel" in str(kind) for kind in op.attributes["iterator_types"]]
    return [True] * op.operands[len(op.operands) - 1].type.rank + [False] * (op.name != "linalg.fill")
