"""The functions of a module's Vulkan executables, and their configurations."""

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from iree.compiler import ir, passmanager
from iree.compiler.dialects import iree_codegen

from iree_graft import _hal, _walk
from iree_graft._fixes import children
from iree_graft._locations import describe
from iree_graft._report import Mend

if TYPE_CHECKING:
    from iree_graft._hooks import Job

NO_PIPELINE = "#iree_codegen.no_pipeline"
DISTRIBUTE = "#iree_gpu.spirv_pipeline<BaseDistribute>"  # scalar loops, dealt out to the threads in turn
TO_LOOPS = "iree-spirv-lower-executable-target-pass,fold-memref-alias-ops,cse"
_THREADS = 64  # every Vulkan device has at least 128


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


def features(function: ir.Operation) -> set[str]:
    """The types that its target computes with and stores: "fp16", "b16" and so on."""
    target = str(function.parent.parent.attributes["target"])
    return set("|".join(re.findall(r"(?:compute|storage) = +([\w|]+)", target)).split("|"))


def bindings(function: ir.Operation) -> list[ir.Value]:
    return [op.result for op in children(function, "hal.interface.binding.subspan")]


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


def use_loops(function: ir.Operation) -> bool:
    """Configure it for scalar loops, which may then need barriers. False if it has no linalg op at its root."""
    configured = [op for op in _walk.nested(function) if "lowering_config" in op.attributes]
    structured = [op for op in configured if op.name.startswith("linalg.")]
    if not structured:
        return False
    # Where IREE has configured every op, the root is the last that reduces.
    root = next((op for op in reversed(structured) if not all(_loops(op))), structured[-1])
    for op in configured:
        del op.attributes["lowering_config"]
    _start_from_a_copy(root)
    parallel = [loop for loop, is_parallel in enumerate(_loops(root)) if is_parallel]
    by_thread = [int(loop in parallel[-1:]) for loop in range(max(parallel, default=-1) + 1)]
    by_workgroup = [_THREADS if is_last else int(loop in parallel) for loop, is_last in enumerate(by_thread)]
    tiles = [by_workgroup, by_thread] if parallel else []
    root.attributes["lowering_config"] = ir.Attribute.parse(f"#iree_codegen.lowering_config<tile_sizes = {tiles}>")
    configure(function, DISTRIBUTE, [_THREADS if parallel else 1, 1, 1])
    return True


def _start_from_a_copy(op: ir.Operation) -> None:
    """IREE cannot deal out a reduction that starts from a part of a buffer, or that ends in one."""
    from iree.compiler.dialects import linalg, tensor

    start = op.operands[len(op.operands) - 1]
    source = _walk.producer(start)
    if source is not None and source.name.endswith("tensor.load") and not all(_loops(op)):
        with ir.InsertionPoint(op), op.location:
            sizes = [
                size if size >= 0 else tensor.dim(start, _hal.index(at)) for at, size in enumerate(start.type.shape)
            ]
            copy = linalg.copy(start, outs=[tensor.empty(sizes, start.type.element_type)])
        op.operands[len(op.operands) - 1] = copy


def _loops(op: ir.Operation) -> list[bool]:
    """Whether each loop is parallel. A named op has its result's loops first, and all but a fill reduce after that."""
    if "iterator_types" in op.attributes:
        return ["parallel" in str(kind) for kind in op.attributes["iterator_types"]]
    return [True] * op.operands[len(op.operands) - 1].type.rank + [False] * (op.name != "linalg.fill")
