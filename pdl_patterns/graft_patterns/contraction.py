"""Reads a linalg matmul by its indexing maps and types, and replaces it by our kernels."""

import math
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

import iree_graft as gr

_FLOATS = (gr.f32, gr.f16, gr.bf16)


@dataclass(frozen=True)
class Contraction:
    """`result = init + x @ weight`, or `weight.T` if `transposed`. Leading axes of size 1 do not count."""

    x: ir.Value
    weight: ir.Value
    init: ir.Value
    result: ir.Value
    transposed: bool
    is_batched: bool

    @property
    def rows(self) -> int:
        """Of x, that one weight matrix multiplies; negative if dynamic."""
        sizes = self.x.type.shape[-2:-1] if self.is_batched else self.x.type.shape[:-1]
        return -1 if min(sizes) < 0 else math.prod(sizes)


def read(op: Any, rw: gr.Rewriter) -> Contraction:
    x, weight, init = op.operands
    rw.require(len(op.results) == 1, "it works on buffers")
    rw.require(all(value.type.encoding is None for value in op.operands), "an operand has an encoding")
    types = [gr.dtype_of(value.type) for value in op.operands]
    rw.require(
        types[0] in _FLOATS and types[1] is types[0] and types[2] in (types[0], gr.f32),
        "the operands are not f32, f16 or bf16, with a result of their type or f32",
    )
    rw.require(all(0 not in value.type.shape for value in op.operands), "an operand is empty")

    # The loops are (batch, m, n, k), whatever the maps make of them.
    x_loops, weight_loops, result_loops = (
        [axis.position for axis in m.value.results] for m in op.attributes["indexing_maps"]
    )
    *leading, n, k = range(init.type.rank + 1)
    rw.require(x_loops == [*leading, k], "the left-hand matrix is transposed or broadcast")
    rw.require(result_loops == [*leading, n], "the result is transposed")

    source, axes = gr.origin(weight)
    loops = [None if axis is None else weight_loops[axis] for axis in axes]
    if not _is_matrix(loops, n, k):  # a vector or scalar that is broadcast, or one with a size of 1
        source, loops = weight, list(weight_loops)
    rw.require(_is_matrix(loops, n, k), "the right-hand operand is not a matrix")
    is_batched = any(size != 1 for size in source.type.shape[:-2])
    return Contraction(x, source, init, op.results[0], transposed=loops[-1] == k, is_batched=is_batched)


def _is_matrix(loops: list[int | None], n: int, k: int) -> bool:
    return loops[-2:] in ([k, n], [n, k])


def graft(found: Contraction, rw: gr.Rewriter) -> None:
    from graft_patterns import matmul_cpu, matmul_vulkan, packing

    schedule = matmul_vulkan if rw.target.is_gpu else matmul_cpu
    *leading, depth = gr.shape_of(found.x)
    columns = gr.shape_of(found.weight)[-2 if found.transposed else -1]
    epilogue = gr.Epilogue.absorb(rw, found.result, (*leading, columns), addend=found.init)
    tiling = schedule.choose(
        rw.target, *(size if isinstance(size, int) else -1 for size in (found.rows, columns, depth))
    )
    panels = packing.pack(found.weight, found.transposed, tiling.width)
    epilogue.replace(rw, schedule.matmul(found.x, panels, epilogue, tiling, N=columns, U=epilogue.dtype))
