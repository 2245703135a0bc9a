"""`@gr.host_kernel`: NumPy functions that a compiled module calls."""

import subprocess

import numpy as np
import pytest
from outside_kernels import PIECES, chain, chain_inputs, chained, in_numpy, pieces, rotated, rule_for
from support import CPU_FLAGS, dense, marked_line, random

import iree_graft as gr
from iree_graft import InOut, Out, Tensor, f32

N = gr.dims("N")
X = random(12)


def test_among_ordinary_ops(target):
    dtypes = [f32, gr.i32, *[gr.f16, gr.bf16, gr.i8, gr.i64, gr.boolean] * (target == "cpu")]
    model = PIECES + "".join(chain(dtype, 3, "2x?x7", f"on_{dtype}") for dtype in dtypes)
    module = gr.compile(model, rules=rule_for(in_numpy), target=target)
    np.testing.assert_array_equal(module.main(X), pieces(X))
    for dtype in dtypes:
        x, w = chain_inputs(dtype, (2, 3, 7))
        np.testing.assert_array_equal(module[f"on_{dtype}"](x, w), chained(x, w, 3))


def test_scalars_constants_a_tie_and_several_results():
    @gr.host_kernel
    def update(y: InOut[f32, N], a: f32, b: gr.u8, c: gr.i64, d: gr.f64, yes: gr.boolean, word: str, z: Out[gr.u8, 2]):
        seen.append((a, b, c, d, yes, word))
        y *= a
        z[...] = b

    seen = []
    y, z = update.run(X, 0.5, 200, -(2**40), 0.1, True, "text")
    assert seen == [(0.5, 200, -(2**40), 0.1, True, "text")]
    assert (y.tolist(), z.tolist()) == ((X / 2).tolist(), [200, 200])


def test_constant_inputs_at_the_highest_optimization_level():
    model = f"""func.func @main() -> tensor<12xf32> {{
      %x = arith.constant {dense(X)} : tensor<12xf32>
      %y = math.sin %x : tensor<12xf32>
      return %y : tensor<12xf32>
    }}"""
    module = gr.compile(model, rules=rule_for(in_numpy), flags=["--iree-opt-level=O3"])
    np.testing.assert_array_equal(module(), rotated(X))


def test_an_exception_names_its_line_and_the_module_lives_on():
    @gr.host_kernel
    def picky(x: Tensor[f32, N], y: Out[f32, N]):
        if x[0] == 0:
            x[0] = 1  # here
        y[...] = rotated(x)
        return y if x[0] == 1 else None

    module = gr.compile(PIECES, rules=rule_for(picky))
    with pytest.raises(gr.DeviceError, match=f"{marked_line(picky.function)}: .*read-only") as caught:
        module(0 * X)
    assert isinstance(caught.value.__cause__, ValueError)
    with pytest.raises(gr.DeviceError, match="returned a value"):
        module(np.ones_like(X))
    np.testing.assert_array_equal(module(X), pieces(X))


def test_it_cannot_be_saved(write, tmp_path):
    with pytest.raises(gr.UsageError, match="'in_numpy' is a host kernel"):
        gr.compile(PIECES, rules=rule_for(in_numpy)).save(tmp_path / "m.vmfb")
    rules = """import iree_graft as gr
@gr.host_kernel
def same(x: gr.Tensor[gr.f32, 3], y: gr.Out[gr.f32, 3]): y[...] = x
@gr.rewrite(root="math.sin")
def offload(op, rw): rw.replace(op, same(op.operand))
"""
    arguments = [write("m.mlir", PIECES), f"--graft-rules={write('rules.py', rules)}", "-o", tmp_path / "m.vmfb"]
    done = subprocess.run(["graft", "compile", *CPU_FLAGS, *arguments], capture_output=True, text=True)
    assert (done.returncode, "'same' is a host kernel" in done.stderr) == (1, True)
    assert not (tmp_path / "m.vmfb").exists()
