"""Weights as panels: `width` columns side by side, row after row, so that a kernel reads them in order."""

from typing import Any, TypeVar

import numpy as np
from iree.compiler import ir
from numpy.typing import NDArray

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor

T = TypeVar("T", bound=Any)
R, C, K, P, W = gr.dims("*R C K P W")


def pack(weight: ir.Value, transposed: bool, width: int) -> ir.Value:
    """A matrix of shape (K, N), or the transpose of one, as (cdiv(N, width), K, width), padded with zeros."""

    def on_host(array: NDArray[Any]) -> NDArray[Any]:
        matrix: NDArray[Any] = array.reshape(array.shape[-2:])
        matrix = matrix.T if transposed else matrix
        panels = np.zeros((gl.cdiv(len(matrix.T), width), len(matrix), width), array.dtype)
        for number, panel in enumerate(panels):
            columns = matrix[:, number * width : (number + 1) * width]
            panel[:, : columns.shape[1]] = columns
        return panels

    def on_device(tensor: ir.Value) -> ir.Value:
        depth, columns = gr.shape_of(tensor)[-2:][:: -1 if transposed else 1]
        return pack_panels(tensor, transposed, P=gl.cdiv(columns, width), K=depth, W=width)

    return gr.precompute(weight, ("panels", transposed, width), on_host, on_device)


@gr.kernel
def pack_panels(matrix: Tensor[T, R, C], transposed: bool, panels: Out[T, P, K, W]) -> None:
    def line(panel: Any, k: Any) -> Any:
        return matrix[panel * W :, k] if transposed else matrix[k, panel * W :]

    if gl.target().is_gpu:
        for panel, k, lane in gl.parallel(P, K, W):
            source = line(panel, k)
            panels[panel, k, lane] = source[lane] if lane < len(source) else 0
        return
    # A workgroup reads whole cache lines of the matrix, and writes whole pages of a panel.
    for block, panel in gl.grid(gl.cdiv(K, 64), P):
        for k in range(block * 64, min(block * 64 + 64, K)):
            if len(line(panel, k)) >= W:
                gl.store(panels[panel, k], gl.load(line(panel, k), W))
            else:
                gl.store(panels[panel, k], gl.load(line(panel, k), W, masked=True))
