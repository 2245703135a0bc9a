"""A model with and without its rules: guard bands, and naming the rule that is at fault."""

from typing import TypeVar

import ml_dtypes
import numpy as np
import pytest
from iree.compiler import ir
from support import random

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import InOut, Out, Tensor, f32

N, T = gr.dims("N"), TypeVar("T")

MODEL = """func.func @main(%x: tensor<37xf32>) -> tensor<37xf32> {
  %a = math.absf %x : tensor<37xf32>
  %b = arith.negf %a : tensor<37xf32>
  %c = arith.mulf %b, %x : tensor<37xf32>
  %d = arith.negf %c : tensor<37xf32>
  %e = math.floor %d : tensor<37xf32>
  %f = arith.negf %e : tensor<37xf32>
  return %f : tensor<37xf32>
}"""


@gr.kernel
def negate(x: Tensor[f32, N], y: Out[f32, N], extra: int) -> None:
    for i in gl.parallel(N + extra):
        y[i] = -x[i]


@gr.kernel
def absolute(x: InOut[f32, N]) -> None:
    for i in gl.parallel(N):
        x[i] = abs(x[i])


@gr.rewrite(root="math.absf")
def innocent(op, rw):
    rw.require(isinstance(op.result.type, ir.RankedTensorType), "it is a scalar")
    rw.replace(op, absolute(op.operand))


def failure(rules, **options):
    with pytest.raises(gr.VerifyError) as caught:
        gr.verify(rules, MODEL, **{"target": "cpu"} | options)
    (found,) = caught.value.result.failures
    assert found.problem in str(caught.value)
    return found


def test_guard_bands_leave_right_kernels_right(target):
    """Every width of element, at dynamic and empty sizes, with two results that must not become one."""

    @gr.kernel
    def swap(a: Tensor[T, N], b: Tensor[T, N], first: Out[T, N], second: Out[T, N]) -> None:
        for i in gl.parallel(N):
            first[i], second[i] = b[i], a[i]

    @gr.rewrite(root=("arith.subf", "arith.subi"), phase="start")
    def swapped(op, rw):
        rw.require(all(isinstance(value.owner, ir.Block) for value in op.operands), "it is not the model's own")
        b, a = swap(*op.operands)
        rw.replace(op, type(op)(a, b))

    kinds = {"?xi1": bool, "?xi8": np.int8, "7xbf16": ml_dtypes.bfloat16, "0xi32": np.int32, "?xi64": np.int64}
    types = [f"tensor<{kind}>" for kind in kinds]
    arguments = ", ".join(f"%a{n}: {type_}, %b{n}: {type_}" for n, type_ in enumerate(types))
    lines = [f"%y{n} = arith.sub{'f' if 'f' in type_ else 'i'} %a{n}, %b{n} : {type_}" for n, type_ in enumerate(types)]
    model = f"""func.func @main({arguments}) -> ({", ".join(types)}) {{
      {" ".join(lines)}
      return %y0, %y1, %y2, %y3, %y4 : {", ".join(types)} }}"""
    inputs = [
        (random(0 if kind[0] == "0" else 7, seed=seed) * 3).round().astype(dtype)
        for kind, dtype in kinds.items()
        for seed in (1, 2)
    ]
    assert gr.verify(swapped, model, inputs=inputs, target=target).checks[0].cases == 1


def test_the_rule_and_the_match_at_fault_are_named():
    @gr.rewrite(root="arith.negf")
    def overruns_once(op, rw):
        rw.require(isinstance(op.result.type, ir.RankedTensorType), "it is a scalar")
        rw.replace(op, negate(op.operand, 2 * (":5:" in str(op.location).replace('"', ""))))

    found = failure([innocent, overruns_once])
    assert found.rule == "overruns_once"
    assert "'negate' at model.mlir:5:8 wrote 2 elements past the end" in found.problem
    assert "first wrong at model.mlir:5:8, number 2 of 3 matches" in found.case


def test_a_pass_is_named_in_the_order_that_steps_run():
    @gr.ir_pass(on="math.floor", phase="start")
    def skips_the_floor(op):
        op.result.replace_all_uses_with(op.operand)

    found = failure([innocent, skips_the_floor])
    assert found.rule == "skips_the_floor"
    assert "37 of 37 elements wrong" in found.problem


def test_a_dropped_offset_in_a_function_that_a_pdl_rule_names(tmp_path):
    @gr.pdl.pattern
    def offloaded(p):
        x = p.operand()
        root = p.op("math.absf", x)
        with p.rewrite(root):
            p.dispatch(root, "magnitude", [x])

    source = tmp_path / "magnitude.c"
    source.write_text("""#include <stddef.h>
    void magnitude(const float* x, size_t x_at, float* y, size_t y_at) {
      for (int i = 0; i < 37; i++) y[y_at + i] = __builtin_fabsf(x[i]);
    }""")
    x = random(37)
    options = {"kernels": [source], "phase": "start"}
    assert np.isfinite(gr.compile(MODEL, rules=offloaded, **options)(x)).all()  # here the offset happens to be 0
    assert failure(offloaded, inputs=[x], **options).rule == "offloaded"


def test_checking_nothing_is_no_success():
    with pytest.raises(gr.VerifyError, match="no rule matched"):
        gr.verify("fast", MODEL, target="cpu")
