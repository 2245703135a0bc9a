"""What a pattern can say, what can replace it, and what a miss says. Each test compiles many functions at once."""

import math
from typing import Literal, TypeVar

import numpy as np
import pytest
from programs import N as SIZE
from programs import Program
from support import assert_close, marked_line, random

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Constant, Out, Strided, Tensor, f16, f32, i32, ops

M, N, K, ROWS = gr.dims("M N K *ROWS")
T = TypeVar("T", f32, f16)


@gr.pattern
def dense(x: Tensor[f32, M, K], w: Tensor[f32, K, N], b: Tensor[f32, N] | None) -> Tensor[f32, M, N]:
    return x @ w if b is None else x @ w + b  # here


@gr.kernel
def loops(
    x: Tensor[f32, M, K], w: Strided[f32, K, N], b: Tensor[f32, N] | None, epilogue: gr.Epilogue, y: Out[f32, M, N]
) -> None:
    for i, j in gl.parallel(M, N):
        total = 0.0 if b is None else b[j]
        for k in range(K):
            total += x[i, k] * w[k, j]
        y[i, j] = epilogue(total, i, j)


def build(**functions):
    made = {name: Program(name, seed) for seed, name in enumerate(functions)}
    for name, function in functions.items():
        results = function(made[name])
        made[name].source = made[name].text(*(results if isinstance(results, tuple) else [results]))
    return made


def run(programs, rules, target="cpu"):
    text = "".join(program.source for program in programs.values())
    module = gr.compile(text, rules=rules, target=target)
    for name, program in programs.items():
        results = module[name](*(x.array.astype(np.float32) for x in program.inputs))
        for result, expected in zip(results if isinstance(results, tuple) else [results], program.results, strict=True):
            assert_close(result, expected.array)
    return module.report


def reasons(report, name):
    return [miss.reason for rule in report.rules if rule.name == name for miss in rule.misses]


def product(p, *shape, formula="ik,kj->ij"):
    return p.contract(formula, p.input(*shape), p.input(shape[-1], SIZE))


def test_optional_parts_leading_axes_and_epilogues(target):
    def biased(p):
        return p.map("math.tanh", "ij", p.map("arith.addf", "ij", product(p, 5, 4), (p.input(SIZE), "j")))

    def batched(p):
        y = product(p, 2, 5, 4, formula="bik,kj->bij")
        return p.map("arith.mulf", "bij", y, (p.input(5, SIZE), "ij"))  # an operand that only some rows' axes index

    def reshaped(p):
        y = product(p, 10, 4)
        text = f"tensor.expand_shape {y.name} [[0, 1], [2]] output_shape [2, 5, {SIZE}] : {y.type} into TYPE"
        return p.map("arith.subf", "bij", (p.input(SIZE, 2), "jb"), p.emit(y.array.reshape(2, 5, SIZE), text))

    def sliced(p):
        w = p.input(4, 20)
        text = f"tensor.extract_slice {w.name}[0, 3] [4, {SIZE}] [1, 1] : {w.type} to TYPE"
        return p.contract("ik,kj->ij", p.input(5, 4), p.emit(w.array[:, 3 : 3 + SIZE], text))

    def matvec(p):
        w, x, zero = p.input(5, 4), p.input(4), p.fill(0, [5])
        text = f"linalg.matvec ins({w.name}, {x.name} : {w.type}, {x.type}) outs({zero.name} : TYPE) -> TYPE"
        return p.map("math.exp", "i", p.emit(w.array @ x.array, text))

    def needed_twice(p):
        y = product(p, 5, 4)
        return y, p.map("math.exp", "ij", p.map("arith.addf", "ij", y, (p.input(SIZE), "j")))

    seen = []
    look = gr.ir_pass(on=["linalg.generic", "tensor.extract_slice"])(
        lambda op: seen.append(op.parent.attributes["sym_name"].value)
    )
    programs = build(
        biased=biased, batched=batched, reshaped=reshaped, sliced=sliced, matvec=matvec, needed_twice=needed_twice
    )

    @gr.rewrite(root="linalg.matvec")
    def by_hand(op, rw):
        w, x = ops.asarray(op.operands[0]).T, ops.asarray(op.operands[1])[None]
        rw.fuse(op.result, lambda epilogue: loops(x, w, None, epilogue.reshape(1, -1)))

    report = run(programs, [by_hand, dense.replace_with(loops), look], target)
    assert (report.matches("by_hand"), report.matches("dense")) == (1, len(programs) - 1)
    assert set(seen) <= {"needed_twice", "reshaped"}  # the first keeps its consumers; the other copies a transpose
    assert any(kernel.signature.startswith("5x4xf32, 24xf32, 6xf32") for kernel in report.kernels)  # the bias is b


