"""The Python rules that share a pipeline with upstream's passes, here and in e2e/upstream."""

from iree.compiler import ir
from iree.compiler.dialects import arith, math

import iree_graft as gr


@gr.rewrite(root="tosa.abs", phase="start")
def tosa_abs_of_negate(op: ir.OpView, rw: gr.Rewriter) -> None:
    rw.update(op, operands={0: rw.producer(op.operands[0], "tosa.negate").operands[0]})


@gr.rewrite
def abs_of_neg(op: math.AbsFOp, rw: gr.Rewriter) -> None:
    rw.replace(op, math.absf(rw.producer(op.operand, arith.NegFOp).operand))


@gr.rewrite
def vector_abs_of_neg(op: math.AbsFOp, rw: gr.Rewriter) -> None:
    rw.require(isinstance(op.result.type, ir.VectorType), "it is not vectorized")
    rw.replace(op, math.absf(rw.producer(op.operand, arith.NegFOp).operand))


@gr.rewrite(root=["func.call", "util.call"])
def pin_mode(op: ir.OpView, rw: gr.Rewriter) -> None:
    """Decides at compile time what the program would ask at run time."""
    rw.require(op.attributes["callee"].value == "settings.mode", "it calls something else")
    rw.replace(op, arith.constant(op.result.type, 2))
