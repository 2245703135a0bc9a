"""Rules for the tests of graft-opt."""

from iree.compiler.dialects import arith, math

import iree_graft as gr


@gr.rewrite
def abs_of_neg(op: math.AbsFOp, rw: gr.Rewriter) -> None:
    rw.replace(op, math.absf(rw.producer(op.operand, arith.NegFOp).operand))


@gr.rewrite
def double_by_adding(op: arith.MulFOp, rw: gr.Rewriter) -> None:
    rw.require(rw.producer(op.rhs, arith.ConstantOp).value.value == 2, "the factor is not 2")
    rw.replace(op, arith.addf(op.lhs, op.lhs))
