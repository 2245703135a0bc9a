"""A rule pack of one rule. Every rule at the top level belongs to it."""

from iree.compiler.dialects import arith, math

import iree_graft as gr


@gr.rewrite
def abs_of_neg(op: math.AbsFOp, rw: gr.Rewriter) -> None:
    inner = rw.producer(op.operand, arith.NegFOp)
    rw.replace(op, math.absf(inner.operand))
