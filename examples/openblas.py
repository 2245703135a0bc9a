"""Send matmul to OpenBLAS. Needs its library and headers: sudo apt-get install libopenblas-dev."""

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import linalg

import iree_graft as gr
from iree_graft import InOut, Tensor, f32

MODEL = """!matrix = tensor<?x?xf32>
func.func @main(%a: !matrix, %b: !matrix, %c: !matrix) -> !matrix {
  %d = linalg.matmul ins(%a, %b : !matrix, !matrix) outs(%c : !matrix) -> !matrix
  return %d : !matrix
}"""
M, N, K = gr.dims("M N K")


@gr.c_kernel("kernels/sgemm.c", libraries=["openblas"])
def sgemm(a: Tensor[f32, M, K], b: Tensor[f32, K, N], c: InOut[f32, M, N]) -> None: ...


@gr.rewrite
def offload(op: linalg.MatmulOp, rw: gr.Rewriter) -> None:
    m, n, k = map(ir.AffineDimExpr.get, range(3))
    maps = [list(attribute.value.results) for attribute in op.attributes["indexing_maps"]]
    rw.require(maps == [[m, k], [k, n], [m, n]], "an operand is transposed or broadcast")
    rw.require(all(gr.dtype_of(operand.type) is f32 for operand in op.operands), "it is not all f32")
    rw.replace(op, sgemm(*op.operands))


module = gr.compile(MODEL, rules=offload, require="offload")
a, b, c = (np.random.default_rng(0).random(shape, np.float32) for shape in ((200, 300), (300, 100), (200, 100)))
np.testing.assert_allclose(module(a, b, c), a.astype(float) @ b + c, rtol=1e-5)
print(module.report)
