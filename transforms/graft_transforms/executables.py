"""Runs the passes on a `hal.executable` between IREE's configuration and its code generation."""

from __future__ import annotations

from iree.compiler import ir, passmanager

from graft_transforms import codegen
from graft_transforms._views import ALLOCATIONS, all_ops
from graft_transforms.flatten_memref_subspan import Refusal, flatten_memref_subspan
from graft_transforms.lower_codegen import lower_codegen

# The first passes of each backend, up to where it has loops and accesses in place of tensors and
# linalg. Allocations must get their static bounds here: the product of sizes that flattening gives
# them is beyond IREE's analysis. SPIR-V also regroups buffers into vectors here, while it can still
# see that rows are aligned.
_TO_ACCESSES = {
    "llvm-cpu": (
        "iree-llvmcpu-lower-executable-target",
        "iree-linalg-ext-to-loops",
        "iree-codegen-memrefcopy-to-linalg",
        "convert-linalg-to-loops",
        "iree-lower-affine",
        "canonicalize",
        "cse",
        "iree-codegen-hoist-statically-bound-allocations",
    ),
    "vulkan-spirv": (
        "iree-spirv-lower-executable-target-pass",
        "iree-codegen-memrefcopy-to-linalg",
        "convert-linalg-to-loops",
        "canonicalize",
        "cse",
        "iree-codegen-pad-dynamic-alloc",
        "fold-memref-alias-ops",
        "iree-spirv-vectorize-load-store",
    ),
}
_ABOVE_ACCESSES = (
    "affine.load",
    "affine.store",
    "affine.vector_",
    "gpu.subgroup_mma_",
    "iree_codegen.load_from_buffer",
    "iree_codegen.store_to_buffer",
    "iree_linalg_ext.",
    "iree_tensor_ext.",
    "linalg.",
    "memref.copy",
    "tensor.",
    "vector.transfer_",
)


def finalize_executable(executable: ir.Operation) -> list[Refusal]:
    """Lowers the codegen op and flattens the buffers of each variant. Returns those left whole."""
    refusals = []
    for variant in _children(executable, "hal.executable.variant"):
        backend = str(variant.attributes["target"]).split('"')[1]  # the bindings do not wrap this attribute
        for module in _children(variant, "builtin.module"):
            # IREE turns i1 into i8 in its own dispatches unless the bits are packed.
            packed_i1 = not codegen.find_ops(module)
            lower_codegen(module)
            if backend in _TO_ACCESSES:
                for function in _children(module, "func.func"):
                    if any(map(_is_above_accesses, all_ops(function))):
                        _lower_to_accesses(function, _TO_ACCESSES[backend])
                refusals += flatten_memref_subspan(module, packed_i1=packed_i1)
    return refusals


def _children(op: ir.Operation, name: str) -> list[ir.Operation]:
    return [child.operation for child in op.regions[0].blocks[0] if child.operation.name == name]


def _is_above_accesses(op: ir.OpView) -> bool:
    name = op.operation.name
    return name.startswith(_ABOVE_ACCESSES) or (name in ALLOCATIONS and len(op.operands) > 0)


def _lower_to_accesses(function: ir.Operation, passes: tuple[str, ...]) -> None:
    passmanager.PassManager.parse(f"func.func({','.join(passes)})", function.context).run(function)
    if "translation_info" in function.attributes:
        from iree.compiler.dialects import iree_codegen

        # IREE must not run the function's pipeline again.
        info = iree_codegen.TranslationInfoAttr(function.attributes["translation_info"])
        function.attributes["translation_info"] = iree_codegen.TranslationInfoAttr.get(
            ir.Attribute.parse("#iree_codegen.no_pipeline", function.context),
            info.codegen_spec,
            info.workgroup_size,
            info.subgroup_size if info.subgroup_size > 0 else None,
            info.configuration,
            ctx=function.context,
        )
