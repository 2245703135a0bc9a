"""Weights as panels: `width` columns side by side, row after row, so that a kernel reads them in order."""

import math
from typing import Any, TypeVar

import numpy as np
from iree.compiler import ir
from numpy.typing import NDArray

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor

T = TypeVar("T", bound=Any)
R, C, B, K, P, W = gr.dims("*R C B K P W")


def pack(weight: ir.Value, transposed: bool, width: int) -> ir.Value:
    """B matrices of shape (K, N), or their transposes, as (B, cdiv(N, width), K, width), padded with zeros."""

    def on_host(array: NDArray[Any]) -> NDArray[Any]:
        matrices: Any = array.reshape(-1, *array.shape[-2:])
        matrices = matrices.swapaxes(1, 2) if transposed else matrices
        count, depth, total = matrices.shape
        panels = np.zeros((count, gl.cdiv(total, width), depth, width), array.dtype)
        for panel, first in enumerate(range(0, total, width)):
            panels[:, panel, :, : total - first] = matrices[:, :, first : first + width]
        return panels

    def on_device(tensor: ir.Value) -> ir.Value:
        shape = gr.shape_of(tensor)
        depth, columns = shape[-2:][:: -1 if transposed else 1]
        return pack_panels(tensor, transposed, B=math.prod(shape[:-2]), P=gl.cdiv(columns, width), K=depth, W=width)

    return gr.precompute(weight, ("panels", transposed, width), on_host, on_device)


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
