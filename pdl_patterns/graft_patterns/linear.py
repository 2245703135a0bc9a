"""Linear layers, with whatever elementwise ops follow them, as one dispatch.

Before:  w' = broadcast(transpose(w));  y = batch_matmul(x, w', fill(0));  z = gelu(y + b)
After:   z = matmul(x, pack(w), epilogue)      pack(w) is a constant if w is
"""

from typing import Any

import iree_graft as gr

_FEWEST_ROWS_TO_PACK = 32  # with fewer, packing in every call costs more than it gains


@gr.rewrite(root=("linalg.matmul", "linalg.batch_matmul"), phase="input")
def linear(op: Any, rw: gr.Rewriter) -> None:
    from graft_patterns import contraction

    found = contraction.read(op, rw)
    rw.require(not found.is_batched, "each batch has its own right-hand matrix")
    rw.require(
        gr.is_constant(found.weight) or not 0 <= found.rows < _FEWEST_ROWS_TO_PACK,
        f"the weights are not constant, and fewer than {_FEWEST_ROWS_TO_PACK} rows do not pay for packing them",
    )
    contraction.graft(found, rw)
