"""A rule that simplifies |-x| to |x|. It also works as `--graft-rules=examples/rule.py`."""

import numpy as np
from iree.compiler.dialects import arith, math

import iree_graft as gr


@gr.rewrite
def abs_of_neg(op: math.AbsFOp, rw: gr.Rewriter) -> None:
    inner = rw.producer(op.operand, arith.NegFOp)
    rw.replace(op, math.absf(inner.operand))


PROGRAM = """
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %negated = arith.negf %x : tensor<4xf32>
  %y = math.absf %negated : tensor<4xf32>
  return %y : tensor<4xf32>
}"""

if __name__ == "__main__":
    module = gr.compile(PROGRAM, rules=[abs_of_neg], require="abs_of_neg")
    print(module.report)
    np.testing.assert_array_equal(module(np.float32([-1, 2, -3, 4])), [1, 2, 3, 4])
