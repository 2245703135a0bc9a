"""The attention op that torch exports, for which IREE's SPIR-V backend has no lowering."""

from typing import TYPE_CHECKING

from iree.compiler import ir, passmanager

from iree_graft._mends import shaders

if TYPE_CHECKING:
    from iree_graft._hooks import Job

_OP = "iree_linalg_ext.attention"
_DECOMPOSE = f"any(iree-linalg-ext-decompose-aggregated-ops{{filter-ops={_OP}}})"


def mend(job: "Job") -> None:
    """Those that no rule took become matmuls and a softmax."""
    found: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name == _OP:
            found.append(op)
        return ir.WalkResult.SKIP if "executable" in op.name or op.name == "linalg.generic" else ir.WalkResult.ADVANCE

    for function in job.module.regions[0].blocks[0]:
        function.operation.walk(visit, ir.WalkOrder.PRE_ORDER)
        for op in found:
            shaders.note(job, "attention", op, "it became two matmuls and a softmax")
        if found:
            found.clear()
            passmanager.PassManager.parse(_DECOMPOSE).run(function.operation)
