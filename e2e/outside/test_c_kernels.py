"""`@gr.c_kernel`: the ABI, grids, ties, libraries, and what is refused at compile time."""

import subprocess

import numpy as np
import pytest
from outside_kernels import PIECES, T, chain, chain_inputs, chained, in_c, pieces, rotated, rule_for
from support import assert_close, dense, marked_line, random

import iree_graft as gr
from iree_graft import InOut, Out, Tensor, f32

M, N, K = gr.dims("M N K")
X = random(5)


def unary(*files, **options):
    @gr.c_kernel(*files, **options)
    def f(x: Tensor[f32, N], y: Out[f32, N]): ...

    return f


def each(expression, before=""):
    loop = f"for (size_t i = 0; i < n; i++) y[i] = {expression};"
    return f"{before}\nvoid f(const float* x, float* y, size_t n) {{ {loop} }}"


def cc(*arguments):
    subprocess.run(["cc", "-O2", "-fPIC", "-include", "stddef.h", *arguments], check=True)


@pytest.mark.parametrize("dtype", [f32, gr.f64, gr.f16, gr.bf16, gr.i8, gr.i16, gr.i32, gr.i64, gr.boolean], ids=str)
def test_a_chain_of_200_calls_has_one_executable(dtype):
    module = gr.compile(chain(dtype, 200), rules=rule_for(in_c), flags=["--iree-input-demote-f64-to-f32=false"])
    assert [kernel.calls for kernel in module.report.kernels] == [200]
    x, w = chain_inputs(dtype)
    np.testing.assert_array_equal(module(x, w), chained(x, w, 200))


def test_slices_and_concatenations():
    x = random(12)
    np.testing.assert_array_equal(gr.compile(PIECES, rules=rule_for(in_c))(x), pieces(x))


def test_dynamic_sizes_and_two_types_in_one_module():
    module = gr.compile(chain(f32, 3, "?x?", "floats") + chain(gr.i8, 3, "2x?x5", "bytes"), rules=rule_for(in_c))
    for function, dtype, shape in ("floats", f32, (9, 4)), ("floats", f32, (0, 4)), ("bytes", gr.i8, (2, 3, 5)):
        x, w = chain_inputs(dtype, shape)
        np.testing.assert_array_equal(module[function](x, w), chained(x, w, 3))


def test_constant_inputs_at_the_highest_optimization_level():
    model = f"""func.func @main() -> tensor<5xf32> {{
      %x = arith.constant {dense(X)} : tensor<5xf32>
      %y = math.sin %x : tensor<5xf32>
      return %y : tensor<5xf32>
    }}"""
    np.testing.assert_array_equal(gr.compile(model, rules=rule_for(in_c), flags=["--iree-opt-level=O3"])(), rotated(X))


def test_a_static_variable_exists_once(write, monkeypatch):
    monkeypatch.setattr("iree_graft._race._SHORT", 1.0)
    module = gr.compile(chain(f32, 1, "1"), rules=rule_for(unary(write("f.c", each("calls++", "static int calls;")))))
    assert [-module([0.0], [0.0])[0] for _ in range(30)] == list(range(30))


