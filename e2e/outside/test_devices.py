"""One rule for the CPU and for Vulkan, and compiles for both at once."""

import subprocess

import numpy as np
import pytest
from outside_kernels import PIECES, ROWS, N, T, chain, chain_inputs, chained, in_c, in_glsl, pieces, rule_for
from support import random

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, f32

pytestmark = pytest.mark.usefixtures("glslang")

BOTH = gr.by_target(cpu=in_c, vulkan=in_glsl)
NAMED = ["--iree-hal-target-device=cpu=local", "--iree-hal-target-device=gpu=vulkan"]
X = random(12)


@gr.kernel
def in_python(x: Tensor[T, ROWS, N], y: Out[T, ROWS, N]):
    for i, j in gl.parallel(ROWS, N):
        y[i, j] = x[i, (j + 1) % N]


def test_the_target_picks_the_kernel(target):
    module = gr.compile(PIECES, rules=rule_for(BOTH), target=target)
    assert [kernel.name for kernel in module.report.kernels] == ["in_c" if target == "cpu" else "in_glsl"]
    np.testing.assert_array_equal(module(X), pieces(X))


@pytest.mark.parametrize("kernel", [BOTH, gr.by_target(cpu=in_python, vulkan=in_python)], ids=["outside", "language"])
def test_one_file_runs_on_either_device(kernel, tmp_path):
    model = PIECES + chain(f32, 3, "?x7", "dynamic")
    gr.compile(model, rules=rule_for(kernel), flags=["--iree-hal-target-device=vulkan,local"]).save(tmp_path / "m.vmfb")
    for device in "cpu", "vulkan":
        module = gr.load(tmp_path / "m.vmfb", device=device)
        np.testing.assert_array_equal(module.main(X), pieces(X))
        x, w = chain_inputs(f32)
        np.testing.assert_array_equal(module.dynamic(x, w), chained(x, w, 3))


def test_no_match_unless_each_target_has_a_kernel():
    flags = ["--iree-hal-target-device=vulkan,local"]
    report = gr.compile(PIECES, rules=rule_for(gr.by_target(vulkan=in_glsl)), flags=flags).report
    assert (report.matches("offload"), report.kernels) == (0, [])
    assert "no kernel for cpu" in str(report)


def test_each_function_gets_the_kernel_of_its_device(tmp_path):
    gpu = "{iree.abi.affinity = #hal.device.promise<@gpu>}"
    kind = "tensor<3x7xf32>"
    placed = chain(f32, 3, name="there").replace(
        f"{kind}, %w: {kind}) -> {kind}", f"{kind} {gpu}, %w: {kind} {gpu}) -> ({kind} {gpu})"
    )
    module = gr.compile(chain(f32, 2, name="here") + placed, rules=rule_for(BOTH), flags=NAMED)
    assert {kernel.name: kernel.calls for kernel in module.report.kernels} == {"in_c": 2, "in_glsl": 3}
    module.save(tmp_path / "m.vmfb")
    x, w = chain_inputs(f32)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "w.npy", w)
    # The tool puts its inputs on the first device that it is given.
    for function, devices, length in ("here", ("local-task", "vulkan"), 2), ("there", ("vulkan", "local-task"), 3):
        command = ["iree-run-module", "--module=m.vmfb", f"--function={function}", *(f"--device={d}" for d in devices)]
        subprocess.run([*command, "--input=@x.npy", "--input=@w.npy", "--output=@y.npy"], cwd=tmp_path, check=True)
        np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), chained(x, w, length))


def test_an_op_follows_a_transfer_or_its_own_affinity():
    model = """module attributes {stream.topology = #hal.device.topology<links = [
        (@cpu -> @gpu = {transparent_access = true}), (@gpu -> @cpu = {transparent_access = true})]>} {
      func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
        %a = math.sin %x : tensor<4xf32>
        %b = flow.tensor.transfer %a : tensor<4xf32> to #hal.device.promise<@gpu>
        %c = arith.addf %b, %b : tensor<4xf32>
        %d = math.sin %c : tensor<4xf32>
        %e = math.sin %d {stream.affinity = #hal.device.promise<@cpu>} : tensor<4xf32>
        return %e : tensor<4xf32>
      }
    }"""
    report = gr.compile(model, rules=rule_for(BOTH), flags=NAMED).report
    assert {kernel.name: kernel.calls for kernel in report.kernels} == {"in_c": 2, "in_glsl": 1}
