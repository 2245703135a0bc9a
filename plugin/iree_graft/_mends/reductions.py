"""Subgroup reductions whose results are broadcast back in another loop order.

IREE gives every op of such a dispatch the reduction's tile sizes, loop by loop. If a consumer's leading loops are not
the reduction's parallel ones, as after a sum over columns, it gets tiles of the wrong loops and leaves elements out.
"""

from typing import TYPE_CHECKING

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._fixes import children
from iree_graft._mends import shaders

if TYPE_CHECKING:
    from iree_graft._hooks import Job

_SUBGROUP_REDUCE = "#iree_gpu.spirv_pipeline<SubgroupReduce>"


def mend(job: "Job") -> None:
    for executable in shaders.executables(job.module):
        for function in shaders.functions(executable):
            if shaders.pipeline(function) == _SUBGROUP_REDUCE and any(
                map(_broadcasts_out_of_order, children(function, "linalg.generic"))
            ):
                shaders.use_loops(function)
                name = function.attributes["sym_name"].value
                shaders.note(job, "reduction", function, f"{name} was tiled along the wrong loops; it has scalar loops")


def _broadcasts_out_of_order(op: ir.Operation) -> bool:
    for operand, indexing in zip(op.operands, op.attributes["indexing_maps"], strict=True):
        source, loops = _walk.producer(operand), {str(result) for result in indexing.value.results}
        if source is not None and source.name == "linalg.generic" and loops != {f"d{n}" for n in range(len(loops))}:
            return True
    return False
