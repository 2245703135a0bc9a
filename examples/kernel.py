"""A softmax kernel in place of `linalg.softmax`: one source, run on every device of this machine."""

import numpy as np

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, f32

ROWS, N = gr.dims("*ROWS N")


@gr.kernel
def softmax(x: Tensor[f32, ROWS, N], y: Out[f32, ROWS, N]) -> None:
    for i in gl.parallel(ROWS):
        peak, total = -np.inf, 0.0
        for j in range(N):
            peak = max(peak, x[i, j])
        for j in range(N):
            total += gl.exp(x[i, j] - peak)
        for j in range(N):
            y[i, j] = gl.exp(x[i, j] - peak) / total


@gr.rewrite(root="linalg.softmax")
def last_axis_softmax(op, rw: gr.Rewriter) -> None:
    x = op.operands[0]
    rw.require(gr.dtype_of(x.type) is f32, "it is not f32")
    rw.require(op.attributes["dimension"].value == x.type.rank - 1, "it is not over the last axis")
    rw.replace(op, softmax(x))


PROGRAM = """
func.func @main(%x: tensor<2x?x10xf32>) -> tensor<2x?x10xf32> {
  %y = linalg.softmax dimension(2) ins(%x : tensor<2x?x10xf32>) outs(%x : tensor<2x?x10xf32>) -> tensor<2x?x10xf32>
  return %y : tensor<2x?x10xf32>
}"""

if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((2, 7, 10), np.float32)
    for device in gr.devices():
        module = gr.compile(PROGRAM, rules=[last_axis_softmax], target=device.target, device=device.uri)
        print(f"{device.name}\n{module.report}")
        np.testing.assert_allclose(module(x), np.exp(x) / np.exp(x).sum(-1, keepdims=True), rtol=1e-5)