def test_scalars_alternatives_flags_and_several_results():
    captured = []

    @gr.pattern
    def squash(x: Tensor[T, ROWS, N], shift: float, how: Literal["tanh", "erf"], scale: float = 1):
        return scale * getattr(ops, how)(ops.either(x + shift, ops.abs(x + shift) * 0 + x + shift))

    @squash.replace_with
    def record(x, shift, how, scale, N):
        captured.append((round(shift, 6), how, round(scale, 6), N))
        return squash(x, shift, how, scale)

    @gr.pattern
    def moments(x: Tensor[f32, M, N]) -> tuple[Tensor[f32, M], Tensor[f32, M]]:
        return ops.sum(x, 1), ops.sum(x * x, 1)

    @gr.kernel
    def both(x: Tensor[f32, M, N], first: Out[f32, M], second: Out[f32, M]) -> None:
        for i in gl.parallel(M):
            first[i] = sum(x[i, j] for j in range(N))
            second[i] = sum(x[i, j] ** 2 for j in range(N))

    def row_sum(p, x):
        return p.generic(x.array.sum(1), [(x, "ij")], (p.fill(0, [3]), "i"), "%r = arith.addf %x0, %x1 : f32")

    def two(p):
        x = p.input(3, 7)
        return row_sum(p, x), row_sum(p, p.map("arith.mulf", "ij", x, x))

    def run_time_scalar(p):
        return p.map("math.exp", "ij", p.map("arith.addf", "ij", p.input(3, 7), (p.input(), "")))

    @gr.pattern
    def shifted(x: Tensor[f32, N], shift: f32):
        return ops.exp(x + shift)

    @gr.kernel
    def shift_kernel(values: Tensor[f32, N], by: f32, y: Out[f32, N]) -> None:
        for i in gl.parallel(N):
            y[i] = gl.exp(values[i] + by)

    programs = build(
        plain=lambda p: p.map("math.erf", "bij", p.map("arith.subf", "bij", p.input(2, 3, 7), 0.25)),
        scaled=lambda p: p.map("arith.divf", "i", p.map("math.tanh", "i", p.map("arith.addf", "i", p.input(9), 2)), 4),
        two=two,
        one=lambda p: row_sum(p, p.input(3, 7)),
        run_time_scalar=run_time_scalar,
    )
    report = run(programs, [record, moments.replace_with(both), shifted.replace_with(shift_kernel)])
    assert captured == [(-0.25, "erf", 1, 7), (2, "tanh", 0.25, 9)]
    assert report.matches("moments") == report.matches("shifted") == 1


def test_rewrites_by_an_expression_are_done_at_compile_time_for_constants():
    @gr.pattern
    def chain(x: Tensor[f32, M, K], a: Constant[f32, K, N], b: Constant[f32, N, N]):
        return (x @ a) @ b

    def constant(p, *shape):
        array = random(*shape)
        return p.emit(array.astype(np.float64), f'arith.constant dense<"0x{array.tobytes().hex()}"> : TYPE')

    def layers(weight):
        return lambda p: p.contract(
            "ik,kj->ij", p.contract("ik,kj->ij", p.input(3, 4), weight(p, 4, 5)), weight(p, 5, 5)
        )

    products = []
    look = gr.ir_pass(on=["linalg.generic", "linalg.matmul"])(
        lambda op: products.append(op.parent.attributes["sym_name"].value)
    )
    programs = build(known=layers(constant), given=layers(Program.input))
    report = run(programs, [chain.replace_with(lambda x, a, b: x @ (a @ b)), look])
    assert products == ["known", "given", "given"]
    assert "'a' is not a constant" in reasons(report, "chain") or "'b' is not a constant" in reasons(report, "chain")


