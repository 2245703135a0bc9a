"""Matrix products, with whatever elementwise ops follow them, as one dispatch.

Before:  w' = broadcast(transpose(w));  y = batch_matmul(x, w', fill(0));  z = gelu(y + b)
After:   z = matmul(x, pack(w), epilogue)      if w is constant, and so packed ahead of time
         z = unpacked(x, w, epilogue)          if not; with many rows, each call packs them
"""

import math
from typing import Any

import iree_graft as gr
from graft_patterns import definitions
from iree_graft.ops import Array

_SHALLOWEST, _MANY_RESULTS = 5, 1 << 16
_TALL = 128  # rows that pay for transposing a few columns
_MANY_ROWS = 1024  # they pay for a pass that packs the weights


@definitions.linear.replace_with
def linear(x: Array, w: Array, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Array:
    rw.require(epilogue.shape[1:] != (1, 1), "it is a dot product")
    rw.require(0 not in (*x.shape, *w.shape), "an operand is empty")
    if rw.target.is_gpu:
        from graft_patterns import matmul_vulkan

        return matmul_vulkan.multiply(x, w, epilogue, rw.target)
    depth, results = x.shape[2], math.prod(epilogue.shape)
    if isinstance(depth, int) and isinstance(results, int) and depth < _SHALLOWEST and results > _MANY_RESULTS:
        rw.reject("it only writes memory, which IREE's code does as fast")
    return _on_cpu(x, w, epilogue, rw.target)


def _on_cpu(x: Array, w: Array, epilogue: gr.Epilogue, target: gr.Target) -> Array:
    from graft_patterns import matmul_cpu, matmul_unpacked  # not before a match: every compile loads this file

    def is_few(size: Any) -> bool:
        return isinstance(size, int) and size <= matmul_unpacked.FEW_ROWS

    _, rows, columns = epilogue.shape
    is_tall = not isinstance(rows, int) or rows > (1 if columns == 1 else _TALL)
    if is_few(columns) and is_tall:
        # A matrix times a few vectors: the matrix is what streams past.
        return matmul_unpacked.multiply(w.mT, x.mT, epilogue.transpose(0, 2, 1), target).mT
    packs = w.is_constant or (isinstance(rows, int) and rows >= _MANY_ROWS and w.is_contiguous)
    return (matmul_cpu if packs else matmul_unpacked).multiply(x, w, epilogue, target)


RULES = (linear,)
