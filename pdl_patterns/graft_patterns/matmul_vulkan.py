"""Matrix products on GPUs. Both operands are read where they lie, transposed or not, so nothing is packed."""

from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import schedule_vulkan
from graft_patterns.operands_vulkan import matrix
from graft_patterns.schedule_vulkan import Schedule, Sizes, is_few
from iree_graft import Out, Strided, Tensor, f32

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
B, M, N, P, X0, X1, W0, W1 = gr.dims("B M N P X0 X1 W0 W1")

_SHORTEST_PART = 512  # of the depth, that is worth a second dispatch


def multiply(x: Any, w: Any, epilogue: gr.Epilogue, target: gr.Target) -> Any:
    """`epilogue(x @ w)`, for shapes (B, M, K) and (B, K, N)."""
    sizes = Sizes(x.shape[0], x.shape[1], w.shape[2], w.shape[1])
    if is_few(sizes.columns) and not is_few(sizes.rows):  # a matrix times a few vectors: the matrix streams past
        return multiply(w.mT, x.mT, epilogue.transpose(0, 2, 1), target).mT
    along_depth = not _is_transposed(x), _is_transposed(w)
    schedule = schedule_vulkan.choose(target, x.dtype, sizes, along_depth)
    if (parts := _parts(schedule, sizes, target)) > 1:
        x = x.reshape(sizes.rows, parts, -1).transpose(1, 0, 2)
        identity = gr.Epilogue.identity((parts, sizes.rows, sizes.columns), f32)
        return total(multiply(x, w.reshape(parts, -1, sizes.columns), identity, target), epilogue, U=epilogue.dtype)
    x, w = x if along_depth[0] else x.mT, w.mT if along_depth[1] else w
    return matmul(x, w, epilogue, schedule, M=sizes.rows, N=sizes.columns, U=epilogue.dtype)


def _is_transposed(matrices: Any) -> bool:
    return bool(matrices.strides[1] == 1 and matrices.strides[2] != 1)


def _parts(schedule: Schedule, sizes: Sizes, target: gr.Target) -> int:
    """Among how many workgroups to split the depth, where the result is too small to occupy the GPU."""
    parts = 1
    if sizes.batch == 1 and all(isinstance(size, int) for size in sizes):
        most = min(
            target.compute_units // schedule_vulkan.workgroups(schedule.tilings[0], sizes),
            sizes.depth // _SHORTEST_PART,
        )
        parts = max((count for count in range(4, most + 1) if sizes.depth % count == 0), default=1)
    return parts


@gr.kernel
def matmul(
    x: Strided[T, B, X0, X1], w: Strided[T, B, W0, W1], epilogue: gr.Epilogue, schedule: Schedule, y: Out[U, B, M, N]
) -> None:
    left, right = schedule.along_depth

    def write(batch: Any, row: Any, column: Any, quad: Any, masked: bool) -> None:
        gl.store(y[batch, row, column:], epilogue(quad, batch, row, column, masked=masked), masked=masked)

    sizes = Sizes(B, M, N, X1 if left else X0)
    schedule_vulkan.launch(schedule, sizes, lambda batch: (matrix(x[batch], left), matrix(w[batch], right)), write)


@gr.kernel
def total(parts: Tensor[f32, P, M, N], epilogue: gr.Epilogue, y: Out[U, 1, M, N]) -> None:
    for row, column in gl.parallel(M, N):
        found = 0.0
        for part in range(P):
            found += parts[part, row, column]
        y[0, row, column] = epilogue(found, 0, row, column)
