"""One rule with a shader for Vulkan and C for the CPU. Needs glslang and a Vulkan device."""

import numpy as np
from iree.compiler.dialects import linalg

import iree_graft as gr
from iree_graft import Out, Tensor, f32

MODEL = """func.func @main(%x: tensor<?x100xf32>) -> tensor<?x100xf32> {
  %y = linalg.softmax dimension(1) ins(%x : tensor<?x100xf32>) outs(%x : tensor<?x100xf32>) -> tensor<?x100xf32>
  return %y : tensor<?x100xf32>
}"""
ROWS, N = gr.dims("*ROWS N")


def softmax(x: Tensor[f32, ROWS, N], y: Out[f32, ROWS, N]) -> None: ...


kernel = gr.by_target(
    cpu=gr.c_kernel("kernels/softmax.c", grid=ROWS)(softmax),
    vulkan=gr.shader("kernels/softmax.comp", grid=gr.cdiv(ROWS, 64))(softmax),
)


@gr.rewrite
def offload(op: linalg.SoftmaxOp, rw: gr.Rewriter) -> None:
    rw.require(op.dimension.value == op.input.type.rank - 1, "it is not along the last axis")
    rw.replace(op, kernel(op.input))


x = np.random.default_rng(0).standard_normal((70, 100), np.float32)
for target in "cpu", "vulkan":
    module = gr.compile(MODEL, rules=offload, target=target, require="offload")
    np.testing.assert_allclose(module(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    print(module.report)
