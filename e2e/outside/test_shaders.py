"""`@gr.shader`: its interface, offsets, and how it is checked against the signature."""

import re
import subprocess

import numpy as np
import pytest
from outside_kernels import PIECES, chain, chain_inputs, chained, in_glsl, pieces, rule_for
from support import BASELINE, assert_close, random, rich_flags

import iree_graft as gr
from iree_graft import InOut, Out, Tensor, f32

pytestmark = pytest.mark.usefixtures("glslang")

M, N = gr.dims("M N")
X = random(5)
SCALE = """#version 450
layout(local_size_x = 4) in;
layout(binding = 0) buffer Y { float y[]; };
layout(binding = 1) readonly buffer X { float x[]; };
layout(push_constant) uniform P { float a; uint N; };
void main() { uint i = gl_GlobalInvocationID.x; if (i < N) y[i] = a * x[i]; }
"""


def scale(file, **options):
    @gr.shader(file, **options)
    def scale(y: Out[f32, N], x: Tensor[f32, N], a: f32): ...

    return scale


def test_chains_at_static_and_dynamic_sizes():
    model = chain(f32, 200, name="long") + chain(gr.i32, 3, "?x?", "dynamic") + chain(f32, 2, "4x2x5", "other")
    module = gr.compile(model, rules=rule_for(in_glsl), target="vulkan")
    assert sorted(kernel.calls for kernel in module.report.kernels) == [3, 202]
    for name, dtype, shape, length in (
        ("long", f32, (3, 7), 200),
        ("dynamic", gr.i32, (9, 11), 3),
        ("other", f32, (4, 2, 5), 2),
    ):
        x, w = chain_inputs(dtype, shape)
        np.testing.assert_array_equal(module[name](x, w), chained(x, w, length))
    with pytest.raises(gr.DeviceError, match="65535 workgroups"):
        module.dynamic(*chain_inputs(gr.i32, (2048, 1024)))


def test_narrow_and_wide_types():
    dtypes = [gr.f16, gr.bf16, gr.i8, gr.i16, gr.i64, gr.boolean]
    model = "".join(chain(dtype, 3, name=f"on_{dtype}") for dtype in dtypes)
    module = gr.compile(model, rules=rule_for(in_glsl), target="vulkan", flags=rich_flags("vulkan"))
    assert module.report.matches("offload") == 3 * len(dtypes)
    for dtype in dtypes:
        x, w = chain_inputs(dtype)
        np.testing.assert_array_equal(module[f"on_{dtype}"](x, w), chained(x, w, 3))


def test_slices_and_concatenations_are_bound_at_aligned_offsets():
    seen = []

    @gr.ir_pass(on="stream.cmd.dispatch", phase="stream")
    def record(op):
        if "graft" in str(op.entry_points):
            seen.extend(offset.owner.attributes["value"].value for offset in op.resource_offsets)

    x = random(12)
    module = gr.compile(PIECES, rules=[rule_for(in_glsl), record], target="vulkan")
    np.testing.assert_array_equal(module(x), pieces(x))
    # lavapipe takes any offset, so the numbers alone would not show a fault.
    assert (len(seen), any(seen), [offset for offset in seen if offset % 64]) == (6, True, [])


def test_a_grid_a_tie_scalars_and_macros(write):
    source = """#version 450
    layout(local_size_x = 4, local_size_y = 2) in;
    layout(binding = 0) buffer Y { float y[]; };
    layout(binding = 1) readonly buffer B { uint bytes[]; };
    layout(push_constant) uniform P { int N; layout(offset = 12) int shift; uint negate; uint M; float a; };
    void main() {
      uint j = gl_GlobalInvocationID.x, i = gl_GlobalInvocationID.y;
      float b = bitfieldExtract(bytes[j / 4], int(j % 4) * 8, 8);
      if (i < M && j < N) y[i * N + j] += (negate != 0 ? -a : a) * b + shift + EXTRA;
    }"""

    @gr.shader(write("add.comp", source), grid=(gr.cdiv(N, 4), gr.cdiv(M, 2)))
    def add(y: InOut[f32, M, N], b: Tensor[gr.u8, N], a: gr.f16, shift: gr.i8, negate: gr.boolean, EXTRA: float): ...

    y, b = random(5, 7), random(7, dtype=np.uint8)
    assert_close(add.run(y, b, 0.5, -3, True, 0.25, target="vulkan"), y - 0.5 * b - 3 + 0.25)


@pytest.mark.parametrize("options", [[], ["-g0", "--target-env", "vulkan1.3"]], ids=["named", "stripped"])
def test_a_binary(write, tmp_path, options, validation_log):
    binary = tmp_path / "scale.spv"
    subprocess.run(["glslangValidator", "-V", *options, write("scale.comp", SCALE), "-o", binary], check=True)
    np.testing.assert_array_equal(scale(binary).run(X, 3.0, target="vulkan"), 3 * X)
    if options:  # LocalSizeId needs a feature that IREE's runtime does not ask for
        assert all("LocalSizeId" in error for error in validation_log.take())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("binding = 1", "binding = 2", "must be 0 for 'y', 1 for 'x', and the shader has 0, 2"),
        ("binding = 1", "set = 1, binding = 1", "1 in set 1"),
        ("float x[]", "int x[]", "binding 1 ('x') holds int, not float"),
        ("binding = 1", "std140, binding = 1", "must be a std430 buffer"),
        ("float x[]", "float first; float x[]", "holds only an array"),
        ("readonly ", "", "binding 1 ('x') must be readonly"),
        ("float a;", "int a;", "'a' is int, not float"),
        ("uint N;", "uint N; uint size;", "'size' is none of: a, N"),
        ("float a; uint N; };", "uint N; }; const float a = 1;", "there is no push constant 'a'"),
        ("x = 4", "x = 4, local_size_y = 2", "so it needs a grid="),
        ("x = 4", "x = 512", "512 threads a workgroup"),
        ("a * x", "a * z", "scale.comp:6: 'z' : undeclared identifier"),
    ],
)
def test_a_shader_that_does_not_fit(write, old, new, message):
    with pytest.raises(gr.GraftError, match=re.escape(message)):
        scale(write("scale.comp", SCALE.replace(old, new))).run(X, 3.0, target="vulkan", flags=BASELINE)


def test_files_and_tools_that_cannot_be_used(write, tmp_path, monkeypatch):
    with pytest.raises(gr.KernelError, match="there is no shader"):
        scale("absent.comp")
    (tmp_path / "cut.spv").write_bytes(bytes.fromhex("03022307") + bytes(20))
    for file, message in (write("text.spv", SCALE), "not SPIR-V"), (tmp_path / "cut.spv", "malformed"):
        with pytest.raises(gr.KernelError, match=message):
            scale(file).run(X, 3.0, target="vulkan")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(gr.KernelError, match="install glslang"):
        scale(write("scale.comp", SCALE)).run(X, 3.0, target="vulkan")


def test_no_match_on_the_cpu():
    report = gr.compile(PIECES, rules=rule_for(in_glsl)).report
    assert (report.matches("offload"), report.kernels) == (0, [])
    assert "cannot run on cpu" in str(report)
