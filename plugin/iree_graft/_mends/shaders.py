"""The functions of a module's Vulkan executables, and their configurations."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from iree.compiler import ir, passmanager
from iree.compiler.dialects import iree_codegen

from iree_graft._fixes import children
from iree_graft._locations import describe
from iree_graft._report import Mend

if TYPE_CHECKING:
    from iree_graft._hooks import Job

NO_PIPELINE = "#iree_codegen.no_pipeline"
DISTRIBUTE = "#iree_gpu.spirv_pipeline<BaseDistribute>"  # scalar loops, dealt out to the threads in turn


def executables(module: ir.Operation) -> list[ir.Operation]:
    return [executable for executable in children(module, "hal.executable") if any(functions(executable))]


def is_vulkan(variant: ir.Operation) -> bool:
    return str(variant.attributes["target"]).split('"')[1] == "vulkan-spirv"  # the bindings do not wrap this attribute


def functions(executable: ir.Operation) -> Iterator[ir.Operation]:
    """Those that IREE has configured for Vulkan."""
    for variant in children(executable, "hal.executable.variant"):
        if is_vulkan(variant):
            for module in children(variant, "builtin.module"):
                yield from (op for op in children(module, "func.func") if "translation_info" in op.attributes)


def _info(function: ir.Operation) -> iree_codegen.TranslationInfoAttr:
    return iree_codegen.TranslationInfoAttr(function.attributes["translation_info"])


def pipeline(function: ir.Operation) -> str:
    return str(_info(function).pass_pipeline)


def threads(function: ir.Operation) -> list[int]:
    return [*_info(function).workgroup_size, 1, 1, 1][:3]


def configure(function: ir.Operation, pipeline: str, threads: Sequence[int]) -> None:
    info = f"#iree_codegen.translation_info<pipeline = {pipeline} workgroup_size = {list(threads)}>"
    function.attributes["translation_info"] = ir.Attribute.parse(info)


def copies(originals: Sequence[ir.Operation]) -> tuple[ir.Module, list[ir.Operation]]:
    """Clones in a module of their own, which must be kept for as long as they are."""
    holder = ir.Module.create()
    return holder, [op.clone(ip=ir.InsertionPoint(holder.body)).operation for op in originals]


def passes(op: ir.Operation, pipeline: str) -> bool:
    """Whether the passes succeed. Their errors are not shown."""
    try:
        passmanager.PassManager.parse(f"{op.name}({pipeline})").run(op)
    except ir.MLIRError:
        return False
    return True


def replace(old: ir.Operation, new: ir.Operation) -> None:
    new.clone(ip=ir.InsertionPoint(old))
    old.erase()


def note(job: "Job", name: str, op: ir.Operation, detail: str) -> None:
    job.scope.report.mends.append(Mend(name, describe(op.location), detail))