def test_a_grid_of_three_axes_visits_each_place_once(write):
    source = """void count(int32_t* y, size_t m, size_t n, size_t k, size_t a, size_t b, size_t c) {
      for (size_t l = 2 * c; l < 2 * c + 2 && l < k; l++) y[(a * n + b) * k + l] += 100 * a + 10 * b + c;
    }"""

    @gr.c_kernel(write("count.c", source), grid=(M, N, gr.cdiv(K, 2)))
    def count(y: InOut[gr.i32, M, N, K]): ...

    a, b, c = np.indices((3, 4, 5), np.int32)
    np.testing.assert_array_equal(count.run(np.ones_like(a)), 1 + 100 * a + 10 * b + c // 2)


def test_an_accumulator_that_is_used_again_keeps_its_value(write):
    source = "void add(const float* x, float* sum, size_t n) { while (n--) sum[n] += x[n]; }"

    @gr.c_kernel(write("add.c", source))
    def add(x: Tensor[f32, N], total: InOut[f32, N]): ...

    @gr.rewrite(root="arith.addf")
    def offload(op, rw):
        rw.replace(op, add(op.lhs, op.rhs))

    model = """func.func @main(%x: tensor<5xf32>, %y: tensor<5xf32>) -> (tensor<5xf32>, tensor<5xf32>) {
      %a = arith.addf %x, %y : tensor<5xf32>
      %b = arith.addf %a, %a : tensor<5xf32>
      %c = arith.addf %b, %y : tensor<5xf32>
      return %a, %c : tensor<5xf32>, tensor<5xf32>
    }"""
    y = random(5, seed=1)
    np.testing.assert_array_equal(gr.compile(model, rules=offload)(X, y), (X + y, 2 * (X + y) + y))


def test_scalars_of_every_width_macros_and_unsigned_tensors(write):
    source = """void list(double* y, bool a, int8_t b, uint8_t c, _Float16 d, float e, int64_t f, double g, size_t h,
                         const uint32_t* x, uint8_t* z) {
      double all[] = {a, b, c, d, e, f, g, h, SHIFT, SCALE, *x};
      __builtin_memcpy(y, all, sizeof all);
      *z = 255;
    }"""

    @gr.c_kernel(write("list.c", source), symbol="list")
    def listed(
        y: Out[gr.f64, 11], a: gr.boolean, b: gr.i8, c: gr.u8, d: gr.f16, e: gr.bf16, f: gr.i64, g: gr.f64, h: gr.index,
        x: Tensor[gr.u32], z: Out[gr.u8], SHIFT: int, SCALE: float = 0.1,
    ): ...  # fmt: skip

    values = [True, -3, 200, 1.5, -2.5, -(2**40), 0.1, 7]
    y, z = listed.run(*values, np.array(2**32 - 1, np.uint32), SHIFT=-4)
    assert (y.tolist(), z.item()) == ([*values, -4, 0.1, 2**32 - 1], 255)


def run_stock(module, folder, x):
    module.save(folder / "model.vmfb")
    np.save(folder / "x.npy", x)
    arguments = ["--module=model.vmfb", "--device=local-task", "--input=@x.npy", "--output=@y.npy"]
    subprocess.run(["iree-run-module", *arguments], cwd=folder, check=True)
    return np.load(folder / "y.npy"), b"system-elf" in (folder / "model.vmfb").read_bytes()


MIXED = """func.func @main(%x: tensor<5xf32>) -> tensor<5xf32> {
  %a = math.sin %x : tensor<5xf32>
  %b = math.exp %a : tensor<5xf32>
  return %b : tensor<5xf32>
}"""


def test_memory_functions_need_nothing_from_the_system(write, tmp_path):
    source = """#include <string.h>
    void f(const float* x, float* y, size_t n) {
      memcpy(y, x, 4 * n), memmove(y + 1, y, 4 * n - 4), memmove(y, y + 2, 2 * n - 2), memset(y + 4, 0, n - 1);
      y[2] = memcmp(x, x + 1, n - 1) != 0;
    }"""
    y, is_system = run_stock(gr.compile(MIXED, rules=rule_for(unary(write("f.c", source)))), tmp_path, X)
    assert_close(y, np.exp([X[1], X[2], 1, X[2], 0]))
    assert not is_system


def test_libm_on_the_stock_runtime(write, tmp_path):
    kernel = unary(write("f.c", each("tanhf(x[i]) + atan2(x[i], 2) + logf(x[i] * x[i])", "#include <math.h>")))
    y, _ = run_stock(gr.compile(MIXED, rules=rule_for(kernel)), tmp_path, X)
    assert_close(y, np.exp(np.tanh(X) + np.arctan2(X, 2) + np.log(X * X)))


def test_objects_and_shared_libraries_whose_names_clash(write, tmp_path):
    helper = "__attribute__((noinline)) float g(float x) {{ return x + {}; }}"
    cc("-c", write("one.c", each("g(x[i])", helper.format(1))), "-o", tmp_path / "one.o")
    cc("-shared", write("ten.c", "float h(float x) { return 10 * x; }"), "-o", tmp_path / "libten.so")
    first = unary(tmp_path / "one.o")
    second = unary(write("two.c", each("h(g(x[i]))", helper.format(2) + "float h(float);")), tmp_path / "libten.so")
    y, _ = run_stock(gr.compile(MIXED, rules=rule_for(lambda x: second(first(x)))), tmp_path, X - 3)
    assert_close(y, np.exp(10 * X))


def test_openblas(openblas, write):
    source = """#include <cblas.h>
    void gemm(const float* a, const float* b, float* c, size_t m, size_t k, size_t n) {
      cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, m, n, k, 1, a, k, b, n, 1, c, n);
    }"""

    @gr.c_kernel(write("gemm.c", source), libraries=["openblas"])
    def gemm(a: Tensor[f32, M, K], b: Tensor[f32, K, N], c: InOut[f32, M, N]): ...

    a, b, c = random(300, 200), random(200, 310), random(300, 310)
    expected = a.astype(float) @ b + c
    assert_close(gemm.run(a, b, c), expected)


def test_the_header_checks_code_that_is_built_elsewhere(write):
    header = write("rotate.h", in_c.header(T=gr.i16))
    for element, fits in ("int16_t", True), ("float", False):
        source = write("own.c", f"void rotate(const {element}* x, T* y, size_t rows, size_t n, size_t row) {{}}")
        done = subprocess.run(["cc", "-fsyntax-only", "-include", header, source], capture_output=True)
        assert (done.returncode == 0) == fits
    with pytest.raises(gr.SignatureError, match="depends on T"):
        in_c.header()


def test_a_wrong_prototype_shows_both(write):
    source = write("f.c", "\nvoid f(const float* x,\n  double* y, size_t n) {}")
    with pytest.raises(gr.SignatureError) as caught:
        unary(source).run(X)
    assert f"{source}:2:" in str(caught.value)
    assert "void f(const float* x, float* y, size_t N)" in str(caught.value)
    assert "void f(const float* x, double* y, size_t n)" in str(caught.value)


def frame(name, size, value):
    body = f"volatile float a[{size}]; for (int i = 0; i < {size}; i++) a[i] = x; return a[7] + {value};"
    return f"__attribute__((noinline)) static float {name}(float x) {{ {body} }}\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("void other(void) {}", "there is no function 'f' in"),
        (each("absent(x[i])", "float absent(float);"), "'f' needs 'absent'"),
        (each("expf(x[i])"), "implicit.* function 'expf'"),
        ("void f(", r"f\.c:1:\d+: error"),
        (each("big(x[i])", frame("big", 40000, 0)), r"f\.c:1:.*'big.*needs more than"),
        (each("a(x[i])", frame("b", 15000, 0) + frame("a", 15000, "b(x)")), r"calls 'a' \(\d+ bytes\) calls 'b'"),
        (each("v(x[i])", frame("v", "(int)x", 0)), "'v' has a variable-length array"),
    ],
    ids=["absent", "symbol", "undeclared", "syntax", "frame", "nested frames", "dynamic frame"],
)
def test_mistakes_in_the_c_are_compile_errors(write, source, message):
    with pytest.raises(gr.KernelError, match=message) as caught:
        unary(write("f.c", source)).run(X)
    assert str(caught.value).startswith(__file__)


