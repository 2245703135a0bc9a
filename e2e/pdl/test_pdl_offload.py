"""Specs that hand ops to outside functions, through `rewriteAsFlowDispatch`."""

import itertools

import numpy as np
import pytest
from pdl_support import KERNELS, MLP, MLP_C, NEGATE, TRANSPOSED, any_matmul, matmul, product, reasons
from support import assert_close, dense, random

import iree_graft as gr

X, W, SQUARE = random(3, 5), random(5, 4), random(4, 4)


def test_one_spec_serves_every_mix_of_static_and_dynamic_sizes():
    mixes = list(itertools.product((3, "?"), (5, "?"), (4, "?")))
    chain = f"""func.func @chain(%x: tensor<?x?xf32>, %w: tensor<?x?xf32>) -> tensor<?x?xf32> {{
      {matmul("a", "x", "w")}{matmul("b", "a", "w")}{matmul("c", "b", "a")}
      return %c : tensor<?x?xf32>
    }}"""
    program = chain + "".join(product(f"f{n}", *mix) for n, mix in enumerate(mixes))
    module = gr.compile(program, rules=any_matmul, kernels=[MLP_C])
    assert module.report.matches("any_matmul") == 11
    assert len({kernel.executable for kernel in module.report.kernels}) == len(module.report.kernels) == 8
    for n in range(8):
        assert_close(getattr(module, f"f{n}")(X, W), X @ W)
    w = random(4, 4, seed=1)
    assert_close(module.chain(SQUARE, w), SQUARE @ w @ w @ (SQUARE @ w))


def test_one_executable_is_called_from_any_depth_and_at_any_offset():
    program = """
    func.func @loops(%x: tensor<6xf32>, %n: index) -> tensor<6xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %looped = scf.for %i = %c0 to %n step %c1 iter_args(%s = %x) -> tensor<6xf32> {
        %a = arith.negf %s {elements = 6 : i32} : tensor<6xf32>
        %b = arith.addf %a, %x : tensor<6xf32>
        %c = arith.mulf %b, %s : tensor<6xf32>
        %d = arith.negf %c {elements = 6 : i32} : tensor<6xf32>
        %e = arith.addf %d, %a : tensor<6xf32>
        scf.yield %e : tensor<6xf32>
      }
      %y = arith.negf %looped {elements = 6 : i32} : tensor<6xf32>
      return %y : tensor<6xf32>
    }
    func.func @ranks(%x: tensor<9x7xf32>) -> (tensor<2x7xf32>, tensor<9x7xf32>) {
      %rows = tensor.extract_slice %x[3, 0] [2, 7] [1, 1] : tensor<9x7xf32> to tensor<2x7xf32>
      %a = arith.negf %rows {elements = 14 : i32} : tensor<2x7xf32>
      %untagged = arith.negf %x : tensor<9x7xf32>
      return %a, %untagged : tensor<2x7xf32>, tensor<9x7xf32>
    }"""
    module = gr.compile(program, rules=NEGATE, kernels=[KERNELS], require="negate")
    assert sorted(kernel.calls for kernel in module.report.kernels) == [1, 3]
    assert reasons(module.report) == ["'arith.negf' has no attribute 'elements'"]
    x = expected = random(6)
    for _ in range(2):
        expected = -(x - expected) * expected - expected
    assert_close(module.loops(x, 2), -expected)
    grid = random(9, 7)
    np.testing.assert_array_equal(module.ranks(grid)[0], -grid[3:5])


def test_an_op_whose_meaning_the_pattern_leaves_open_stays():
    program = (
        product("transposed", extra=TRANSPOSED)
        + product("halves", element="f16")
        + product("unsigned", element="i8", extra="{cast = #linalg.type_fn<cast_unsigned>}")
        + product("spelled_out", extra='{cast = #linalg.type_fn<cast_signed>, note = "any pass may drop this"}')
    )
    module = gr.compile(program, rules=any_matmul, kernels=[MLP_C])
    assert module.report.matches("any_matmul") == 1
    found = "\n".join(reasons(module.report))
    for why in ("never mentions indexing_maps", "never mentions cast", "converts operand 0 from f16 to f32"):
        assert why in found
    other = random(4, 4, seed=1)
    assert_close(module.transposed(SQUARE, other), SQUARE @ other.T)
    assert_close(module.spelled_out(X, W), X @ W)
    x, w = X.astype(np.float16), W.astype(np.float16)
    assert_close(module.halves(x, w), x.astype(np.float32) @ w.astype(np.float32))
    x, w = random(3, 5, dtype=np.int8), random(5, 4, dtype=np.int8)
    assert_close(module.unsigned(x, w), x.view(np.uint8).astype(int) @ w.view(np.uint8).astype(int))


