"""Weights as panels: `width` columns side by side, row after row, so that a kernel reads them in order."""

from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, ops

T = TypeVar("T", bound=Any)
R, C, B, K, P, W = gr.dims("*R C B K P W")


def pack(w: ops.Array, width: int) -> ops.Array:
    """B matrices of shape (K, N) as (B, cdiv(N, width), K, width), padded with zeros."""
    count, depth, columns = w.shape
    panels = gl.cdiv(columns, width)
    if w.is_constant:
        padded = ops.pad(w, [0, 0, (0, panels * width - columns)])
        return padded.reshape(count, depth, panels, width).transpose(0, 2, 1, 3)
    transposed = w.mT.is_contiguous and not w.is_contiguous
    return pack_panels(w.mT if transposed else w, transposed, B=count, P=panels, K=depth, W=width)


@gr.kernel
def pack_panels(matrices: Tensor[T, R, C], transposed: bool, panels: Out[T, B, P, K, W]) -> None:
    def line(b: Any, panel: Any, k: Any) -> Any:
        """Row k of a matrix, from the panel's first column to the matrix's last."""
        if transposed:
            return matrices[b * (R // B) + panel * W : (b + 1) * (R // B), k]
        return matrices[b * K + k, panel * W :]

    if gl.target().is_gpu:
        for b, panel, k, lane in gl.parallel(B, P, K, W):
            source = line(b, panel, k)
            panels[b, panel, k, lane] = source[lane] if lane < len(source) else 0
        return
    # A workgroup reads whole cache lines of the matrix, and writes whole pages of a panel.
    for b, block, panel in gl.grid(B, gl.cdiv(K, 64), P):
        for k in range(block * 64, min(block * 64 + 64, K)):
            if len(line(b, panel, k)) >= W:
                gl.store(panels[b, panel, k], gl.load(line(b, panel, k), W))
            else:
                gl.store(panels[b, panel, k], gl.load(line(b, panel, k), W, masked=True))
