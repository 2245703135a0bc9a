"""Vector accesses and cooperative matrices on Vulkan: what the shader does, and that it is right."""

import numpy as np
import pytest
from support import assert_close, random

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, f16, f32

M, N = gr.dims("M N")


@gr.kernel
def reverse_quads(x: Tensor[f32, M, N], y: Out[f32, M, N]):
    for i in gl.grid(M, threads=8):
        stage, me = gl.shared(f32, 32), gl.thread_id()
        gl.store(stage[4 * me :], gl.load(x[i, 4 * me :], 4, masked=True))
        gl.barrier()
        gl.store(y[i, 4 * me :], gl.load(stage[28 - 4 * me :], 4) + stage[me], masked=True)


@gr.rewrite(root="math.absf", phase="start")
def graft(op, rw):
    rw.replace(op, reverse_quads(op.operands[0]))


def reference(x):
    stage = np.pad(x, [(0, 0), (0, 32 - x.shape[1])])
    return (stage.reshape(-1, 8, 4)[:, ::-1] + stage[:, :8, None]).reshape(-1, 32)[:, : x.shape[1]]


@pytest.mark.parametrize(("start", "columns", "vector_buffers"), [(8, 28, 2), (3, 28, 1), (8, 30, 0)])
def test_only_aligned_accesses_become_vectors(vulkan, tmp_path, start, columns, vector_buffers):
    """The result is placed in a larger buffer, at an offset that is known only once IREE has packed them."""
    flat, rows = f"tensor<{5 * columns}xf32>", f"tensor<5x{columns}xf32>"
    program = f"""func.func @main(%x: {rows}, %z: tensor<200xf32>) -> tensor<200xf32> {{
      %start = arith.constant {start} : index
      %y = math.absf %x : {rows}
      %flat = flow.tensor.reshape %y : {rows} -> {flat}
      %twice = arith.addf %z, %z : tensor<200xf32>
      %whole = flow.tensor.update %flat, %twice[%start] : {flat} -> %twice as tensor<200xf32>
      return %whole : tensor<200xf32>
    }}"""
    flags = [f"--iree-hal-dump-executable-intermediates-to={tmp_path}"]
    module = gr.compile(program.encode(), rules=graft, target=vulkan, flags=flags, cache=False)
    x, z = random(5, columns), random(200)
    expected = 2 * z
    expected[start : start + x.size] = reference(x).ravel()
    assert_close(module(x, z), expected)
    (shader,) = (path.read_text() for path in tmp_path.glob("*reverse_quads*.mlir"))
    variables = [line for line in shader.splitlines() if "spirv.GlobalVariable" in line and "vector<4xf32>" in line]
    assert sum("StorageBuffer" in line for line in variables) == vector_buffers
    assert sum("Workgroup" in line for line in variables) == 1


def test_picked_lanes_and_native_exp(target):
    @gr.kernel
    def picked(x: Tensor[f32, 12], y: Out[f32, 5]):
        gl.store(y, gl.native_exp(gl.pick(gl.load(x, 4), gl.load(x[4:], 8), [11, 0, 4, 3, 3])))

    x = random(12)
    x[0] = -np.inf
    assert_close(picked.run(x, target=target), np.exp(x[[11, 0, 4, 3, 3]]))


@gr.kernel
def one_tile(x: Tensor[f16, 16, 16], w: Tensor[f16, 16, 16], y: Out[f32, 16, 16]):
    m, n, k = gl.target().matrix_shape or (16, 16, 16)
    for i, j in gl.grid(16 // m, 16 // n, threads=min(gl.target().subgroup_sizes)):
        total = gl.matrix_zeros()
        for first in range(0, 16, k):
            left, right = gl.matrix_load(x[i * m :, first:], "left"), gl.matrix_load(w[first:, j * n :], "right")
            total = gl.matrix_fma(left, right, total)
        gl.matrix_store(y[i * m :, j * n :], total)


def test_cooperative_matrices(vulkan):
    x, w = random(16, 16, dtype=np.float16), random(16, 16, dtype=np.float16, seed=1)
    with pytest.raises(gr.KernelError, match="has no cooperative matrices"):
        one_tile.run(x, w, target=vulkan, flags=["--iree-vulkan-target=valhall4"])
    if ":f16:f32" not in gr.devices()[1].flags[0]:
        pytest.skip("the device has no cooperative matrices; lavapipe has them in Mesa 26")
    assert_close(one_tile.run(x, w, target=vulkan), x.astype(np.float64) @ w)
