"""Linear layers, with whatever elementwise ops follow them, as one dispatch.

Before:  w' = broadcast(transpose(w));  y = batch_matmul(x, w', fill(0));  z = gelu(y + b)
After:   z = matmul(x, pack(w), epilogue)      pack(w) is a constant if w is
"""

import iree_graft as gr
from graft_patterns import definitions
from iree_graft.ops import Array

_FEWEST_ROWS = 32
_SMALLEST_BATCHED = 64


@definitions.linear.replace_with
def linear(x: Array, w: Array, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Array:
    from graft_patterns import matmul_cpu, matmul_vulkan, packing  # every compile loads this file

    batch, rows, columns, depth = (size if isinstance(size, int) else -1 for size in (*epilogue.shape, x.shape[2]))
    rw.require((rows, columns) != (1, 1), "it is a dot product")
    if not w.is_constant:  # then each call must pack them
        rw.require(
            not 0 <= rows < _FEWEST_ROWS,
            f"the weights are not constant, and fewer than {_FEWEST_ROWS} rows do not pay for packing them",
        )
        rw.require(
            batch == 1 or not any(0 <= size < _SMALLEST_BATCHED for size in (depth, columns)),
            f"each batch has its own right-hand matrix, and below {_SMALLEST_BATCHED} wide IREE's code is as fast",
        )
    schedule = matmul_vulkan if rw.target.is_gpu else matmul_cpu
    tiling = schedule.choose(rw.target, rows, columns, depth)
    flat = epilogue.reshape(-1, w.shape[2])
    return schedule.matmul(x, packing.pack(w, tiling.width), flat, tiling, N=w.shape[2], U=epilogue.dtype)


RULES = (linear,)