def test_a_mentioned_attribute_is_the_patterns_business():
    @gr.pdl.pattern
    def swapped(p):  # a product whose three maps are all transposed is w @ x
        maps = "[affine_map<(i, j, k) -> (k, i)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (j, i)>]"
        x, w = p.operand(), p.operand()
        zeros = p.op("linalg.fill", p.constant("0.0 : f32"), p.operand())
        root = p.op("linalg.matmul", x, w, zeros, attributes={"indexing_maps": maps})
        with p.rewrite(root):
            four = p.constant("4 : i32")
            p.dispatch(root, "mlp_external", [w, x], scalars=[four, four, four, p.constant("false")])

    maps = TRANSPOSED.replace("-> (i, k)", "-> (k, i)").replace("-> (i, j)", "-> (j, i)")
    module = gr.compile(product("main", 4, 4, 4, extra=maps), rules=swapped, kernels=[MLP_C], require="swapped")
    other = random(4, 4, seed=1)
    assert_close(module(SQUARE, other), other @ SQUARE)


def test_types_that_the_function_does_not_take_show_both_signatures():
    program = """func.func @main(%x: tensor<4xf16>) -> tensor<4xf16> {
      %y = arith.negf %x {elements = 4 : i32} : tensor<4xf16>
      return %y : tensor<4xf16>
    }"""
    with pytest.raises(gr.GraftError, match=r"(?s)negate.pdl.mlir:14.*called as: .*_Float16.*declared as: .*float\*"):
        gr.compile(program, rules=NEGATE, kernels=[KERNELS])


@pytest.mark.parametrize("linked", [True, False])
def test_constant_inputs_at_o3(linked, mlp_plugin):
    program = f"""func.func @main(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {{
      %k = arith.constant {dense(SQUARE)} : tensor<4x4xf32>
      {matmul("p", "k", "k", 4, 4, 4)}
      %y = arith.addf %p, %x : tensor<4x4xf32>
      return %y : tensor<4x4xf32>
    }}"""
    source = {"kernels": [MLP_C]} if linked else {"plugins": [mlp_plugin]}
    module = gr.compile(program, rules=MLP, require="mlp_matmul", flags=["--iree-opt-level=O3"], **source)
    assert_close(module(SQUARE), SQUARE @ SQUARE + SQUARE)


def test_the_shipped_mlp_module_takes_a_relu_and_nothing_like_one():
    select = "%c = arith.cmpf {}, %v, %y_zero : f32\n %r = arith.select %c, {} : f32".format
    bodies = {
        "maximum": ("%r = arith.maximumf %v, %y_zero : f32", np.maximum),
        "above": (select("ugt", "%v, %y_zero"), np.maximum),
        "below": (select("olt", "%y_zero, %v"), np.maximum),
        "minimum": (select("ugt", "%y_zero, %v"), np.fmin),
        "drops_nan": (select("ogt", "%v, %y_zero"), np.fmax),
        "plain": ("", np.add),
    }
    module = gr.compile("".join(product(f, then=body) for f, (body, _) in bodies.items()), rules=MLP, kernels=[MLP_C])
    assert (module.report.matches("mlp_relu"), module.report.matches("mlp_matmul")) == (3, 3)
    x = X.copy()
    x[0, 0] = np.nan
    for name, (_, reference) in bodies.items():
        assert_close(getattr(module, name)(x, W), reference(x @ W, 0))


def test_on_vulkan_a_c_function_is_no_match(vulkan):
    module = gr.compile(product("main", 3, 5, 4), rules=MLP, kernels=[MLP_C], target=vulkan)
    assert "cannot run on vulkan" in str(module.report)
    assert_close(module(X, W), X @ W)


def offload_layer(p, first, last, x, w, axis, sizes):
    with p.rewrite(first):  # as in IREE's samples, the root that the pattern names is not its last op
        scalars = [p.dim(x, axis, "i32"), p.dim(w, axis + 1, "i32"), p.dim(x, axis + 1, "i32"), p.constant("true")]
        given = [p.dim(x, axis), p.dim(w, axis + 1)] if sizes else []
        p.dispatch(last, "mlp_external", [x, w], sizes=given, scalars=scalars)


