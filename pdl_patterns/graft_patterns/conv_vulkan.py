"""Convolution on GPUs, on NHWC images: a matrix product whose left operand, the patches, is never stored."""

from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import schedule_vulkan
from graft_patterns.conv_window import Window
from graft_patterns.operands_vulkan import QUAD, Operand, clamp, divides, matrix, run
from graft_patterns.pool_vulkan import slide, tap
from graft_patterns.schedule_vulkan import Schedule, Sizes
from iree_graft import Out, Tensor, f32

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
N, H, W, C, OH, OW, F, G, K, P, KH, KW = gr.dims("N H W C OH OW F G K P KH KW")


def convolve(x: Any, w: Any, window: Window, epilogue: gr.Epilogue, rw: gr.Rewriter) -> Any:
    """`w` is (filters, channels of a group, KH, KW)."""
    (images, *image, channels), (filters, each, *_) = x.shape, w.shape
    height, width = window.output(*image)
    if each == 1 and channels > 1:
        return depthwise(x, w[:, 0].transpose(1, 2, 0), window, epilogue, OH=height, OW=width, U=epilogue.dtype)
    groups = channels // each
    matrices = w.reshape(groups, filters // groups, each, *window.size).transpose(0, 3, 4, 2, 1)
    sizes = Sizes(groups, images * height * width, filters // groups, each * window.size[0] * window.size[1])
    schedule = schedule_vulkan.choose(rw.target, x.dtype, sizes, (True, False))
    matrices = matrices.reshape(groups, sizes.depth, sizes.columns)
    return convolution(x, matrices, window, epilogue, schedule, OH=height, OW=width, F=filters, U=epilogue.dtype)


@gr.kernel
def convolution(
    x: Tensor[T, N, H, W, C],
    w: Tensor[T, G, K, P],
    window: Window,
    epilogue: gr.Epilogue,
    schedule: Schedule,
    y: Out[U, N, OH, OW, F],
) -> None:
    each = C // G

    def pixel(row: Any) -> tuple[Any, Any, Any]:
        return row // OW // OH, row // OW % OH, row % OW

    def operands(group: Any) -> tuple[Operand, Operand]:
        def locate(row: Any, k: Any) -> tuple[Any, Any]:
            """The patch from its k-th element to the end of that pixel, and whether it is not padding."""
            (n, i, j), (number, channel) = pixel(clamp(row, N * OH * OW)), divmod(k, each)
            down, has_row = tap(window, 0, H, i * window.stride[0] + number // window.size[1] * window.dilation[0])
            across, has_column = tap(window, 1, W, j * window.stride[1] + number % window.size[1] * window.dilation[1])
            return x[n, down, across, group * each + channel :], has_row & has_column

        def read(row: Any, k: Any, lanes: int) -> tuple[Any, Any]:
            if divides(lanes, each):
                line, inside = locate(row, k)
                return gl.load(line, lanes), inside
            places = [locate(row, k + lane) for lane in range(lanes)]
            return gl.vector([line[0] for line, _ in places]), not window.pads or gl.vector([at[1] for at in places])

        return Operand(read, along_depth=True), matrix(w[group], along_depth=False)

    def write(group: Any, row: Any, column: Any, quad: Any, masked: bool) -> None:
        (n, i, j), first = pixel(row), group * P + column
        gl.store(y[n, i, j, first : group * P + P], epilogue(quad, n, i, j, first, masked=masked), masked=masked)

    schedule_vulkan.launch(schedule, Sizes(G, N * OH * OW, P, K), operands, write)


@gr.kernel
def depthwise(
    x: Tensor[T, N, H, W, C], w: Tensor[T, KH, KW, F], window: Window, epilogue: gr.Epilogue, y: Out[U, N, OH, OW, F]
) -> None:
    def step(total: Any, quad: Any, row: Any, column: Any, first: Any) -> Any:
        return gl.fma(quad, f32(run(w[row, column], first, QUAD)), total)

    slide(x, window, 0, f32(0), step, epilogue, y)
