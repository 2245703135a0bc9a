"""Try a rule before its kernel exists: the compiled module calls back into NumPy."""

import numpy as np
from iree.compiler.dialects import linalg

import iree_graft as gr
from iree_graft import Out, Tensor, f32

MODEL = """func.func @main(%x: tensor<?x100xf32>) -> tensor<?x100xf32> {
  %y = linalg.softmax dimension(1) ins(%x : tensor<?x100xf32>) outs(%x : tensor<?x100xf32>) -> tensor<?x100xf32>
  return %y : tensor<?x100xf32>
}"""
ROWS, N = gr.dims("*ROWS N")


@gr.host_kernel
def softmax(x: Tensor[f32, ROWS, N], y: Out[f32, ROWS, N]) -> None:
    np.exp(x - x.max(1, keepdims=True), out=y)
    y /= y.sum(1, keepdims=True)


@gr.rewrite
def offload(op: linalg.SoftmaxOp, rw: gr.Rewriter) -> None:
    rw.require(op.dimension.value == op.input.type.rank - 1, "it is not along the last axis")
    rw.replace(op, softmax(op.input))


module = gr.compile(MODEL, rules=offload)
assert module.report.matches("offload") == 1
x = np.random.default_rng(0).standard_normal((70, 100), np.float32)
np.testing.assert_allclose(module(x), np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
print(module.report)