def test_a_large_frame_in_an_object(write, tmp_path):
    cc("-c", write("f.c", each("big(x[i])", frame("big", 40000, 0))), "-o", tmp_path / "f.o")
    with pytest.raises(gr.KernelError, match=r"'big'.*needs more than"):
        unary(tmp_path / "f.o").run(X)


def test_the_largest_frames_that_pass_do_run(write):
    unused = frame("huge", 90000, 0) + "float elsewhere(float x) { return huge(x); }\n"
    source = each("a(x[i]) + b(x[i])", unused + frame("a", 24000, 0) + frame("b", 24000, 1))
    np.testing.assert_array_equal(unary(write("f.c", source)).run(X), X + (X + 1))


def test_mistakes_in_the_declaration(write):
    def f(x: Tensor[T, N], y: Out[T, N]): ...

    source = write("f.c", each("x[i]"))
    for files, options, message in (
        (["absent.c"], {}, "there is no kernel file"),
        ([write("f.txt", "")], {}, "is none of those"),
        ([source], {"grid": M}, "the grid uses M"),
        ([source], {"grid": "N"}, "is neither"),
        ([source], {"symbol": "f(); g"}, "not a name that C can have"),
    ):
        with pytest.raises(gr.KernelError, match=message) as caught:
            gr.c_kernel(*files, **options)(f)
        assert str(caught.value).startswith(marked_line(f))
    with pytest.raises(gr.KernelError, match=r"finds no libabsent\.so"):
        unary(source, libraries=["absent"]).run(X)
    with pytest.raises(gr.KernelError, match="name the kernel's files"):
        gr.c_kernel(f)


def test_a_compiler_for_another_architecture(monkeypatch):
    monkeypatch.setenv("CC", "cc")
    flags = ["--iree-llvmcpu-target-triple=riscv64-unknown-linux-gnu"]
    with pytest.raises(gr.KernelError, match="the module is for riscv64"):
        gr.compile(MIXED, rules=rule_for(in_c), flags=flags)


def test_no_match_on_vulkan():
    report = gr.compile(MIXED, rules=rule_for(in_c), target="vulkan").report
    assert (report.matches("offload"), report.kernels) == (0, [])
    assert "cannot run on vulkan" in str(report)
