"""Linear layers, with whatever elementwise ops follow them, as one dispatch.

Before:  w' = broadcast(transpose(w));  y = batch_matmul(x, w', fill(0));  z = gelu(y + b)
After:   z = matmul(x, pack(w), epilogue)      pack(w) is a constant if w is
"""

from typing import Any

import iree_graft as gr

_FEWEST_ROWS = 32
_SMALLEST_BATCHED = 64


@gr.rewrite(root=("linalg.matmul", "linalg.batch_matmul"), phase="input")
def linear(op: Any, rw: gr.Rewriter) -> None:
    from graft_patterns import contraction  # not before there is a matmul: every compile loads this file

    found = contraction.read(op, rw)
    if not gr.is_constant(found.weight):  # then each call must pack them
        rw.require(
            not 0 <= found.rows < _FEWEST_ROWS,
            f"the weights are not constant, and fewer than {_FEWEST_ROWS} rows do not pay for packing them",
        )
        rw.require(
            not found.is_batched or not any(0 <= size < _SMALLEST_BATCHED for size in found.weight.type.shape[-2:]),
            f"each batch has its own right-hand matrix, and below {_SMALLEST_BATCHED} wide IREE's code is as fast",
        )
    contraction.graft(found, rw)