def test_a_miss_names_the_one_thing_that_differs():
    @gr.pattern
    def row_sums(x: Tensor[f32, M, N]) -> Tensor[f32, M]:
        return ops.sum(ops.exp(x), axis=1)  # here

    @gr.pattern
    def halved(x: Tensor[f32, N]):
        return 0.5 * ops.tanh(ops.abs(x))

    def summed(p, axis, function="math.exp"):
        powers = p.map(function, "ij", p.input(SIZE, SIZE))
        start = p.fill(0, [SIZE]), "ji"[axis]
        return powers, p.generic(powers.array.sum(axis), [(powers, "ij")], start, "%r = arith.addf %x0, %x1 : f32")

    programs = build(
        columns=lambda p: summed(p, 0)[1],
        other_function=lambda p: summed(p, 1, "math.erf")[1],
        escapes=lambda p: summed(p, 1),
        transposed=lambda p: p.contract("ik,jk->ij", p.input(3, 8), p.input(5, 8)),
        odd=lambda p: product(p, 5, 7),
        factor=lambda p: p.map("arith.mulf", "i", p.map("math.tanh", "i", p.map("math.absf", "i", p.input(4))), 0.6),
        ends_otherwise=lambda p: p.map(
            "arith.addf", "i", p.map("math.tanh", "i", p.map("math.absf", "i", p.input(4))), 1
        ),
    )
    rules = [
        row_sums.replace_with(row_sums),
        dense.replace_with(loops, where=(K % 4 == 0) & (N > 1)),
        halved.replace_with(halved),
    ]
    report = run(programs, rules)
    assert not any(rule.matches for rule in report.rules)
    axis = next(miss for miss in report.rules[0].misses if "axis" in miss.reason)
    assert axis.reason == "reduces axis 0; the pattern reduces axis 1 (of 'x')"
    assert axis.pattern_line == marked_line(row_sums.function)
    line = "".join(p.source for p in programs.values()).splitlines()[int(axis.location.split(":")[1]) - 1]
    assert '"reduction"' in line
    assert "has erf; the pattern has exp" in reasons(report, "row_sums")
    assert any(reason.startswith("its result is also needed by util.return") for reason in reasons(report, "row_sums"))
    assert "reduces axis 1; the pattern reduces axis 0 (of 'w')" in reasons(report, "dense")
    assert "((K % 4) == 0) & (N > 1) does not hold" in reasons(report, "dense")
    assert "has the factor 0.600000024; the pattern has 0.5" in reasons(report, "halved")
    assert "has add; the pattern has multiply" in reasons(report, "halved")


def test_dynamic_sizes_match_only_where_they_surely_fit(target):
    text = """func.func @main(%x: tensor<?x?xf32>, %w: tensor<?x?xf32>, %y: tensor<?x?xf32>) -> tensor<?x?xf32> {
      %r = linalg.matmul ins(%x, %w : tensor<?x?xf32>, tensor<?x?xf32>) outs(%y : tensor<?x?xf32>) -> tensor<?x?xf32>
      return %r : tensor<?x?xf32>
    }"""

    @gr.kernel
    def fixed(
        x: Tensor[f32, M, 8], w: Tensor[f32, 8, N], b: Tensor[f32, N] | None, epilogue: gr.Epilogue, y: Out[f32, M, N]
    ) -> None:
        raise AssertionError

    rules = [dense.replace_with(fixed, name="fixed"), dense.replace_with(loops, where=K % 2 == 0, name="even")]
    module = gr.compile(text, rules=[*rules, dense.replace_with(cpu=loops, vulkan=loops)], target=target)
    assert [rule.matches for rule in module.report.rules] == [0, 0, 1]
    assert reasons(module.report, "fixed") == ["'x' has a size of ? where 'fixed' takes 8"]
    assert reasons(module.report, "even") == ["(K % 2) == 0 need not hold"]
    x, w, y = random(3, 5), random(5, 7), random(3, 7)
    assert_close(module(x, w, y), x @ w + y)
    with pytest.raises(gr.DeviceError, match="sizes that must be equal differ"):
        module(x, random(4, 7), y)


