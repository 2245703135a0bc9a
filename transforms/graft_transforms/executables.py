"""Runs the passes on a `hal.executable` between IREE's configuration and its code generation."""

from __future__ import annotations

import functools

from iree.compiler import ir, passmanager

from graft_transforms import codegen
from graft_transforms._accesses import INDEXED
from graft_transforms._bindings import holds_i1
from graft_transforms._regroup import regroup
from graft_transforms._spirv import use_transfers
from graft_transforms._vectors import TRANSFERS
from graft_transforms._views import ALLOCATIONS
from graft_transforms.flatten_memref_subspan import Refusal, flatten_memref_subspan
from graft_transforms.lower_codegen import lower_codegen

_LOOPS = ("iree-codegen-memrefcopy-to-linalg", "convert-linalg-to-loops", "iree-lower-affine", "canonicalize", "cse")

# The first passes of each backend, up to where it has loops and accesses in place of tensors and linalg.
_TO_ACCESSES = {
    "llvm-cpu": ("iree-llvmcpu-lower-executable-target", "iree-linalg-ext-to-loops", *_LOOPS),
    "vulkan-spirv": ("iree-spirv-lower-executable-target-pass", *_LOOPS),
}
_ABOVE_ACCESSES = (
    "affine.load",
    "affine.store",
    "affine.vector_",
    "iree_codegen.load_from_buffer",
    "iree_codegen.store_to_buffer",
    "iree_linalg_ext.",
    "iree_tensor_ext.",
    "linalg.",
    "memref.copy",
    "tensor.",
)
# Allocations need their static bounds first: a product of sizes is beyond IREE's analysis.
_BOUND_ALLOCATIONS = {
    "llvm-cpu": ("iree-codegen-hoist-statically-bound-allocations",),
    "vulkan-spirv": ("iree-codegen-pad-dynamic-alloc",),
}
# IREE has aligned the transfers of its own dispatches for these passes, which need to see their rows.
_REGROUP_INTO_VECTORS = (
    "fold-memref-alias-ops",
    "iree-convert-unsupported-float-arith",
    "iree-codegen-emulate-narrow-type",
    "canonicalize",
    "cse",
    "iree-spirv-vectorize-load-store",
)


def finalize_executable(executable: ir.Operation) -> list[Refusal]:
    """Lowers the codegen op and flattens the buffers of each variant. Returns those left whole."""
    refusals = []
    for variant in _children(executable, "hal.executable.variant"):
        backend = str(variant.attributes["target"]).split('"')[1]  # the bindings do not wrap this attribute
        for module in _children(variant, "builtin.module"):
            is_grafted = bool(codegen.find_ops(module))
            lower_codegen(module)
            if backend in _TO_ACCESSES:
                for function in _children(module, "func.func"):
                    _prepare(function, backend, is_grafted)
                # In its own dispatches IREE has turned i1 into i8, unless the bits are packed.
                left = flatten_memref_subspan(module, packed_i1=not is_grafted)
                if is_grafted and left:
                    _check_booleans(module, left)
                if is_grafted and backend == "vulkan-spirv":
                    for function in _children(module, "func.func"):
                        regroup(function, functools.partial(_run, function, ("iree-lower-affine",)))
                refusals += left
    return refusals


def _check_booleans(module: ir.Operation, refusals: list[Refusal]) -> None:
    """IREE takes a memref of i1 for packed bits, but stores a tensor with a byte each. Only flattening mends that."""
    accesses = codegen.ops_named(module, {*INDEXED, *TRANSFERS})
    if any(holds_i1(operand.type) for op in accesses for operand in op.operands):
        for refusal in refusals:
            if refusal.is_binding_of_i1:
                raise codegen.TransformError(refusal.location, f"{refusal.message}; so its elements would be misread")


def _children(op: ir.Operation, name: str) -> list[ir.Operation]:
    return [child.operation for child in op.regions[0].blocks[0] if child.operation.name == name]


def _prepare(function: ir.Operation, backend: str, is_grafted: bool) -> None:
    """Brings the function to where flattening can work. A kernel of loops and accesses is there already."""
    if any(op.name.startswith(_ABOVE_ACCESSES) for op in codegen.all_ops(function)):
        _run(function, _TO_ACCESSES[backend])
        _drop_pipeline(function)
        if backend == "vulkan-spirv" and not is_grafted:
            _run(function, _BOUND_ALLOCATIONS[backend] + _REGROUP_INTO_VECTORS)
    if backend == "vulkan-spirv":
        use_transfers(function)
    if any(len(op.operands) for op in codegen.ops_named(function, ALLOCATIONS)):
        _run(function, _BOUND_ALLOCATIONS[backend])


def _run(function: ir.Operation, passes: tuple[str, ...]) -> None:
    passmanager.PassManager.parse(f"func.func({','.join(passes)})", function.context).run(function)


def _drop_pipeline(function: ir.Operation) -> None:
    """IREE must not run the function's pipeline again."""
    if "translation_info" in function.attributes:
        from iree.compiler.dialects import iree_codegen

        info = iree_codegen.TranslationInfoAttr(function.attributes["translation_info"])
        function.attributes["translation_info"] = iree_codegen.TranslationInfoAttr.get(
            ir.Attribute.parse("#iree_codegen.no_pipeline", function.context),
            info.codegen_spec,
            info.workgroup_size,
            info.subgroup_size if info.subgroup_size > 0 else None,
            info.configuration,
            ctx=function.context,
        )
