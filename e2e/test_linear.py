"""The `linear` rule of `fast`, against NumPy."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from iree import runtime as rt
from support import assert_close, dense, random

import iree_graft as gr


def kind(shape, element="f32"):
    return f"tensor<{''.join(f'{size}x' for size in shape)}{element}>"


def maps(*results, loops="m, n, k"):
    return "indexing_maps = [" + ", ".join(f"affine_map<({loops}) -> ({result})>" for result in results) + "]"


def product(name, m, k, n, *, transposed=False, weight=None, element="f32", out="f32", tail="%y = arith.addf %p, %f"):
    """A function of x, and of w unless `weight` is given, that ends in `tail`. Sizes may be "?"."""
    x, w, y = kind((m, k), element), kind((n, k) if transposed else (k, n), element), kind((m, n), out)
    sizes = ", ".join(value for value, size in (("%m", m), ("%n", n)) if size == "?")
    return f"""
    func.func @{name}(%x: {x}{f", %w: {w}" if weight is None else ""}) -> {y} {{
      {"" if weight is None else f"%w = arith.constant {dense(weight)} : {w}"}
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %m = tensor.dim %x, %c0 : {x}
      %n = tensor.dim %w, {"%c0" if transposed else "%c1"} : {w}
      %zero = arith.constant 0.0 : {out}
      %e = tensor.empty({sizes}) : {y}
      %f = linalg.fill ins(%zero : {out}) outs(%e : {y}) -> {y}
      %p = linalg.matmul {maps("m, k", "n, k", "m, n") if transposed else ""}
        ins(%x, %w : {x}, {w}) outs(%f : {y}) -> {y}
      {tail} : {y}
      return %y : {y}
    }}"""


@settings(max_examples=1, deadline=None, derandomize=True, database=None)
@given(seed=st.integers(0, 2**32 - 1))
def test_random_shapes(target, seed):
    generator = np.random.default_rng(seed)
    cases, text = [], ""
    for number in range(4):
        m, k, n = (int(generator.choice([2, 3, 5, 16, 17, 33, 47, 100, 211])) for _ in range(3))
        transposed, constant, dynamic = generator.integers(0, 2, 3)
        w = random(*((n, k) if transposed else (k, n)))
        sizes = ("?" if dynamic else m, *(("?", "?") if dynamic and not constant else (k, n)))
        text += product(f"f{number}", *sizes, transposed=transposed, weight=w if constant else None)
        cases.append((random(m, k), [] if constant else [w], w.T if transposed else w))
    module = gr.compile(text, target=target)
    assert module.report.matches("linear") == len(cases)
    for number, (x, arguments, w) in enumerate(cases):
        assert_close(module[f"f{number}"](x, *arguments), x.astype(float) @ w)


def test_one_dynamic_kernel_serves_every_row_count(target):
    w = random(19, 29)
    module = gr.compile(product("main", "?", 19, 29, weight=w), target=target, require="linear")
    for rows in (*range(1, 14), 47, 48, 49, 193, 1000):
        assert_close(module(random(rows, 19)), random(rows, 19) @ w)


def batched(name, sizes, transposed, weight=None):
    b, m, k, n = sizes
    x, w, y = kind((b, m, k)), kind((b, n, k) if transposed else (b, k, n)), kind((b, m, n))
    layout = maps("b, m, k", "b, n, k" if transposed else "b, k, n", "b, m, n", loops="b, m, n, k")
    return f"""
    func.func @{name}(%x: {x}, %init: {y}{f", %w: {w}" if weight is None else ""}) -> {y} {{
      {"" if weight is None else f"%w = arith.constant {dense(weight)} : {w}"}
      %y = linalg.batch_matmul {layout} ins(%x, %w : {x}, {w}) outs(%init : {y}) -> {y}
      return %y : {y}
    }}"""


@pytest.mark.parametrize("transposed", [False, True])
def test_each_batch_with_its_own_weights(target, transposed):
    x, w, init = random(3, 35, 65), random(3, 65, 67), random(3, 35, 67)
    stored = np.ascontiguousarray(w.swapaxes(1, 2)) if transposed else w
    text = batched("fixed", (3, 35, 65, 67), transposed, stored) + batched("given", (3, 35, 65, 67), transposed)
    module = gr.compile(text + batched("dynamic", "????", transposed), target=target)
    assert module.report.matches("linear") == 3
    for y in (module.fixed(x, init), module.given(x, init, stored), module.dynamic(x, init, stored)):
        assert_close(y, init + x @ w)
    assert_close(module.dynamic(x[:, :2], init[:, :2], stored), (init + x @ w)[:, :2])


def test_large_tiles(target):
    w = random(5, 1030)
    module = gr.compile(product("main", 1025, 5, 1030, weight=w), target=target, require="linear")
    assert_close(module(random(1025, 5)), random(1025, 5) @ w)


@pytest.mark.parametrize(
    ("dtype", "out"), [(gr.f16, gr.f32), (gr.bf16, gr.f32), (gr.f16, gr.f16), (gr.bf16, gr.bf16)], ids=str
)
def test_narrow_floats_are_summed_in_f32(target, dtype, out):
    x, w = random(33, 75, dtype=dtype.numpy), random(75, 21, dtype=dtype.numpy)
    types = {"element": dtype.name, "out": out.name}
    module = gr.compile(
        product("fixed", 33, 75, 21, weight=w, **types) + product("given", 33, 75, 21, **types), target=target
    )
    assert module.report.matches("linear") == 2
    half_a_step = {gr.f32: 1e-5, gr.f16: 2**-11, gr.bf16: 2**-8}[out]
    for y in (module.fixed(x), module.given(x, w)):
        assert_close(y, x.astype(float) @ w.astype(float), half_a_step)


def test_nan_and_infinity_stay_in_their_rows_and_columns(target):
    x, w = random(7, 18), random(18, 9)
    x[6, 17], x[2, 0], w[17, 8] = np.inf, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        assert_close(gr.compile(product("main", 7, 18, 9, weight=w), target=target, require="linear")(x), x @ w)


B, M, K, N = 3, 5, 12, 19
W = random(N, K)


def generic(result, inputs, body, shape):
    """An elementwise op on (name, type, axes) inputs. The body reads %a, %b, … and defines %r."""
    names, types, axes = zip(*inputs, strict=True)
    scalars = ", ".join(
        f"%{letter}: {t[:-1].rpartition('x')[2].removeprefix('tensor<')}"
        for letter, t in zip("abc", types, strict=False)
    )
    return f"""
      {result} = linalg.generic {{{maps(*axes, "b, m, n", loops="b, m, n")},
          iterator_types = ["parallel", "parallel", "parallel"]}}
          ins({", ".join(names)} : {", ".join(types)}) outs(%e : {shape}) {{
        ^bb0({scalars}, %unused: f32):
          {body}
          linalg.yield %r : f32
      }} -> {shape}"""


def layer(extra, steps, *, dynamic=False, returns="%y", init="%zeros"):
    """A linear layer as torch exports it, giving %p. `extra` is the type of %extra, and `steps(type)` what follows."""
    batch, rows = ("?", "?") if dynamic else (B, M)
    x, y, wide = kind((batch, rows, K)), kind((batch, rows, N)), kind((batch, K, N))
    results = ", ".join([y] * len(returns.split(",")))
    return f"""
    func.func @main(%x: {x}, %extra: {extra}) -> ({results}) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %batch = tensor.dim %x, %c0 : {x}
      %rows = tensor.dim %x, %c1 : {x}
      %w = arith.constant {dense(W)} : {kind((N, K))}
      %et = tensor.empty() : {kind((K, N))}
      %t = linalg.transpose ins(%w : {kind((N, K))}) outs(%et : {kind((K, N))}) permutation = [1, 0]
      %ew = tensor.empty({"%batch" * dynamic}) : {wide}
      %wide = linalg.broadcast ins(%t : {kind((K, N))}) outs(%ew : {wide}) dimensions = [0]
      %zero = arith.constant 0.0 : f32
      %e = tensor.empty({"%batch, %rows" * dynamic}) : {y}
      %zeros = linalg.fill ins(%zero : f32) outs(%e : {y}) -> {y}
      {"" if init == "%zeros" else generic(init, [("%extra", extra, "n")], "%r = arith.addf %a, %zero : f32", y)}
      %p = linalg.batch_matmul ins(%x, %wide : {x}, {wide}) outs({init} : {y}) -> {y}
      {steps(y)}
      return {returns} : {results}
    }}"""


def dispatches(text, tmp_path, **options):
    """The compiled module, and how many executables it has."""
    module = gr.compile(text, flags=[f"--iree-hal-dump-executable-sources-to={tmp_path}"], require="linear", **options)
    return module, len(list(tmp_path.iterdir()))


def test_an_operand_of_the_epilogue_may_be_broadcast_any_way(target, tmp_path):
    text, letters = "", {}
    for number, axes in enumerate(["m, n", "b, m, n", "b, n", "n", "", "b, m", "m", "b, 0, n"]):
        letters[number], dynamic = axes.replace(",", "").split(), number < 3
        sizes = {"b": "?" if dynamic else B, "m": "?" if dynamic else M, "n": N, "0": 1}
        extra = kind(map(sizes.get, letters[number]))

        def subtract(y, extra=extra, axes=axes):
            return generic("%y", [("%extra", extra, axes), ("%p", y, "b, m, n")], "%r = arith.subf %a, %b : f32", y)

        text += layer(extra, subtract, dynamic=dynamic).replace("@main", f"@f{number}")
    module, _ = dispatches(text, tmp_path, target=target)
    assert all("graft" in file.name for file in tmp_path.iterdir())
    x, sizes = random(B, M, K), {"b": B, "m": M, "n": N, "0": 1}
    for number, own in letters.items():
        other = random(*map(sizes.get, own))
        expected = other.reshape([sizes[letter] if letter in own else 1 for letter in "bmn"]) - x @ W.T
        assert_close(module[f"f{number}"](x, other), expected)


def gelu(y):
    every = "b, m, n"
    halved = "%half = arith.constant 0.5 : f32\n%one = arith.constant 1.0 : f32\n%s = arith.addf %b, %one : f32\n"
    scaled = "%k = arith.constant 0.70710678118654757 : f64\n"
    scaled += "%f = arith.truncf %k : f64 to f32\n%s = arith.mulf %a, %f : f32\n"
    return (
        generic("%biased", [("%p", y, every), ("%extra", kind([N]), "n")], "%r = arith.addf %a, %b : f32", y)
        + generic("%erf", [("%biased", y, every)], scaled + "%r = math.erf %s : f32", y)
        + generic(
            "%y",
            [("%biased", y, every), ("%erf", y, every)],
            halved + "%h = arith.mulf %a, %half : f32\n%r = arith.mulf %h, %s : f32",
            y,
        )
    )


def reference_gelu(value):
    return value * (1 + np.vectorize(math.erf)(value / math.sqrt(2))) / 2


def test_gelu_is_fused_though_it_uses_the_biased_value_twice(target, tmp_path):
    module, count = dispatches(layer(kind([N]), gelu), tmp_path, target=target)
    assert_close(module(random(B, M, K), random(N)), reference_gelu(random(B, M, K) @ W.T + random(N)))
    assert count == 1


@pytest.mark.parametrize("kept", ["%p", "%biased", "%erf"])
def test_an_intermediate_that_is_needed_elsewhere_survives(target, kept):
    module = gr.compile(layer(kind([N]), gelu, returns=f"%y, {kept}"), target=target, require="linear")
    product = random(B, M, K) @ W.T
    biased = product + random(N)
    y, other = module(random(B, M, K), random(N))
    assert_close(y, reference_gelu(biased))
    assert_close(other, {"%p": product, "%biased": biased, "%erf": np.vectorize(math.erf)(biased / math.sqrt(2))}[kept])


EPILOGUES = {
    "mask": (
        "i1",
        "%c = arith.cmpf ugt, %b, %zero : f32  %d = arith.andi %c, %a : i1  %r = arith.select %d, %b, %zero : f32",
        lambda a, b: np.where(a & (b > 0), b, 0),
    ),
    "unsigned": (
        "i8",
        "%u = arith.uitofp %a : i8 to f32  %r = arith.mulf %u, %b : f32",
        lambda a, b: a.view(np.uint8) * b,
    ),
    "wraps": (
        "i8",
        "%s = arith.addi %a, %a : i8  %u = arith.sitofp %s : i8 to f32  %r = arith.addf %u, %b : f32",
        lambda a, b: (a + a) + b,
    ),
    "power": ("i32", "%three = arith.constant 3 : i64  %r = math.fpowi %b, %three : f32, i64", lambda a, b: b**3),
    "not-elementwise": (
        "i32",
        "%i = linalg.index 1 : index  %j = arith.index_cast %i : index to i32 "
        "%u = arith.sitofp %j : i32 to f32  %r = arith.addf %u, %b : f32",
        lambda a, b: b + np.arange(M)[:, None],
    ),
}


@pytest.mark.parametrize(("element", "body", "reference"), EPILOGUES.values(), ids=EPILOGUES)
def test_epilogues_of_other_types(target, element, body, reference):
    extra = kind([N], element)
    text = layer(extra, lambda y: generic("%y", [("%extra", extra, "n"), ("%p", y, "b, m, n")], body, y))
    other = random(N) > 0 if element == "i1" else random(N, dtype=f"int{element[1:]}")
    assert_close(
        gr.compile(text, target=target, require="linear")(random(B, M, K), other),
        reference(other, random(B, M, K) @ W.T),
    )


def test_a_transposed_operand_is_not_fused_wrongly(target):
    extra = kind((N, M))
    text = layer(
        extra,
        lambda y: generic("%y", [("%p", y, "b, m, n"), ("%extra", extra, "n, m")], "%r = arith.addf %a, %b : f32", y),
    )
    module = gr.compile(text, target=target, require="linear")
    assert_close(module(random(B, M, K), random(N, M)), random(B, M, K) @ W.T + random(N, M).T)


def test_the_product_is_added_to_its_init(target):
    module = gr.compile(layer(kind([N]), lambda y: "", returns="%p", init="%start"), target=target, require="linear")
    assert_close(module(random(B, M, K), random(N)), random(B, M, K) @ W.T + random(N))


def test_constant_weights_are_packed_once_at_compile_time():
    w = random(64, 200)
    text = product("first", 8, 64, 200, weight=w) + product("second", 8, 64, 200, weight=w)
    text = (
        text.replace(dense(w), "dense_resource<w>")
        + f'{{-# dialect_resources: {{builtin: {{w: "0x04000000{w.tobytes().hex()}"}}}} #-}}'
    )
    constants = set()
    look = gr.ir_pass(on="arith.constant")(lambda op: constants.add(str(op.attributes["value"])))
    module = gr.compile(text, rules=["fast", look])
    assert [kernel.name for kernel in module.report.kernels] == ["matmul"]
    (weights,) = (text for text in constants if "dense_resource" in text)
    assert "64x200" not in weights
    assert_close(module.second(random(8, 64)), random(8, 64) @ w)


@pytest.mark.parametrize("level", ["O0", "O3"])
def test_external_weights_are_packed_when_the_module_loads(target, tmp_path, level):
    w = random(24, 40)
    text = 'util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<24x40xf32>'
    text += product("main", 3, 24, 40, weight=w).replace(f"arith.constant {dense(w)}", "util.global.load @w")
    archive = rt.ParameterIndex()
    archive.add_buffer("w", w)
    archive.create_archive_file(str(tmp_path / "w.irpa"))
    places = []
    look = gr.ir_pass(on="util.global.store")(lambda store: places.append(store.parent.name))
    module = gr.compile(
        text, rules=["fast", look], target=target, parameters=tmp_path / "w.irpa", flags=[f"--iree-opt-level={level}"]
    )
    assert module.report.matches("linear") == 1
    assert places == ["util.initializer"] or target == "vulkan"
    assert_close(module(random(3, 24)), random(3, 24) @ w)


def test_a_weight_that_the_program_changes_is_not_taken_for_constant(target):
    w = random(8, 8)
    text = f"""util.global private mutable @w = {dense(w)} : tensor<8x8xf32>
    func.func @set(%w: tensor<8x8xf32>) {{ util.global.store %w, @w : tensor<8x8xf32> return }}"""
    text += product("main", 40, 8, 8, weight=w).replace(f"arith.constant {dense(w)}", "util.global.load @w")
    module = gr.compile(text, target=target, require="linear")
    module.set(-w)
    assert_close(module.main(random(40, 8)), random(40, 8) @ -w)


def test_what_it_leaves_to_iree_and_why():
    integers = product("integers", 40, 8, 8, element="i32", out="i32", tail="%y = arith.addi %p, %p")
    module = gr.compile(integers.replace("0.0", "0") + product("dot", 1, 8, 1))
    assert module.report.matches("linear") == 0
    assert "it is a dot product" in str(module.report)


@pytest.mark.parametrize(
    "flags",
    [
        ["--iree-llvmcpu-target-cpu=generic"],
        ["--iree-opt-level=O3"],
        ["--iree-opt-data-tiling"],
        ["--iree-execution-model=async-internal", "--iree-hal-executable-debug-level=3"],
    ],
    ids=" ".join,
)
def test_with_other_flags(flags):
    module = gr.compile(layer(kind([N]), gelu), flags=flags, require="linear")
    assert_close(module(random(B, M, K), random(N)), reference_gelu(random(B, M, K) @ W.T + random(N)))


@pytest.mark.parametrize(
    ("triple", "cpu", "instruction"),
    [("aarch64", "generic", "fmla"), ("x86_64", "znver4", "zmm"), ("x86_64", "haswell", "vfmadd")],
)
def test_cross_compiles_to_the_targets_vectors(tmp_path, triple, cpu, instruction):
    flags = [f"--iree-llvmcpu-target-triple={triple}-linux-gnu", f"--iree-llvmcpu-target-cpu={cpu}"]
    gr.compile(
        layer(kind([N]), gelu),
        flags=[*flags, f"--iree-hal-dump-executable-intermediates-to={tmp_path}"],
        require="linear",
    )
    assert instruction in next(tmp_path.glob("*.s")).read_text()


def test_a_matmul_in_a_dispatch_region_is_left_alone():
    text = """func.func @main(%x: T, %init: T) -> T {
      %y = flow.dispatch.region -> (T) {
        %p = linalg.matmul ins(%x, %x : T, T) outs(%init : T) -> T
        flow.return %p : T
      }
      return %y : T
    }""".replace("T", kind((40, 40)))
    module, x = gr.compile(text), random(40, 40)
    assert "already inside a dispatch" in str(module.report)
    assert_close(module(x, x), x + x @ x)