def test_tosa_with_a_run_time_plugin(mlp_plugin):
    @gr.pdl.pattern
    def layer(p):
        type_ = p.type()
        x, w = p.operand(type_), p.operand()
        p.require("checkTensorElementType", type_, p.type("f32"))
        first = p.op("tosa.matmul", x, w, p.operand(), p.operand())
        last = p.op("tosa.clamp", first, attributes={"min_val": "0.0 : f32", "max_val": p.attribute()})
        offload_layer(p, first, last, x, w, 1, sizes=True)

    def function(name, m, extra=""):
        x, w, y, point = f"tensor<1x{m}x5xf32>", "tensor<1x5x4xf32>", f"tensor<1x{m}x4xf32>", "tensor<1xf32>"
        return f"""func.func @{name}(%x: {x}, %w: {w}) -> {y} {{
          %zero = "tosa.const"() <{{values = dense<0.0> : {point}}}> : () -> {point}
          %p = "tosa.matmul"(%x, %w, %zero, %zero) : ({x}, {w}, {point}, {point}) -> {y}
          %y = "tosa.clamp"(%p) <{{min_val = 0.0 : f32, max_val = 3.0e38 : f32{extra}}}> : ({y}) -> {y}
          return %y : {y}
        }}"""

    program = (
        function("fixed", 3) + function("open", "?") + function("no_nan", 3, ", nan_mode = #tosa.nan_mode<IGNORE>")
    )
    module = gr.compile(program, rules=layer, plugins=[mlp_plugin])
    assert (module.report.rules[0].phase, module.report.matches("layer")) == ("start", 2)
    assert "never mentions nan_mode" in str(module.report)
    for function in (module.fixed, module.open, module.no_nan):
        assert_close(function(X[None], W[None]), np.maximum(X @ W, 0)[None])


def test_torch_with_a_run_time_plugin(mlp_plugin):
    @gr.pdl.pattern
    def layer(p):
        x, w = p.operand(), p.operand()
        first = p.op("torch.aten.mm", *(p.op("torch_c.from_builtin_tensor", tensor) for tensor in (x, w)))
        last = p.op("torch_c.to_builtin_tensor", p.op("torch.aten.relu", first))
        offload_layer(p, first, last, x, w, 0, sizes=True)

    builtin, torch = "tensor<?x?xf32>", "!torch.vtensor<[?,?],f32>"
    program = f"""func.func @main(%x: {builtin}, %w: {builtin}) -> {builtin} {{
      %a = torch_c.from_builtin_tensor %x : {builtin} -> {torch}
      %b = torch_c.from_builtin_tensor %w : {builtin} -> {torch}
      %p = torch.aten.mm %a, %b : {torch}, {torch} -> {torch}
      %r = torch.aten.relu %p : {torch} -> {torch}
      %y = torch_c.to_builtin_tensor %r : {torch} -> {builtin}
      return %y : {builtin}
    }}"""
    module = gr.compile(program, rules=layer, require="layer", plugins=[mlp_plugin])
    assert_close(module(X, W), np.maximum(X @ W, 0))


def test_one_call_replaces_the_results_of_two_ops():
    @gr.pdl.pattern
    def both(p):
        x, one = p.operand(), p.constant("dense<1.0> : tensor<4x4xf32>")
        low, high = p.op("arith.subf", x, one), p.op("arith.addf", x, one)
        with p.rewrite(low):
            name, count = p.attribute('"split"'), p.constant("16 : i32")
            p.call("rewriteAsFlowDispatch", low, name, [x], [low, high], [], [count])

    program = """func.func @main(%x: tensor<4x4xf32>) -> (tensor<4x4xf32>, tensor<4x4xf32>) {
      %one = arith.constant dense<1.0> : tensor<4x4xf32>
      %high = arith.addf %x, %one : tensor<4x4xf32>
      %squared = arith.mulf %high, %high : tensor<4x4xf32>
      %low = arith.subf %x, %one : tensor<4x4xf32>
      return %low, %squared : tensor<4x4xf32>, tensor<4x4xf32>
    }"""
    low, squared = gr.compile(program, rules=both, kernels=[KERNELS], require="both")(SQUARE)
    assert_close(low, SQUARE - 1)
    assert_close(squared, (SQUARE + 1) ** 2)


def test_a_dynamic_result_with_no_size_is_no_match():
    program = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %y = arith.negf %x {elements = 4 : i32} : tensor<?xf32>
      return %y : tensor<?xf32>
    }"""
    module = gr.compile(program, rules=NEGATE, kernels=[KERNELS])
    assert "gives 0 size(s) for tensor<?xf32>" in str(module.report)
    assert_close(module(X[0]), -X[0])