def test_each_op_agrees_with_numpy_and_matches_its_own_ir():
    A, B, C = gr.dims("A B C")
    x = random(4, 6, 8)
    x[0, 0, :3] = x[0, 0, 3]  # ties
    windows = np.lib.stride_tricks.sliding_window_view
    padded = np.pad(x, [(0, 0), (0, 0), (1, 2)])
    order = np.argsort(-x, 1, stable=True)
    powers = np.exp(x - x.max(1, keepdims=True))
    cases = {
        "select": (lambda x: ops.where((x > 0) & ~(x >= 1), x, -x / 3), np.where((x > 0) & (x < 1), x, -x / 3)),
        "casts": (lambda x: (x * 9).astype(i32).astype(f32), np.trunc(x * 9)),
        "extremes": (lambda x: ops.max(x, (0, 2)) - ops.min(x, (0, 2)), np.ptp(x, (0, 2))),
        "gram": (lambda x: ops.einsum("abc,dbc->ad", x, x), np.einsum("abc,dbc->ad", x, x)),
        "turned": (lambda x: ops.exp(x).transpose(2, 0, 1), np.exp(x).transpose(2, 0, 1)),
        "merged": (lambda x: ops.mean(ops.sin(x).reshape(A, B * C), 1), np.sin(x).mean((1, 2))),
        "padded": (lambda x: ops.pad(x, [0, 0, (1, 2)]), padded),
        "pooled": (lambda x: ops.sum_pool(x, [3], 2, [(1, 2)]), windows(padded, 3, 2)[:, :, ::2].sum(3)),
        "largest": (lambda x: ops.max_pool(x, [2, 2], 2), windows(x, (2, 2), (1, 2))[:, ::2, ::2].max((3, 4))),
        "convolved": (lambda x: ops.conv(x, x, padding=[(1, 2)]), np.einsum("acpk,fck->afp", windows(padded, 8, 2), x)),
        "soft": (lambda x: ops.softmax(x, 1), powers / powers.sum(1, keepdims=True)),
        "summed": (lambda x: ops.cumsum(x, 0), x.cumsum(0)),
        "ordered": (lambda x: ops.sort(x), np.sort(x)),
        "top": (lambda x: ops.top_k(x, 2, axis=1, dtype=i32)[1], order[:, :2]),
        "best": (lambda x: ops.argmin(x, dtype=i32), x.argmin(2)),
        "lower": (lambda x: ops.where(ops.arange(C) <= ops.arange(B)[:, None], x, -1), np.where(np.tri(6, 8), x, -1)),
    }

    def declared(name, function):
        def traced(x: Tensor[f32, A, B, C]):
            return function(x)

        traced.__name__ = name
        return gr.pattern(traced)

    patterns = {name: declared(name, function) for name, (function, _) in cases.items()}

    @gr.ir_pass(on="util.return")
    def write(op):
        from iree.compiler import ir

        name = op.parent.attributes["sym_name"].value
        with ir.InsertionPoint(op):
            (op.operands[0],) = (
                patterns[name].variants[0].build({"x": op.parent.regions[0].blocks[0].arguments[0]}, {}, {})
            )

    text = ""
    for name, (_, expected) in cases.items():
        assert_close(patterns[name](x), expected)
        result = f"tensor<{''.join(f'{n}x' for n in expected.shape)}{'i32' if expected.dtype.kind == 'i' else 'f32'}>"
        text += f"func.func @{name}(%x: tensor<4x6x8xf32>) -> {result} {{"
        text += f"%y = tensor.empty() : {result} return %y : {result} }}\n"
    module = gr.compile(text, rules=[write, *(pattern.replace_with(pattern) for pattern in patterns.values())])
    for line, rule in enumerate(module.report.rules[1:], 1):
        assert any(place.startswith(f"model.mlir:{line}:") for place in rule.locations), (rule.name, rule.misses)
    for name, (_, expected) in cases.items():
        assert_close(module[name](x), expected)


def test_mistakes_in_a_pattern_name_its_line():
    def wrong_sizes(x: Tensor[f32, M, K], w: Tensor[f32, N, K]):
        return x @ w  # here

    def wrong_result(x: Tensor[f32, M, K]) -> Tensor[f32, K, M]:
        return x + 1

    def branches(x: Tensor[f32, M]):
        return x if x > 0 else -x  # here

    def unused(x: Tensor[f32, M], scale: float):
        return math.e * x

    def untyped(x):
        return x

    causes = {
        wrong_sizes: "the sizes K and N do not agree",
        wrong_result: r"it returns Array\[f32, M, K\], and is annotated Tensor\[f32, K, M\]",
        branches: "use ops.where",
        unused: "does not depend on 'scale'",
        untyped: "annotate 'x'",
    }
    for function, cause in causes.items():
        with pytest.raises(gr.RuleError, match=f"(?s){marked_line(function)}: pattern .*{cause}"):
            gr.pattern(function)

    @gr.kernel
    def no_bias(x: Tensor[f32, M, K], w: Tensor[f32, K, N], y: Out[f32, M, N]) -> None: ...

    with pytest.raises(gr.RuleError, match="'no_bias' has no parameter for 'b'"):
        dense.replace_with(no_bias)
    with pytest.raises(TypeError, match="join conditions by &"):
        dense.replace_with(loops, where=K % 4 == 0 and N % 8 == 0)
    with pytest.raises(
        gr.RuleError, match=r"the replacement gives Array\[f32, 5, 4\], and the pattern has Array\[f32, 5, 6\]"
    ):
        run(build(f=lambda p: product(p, 5, 4)), [dense.replace_with(lambda x: x + 1)])
