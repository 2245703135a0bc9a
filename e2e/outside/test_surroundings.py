"""Outside kernels among the ops that are apt to spoil their results."""

import numpy as np

import iree_graft as gr
from iree_graft import Out, Tensor, f32

N = gr.dims("N")


def test_a_host_kernel_between_copies_is_right_in_every_call(target):
    @gr.host_kernel
    def negate(x: Tensor[f32, N], y: Out[f32, N]):
        y[...] = -x

    module = gr.compile(
        """func.func @main(%x: tensor<16xf32>) -> tensor<16xf32> {
          %piece = tensor.extract_slice %x[3] [5] [1] : tensor<16xf32> to tensor<5xf32>
          %negated = arith.negf %piece : tensor<5xf32>
          %y = tensor.insert_slice %negated into %x[1] [5] [1] : tensor<5xf32> into tensor<16xf32>
          return %y : tensor<16xf32>
        }""",
        rules=gr.rewrite(root="arith.negf", name="host")(lambda op, rw: rw.replace(op, negate(op.operand))),
        require="host",
        target=target,
    )
    for start in range(30):
        x = np.arange(start, start + 16, dtype=np.float32)
        np.testing.assert_array_equal(module(x), np.r_[x[0], -x[3:8], x[6:]])


def test_an_op_that_is_both_passed_and_recomputed_must_be_mentioned():
    @gr.pdl.pattern
    def fused(p):
        x, y, other = p.operand(), p.operand(), p.operand()
        root = p.op("arith.addf", p.op("linalg.matmul", x, y, p.operand()), other)
        with p.rewrite(root):
            p.dispatch(root, "fused", [x, y, other])

    text = """func.func @main(%x: T, %init: T) -> T {
      %p = linalg.matmul indexing_maps = [
        affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>]
        ins(%x, %x : T, T) outs(%init : T) -> T
      %a = math.absf %p : T
      %y = arith.addf %p, %a : T
      return %y : T
    }""".replace("T", "tensor<2x2xf32>")
    report = gr.compile(text, rules=fused).report
    assert report.matches("fused") == 0
    assert "never mentions indexing_maps" in str(report)
