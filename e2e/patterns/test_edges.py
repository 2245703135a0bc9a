"""Programs on which a careless matcher would give a wrong result, or fail the compile."""

from typing import TypeVar

import numpy as np
import pytest
from support import assert_close, random

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, f32, i8, i32, ops, u8, u32

M, N, K = gr.dims("M N K")


def function(name, arguments, results, *lines):
    return f"func.func @{name}({arguments}) -> ({results}) {{\n" + "\n".join(lines) + "\n}\n"


def mapped(op, source, result):
    types = f"tensor<4x{source}>", f"tensor<4x{result}>"
    body = f"%c = {op} %x : {types[0]} to {types[1]}", f"%y = arith.{'addf' if result == 'f32' else 'addi'} %c, %c"
    return function(op.partition(".")[2], f"%x: {types[0]}", types[1], *body, f": {types[1]} return %y : {types[1]}")


def test_signs_are_those_of_the_pattern():
    T = TypeVar("T")

    @gr.pattern
    def from_bytes(x: Tensor[u8, N]):
        return x.astype(f32) + x.astype(f32)

    @gr.pattern
    def from_signed(x: Tensor[i8, N]):  # extends the sign, whatever the result's type
        return x.astype(u32) + x.astype(u32)

    @gr.kernel
    def halves(x: Tensor[T, N], y: Out[T, N]) -> None:
        for i in gl.parallel(N):
            y[i] = x[i] // 2

    def by_halves(x):
        return ((halves(x) + halves(x)).astype(f32) + (x & 1).astype(f32)) * 2

    text = mapped("arith.uitofp", "i8", "f32") + mapped("arith.sitofp", "i8", "f32")
    text += mapped("arith.extui", "i8", "i32") + mapped("arith.extsi", "i8", "i32")
    rules = [from_bytes.replace_with(by_halves), from_signed.replace_with(lambda x: x.astype(i32) * 2)]
    module = gr.compile(text, rules=rules)
    assert [rule.matches for rule in module.report.rules] == [1, 1]
    x = np.array([-1, -128, 3, 127], np.int8)
    for name, values in {"uitofp": x.view("u1"), "sitofp": x, "extui": x.view("u1"), "extsi": x}.items():
        assert module[name](x).tolist() == [2 * value for value in values.tolist()], name


def reduced(name, operand, start, op="arith.addf"):
    return f"""%{name} = linalg.reduce {{ {op} }} ins(%{operand} : tensor<3x5xf32>) outs(%{start} : tensor<3xf32>)
      dimensions = [1]"""


def test_several_results_lose_no_addend_and_stay_in_their_block():
    @gr.pattern
    def moments(x: Tensor[f32, M, N]) -> tuple[Tensor[f32, M], Tensor[f32, M]]:
        return ops.sum(x, 1), ops.sum(x * x, 1)

    @gr.kernel
    def both(x: Tensor[f32, M, N], epilogue: gr.Epilogue, first: Out[f32, M], second: Out[f32, M]) -> None:
        for i in gl.parallel(M):
            first[i] = epilogue(sum(x[i, j] for j in range(N)), i)
            second[i] = sum(x[i, j] ** 2 for j in range(N))

    start = "%zero = arith.constant dense<0.0> : tensor<3xf32>", "%squares = arith.mulf %x, %x : tensor<3x5xf32>"
    arguments, results = "%x: tensor<3x5xf32>, %b: tensor<3xf32>", "tensor<3xf32>, tensor<3xf32>"
    end = f"return %s, %t : {results}"
    text = function("first", arguments, results, *start, reduced("s", "x", "b"), reduced("t", "squares", "zero"), end)
    text += function("second", arguments, results, *start, reduced("s", "x", "zero"), reduced("t", "squares", "b"), end)
    branch = f"""%t = scf.if %c -> tensor<3xf32> {{ {reduced("u", "squares", "zero")} scf.yield %u : tensor<3xf32> }}
      else {{ scf.yield %b : tensor<3xf32> }}"""
    text += function("branch", f"{arguments}, %c: i1", results, *start, reduced("s", "x", "zero"), branch, end)
    module = gr.compile(text, rules=moments.replace_with(both))
    assert module.report.matches("moments") == 1
    x, b = random(3, 5), random(3)
    sums, squares = x.sum(1), (x * x).sum(1)
    assert_close(np.stack(module.first(x, b)), [sums + b, squares])
    assert_close(np.stack(module.second(x, b)), [sums, squares + b])
    assert_close(np.stack(module.branch(x, b, True)), [sums, squares])
    assert_close(np.stack(module.branch(x, b, False)), [sums, b])


def test_a_pattern_inside_another_has_its_own_dims():
    @gr.pattern
    def average(x: Tensor[f32, M, N]):
        return ops.sum(x, 1) / N

    @gr.pattern
    def of_columns(x: Tensor[f32, M, N]):
        return ops.exp(average(x.T))

    x = random(3, 5)
    assert_close(of_columns(x), np.exp(x.mean(0)))

    from graft_patterns import definitions

    assert_close(definitions.softmax(x[None]), (np.exp(x) / np.exp(x).sum(0))[None])
    assert definitions.top_k(x[None], True, K=2, X=i32)[1].tolist() == [np.argsort(-x, 0)[:2].tolist()]
    with pytest.raises(TypeError, match="no argument of 'argmax' gives X"):
        definitions.argmax(x[None], True)


def test_a_pattern_cannot_slice():
    @gr.pattern
    def every_other(x: Tensor[f32, 8]):
        return ops.exp(x[::2])

    text = function("f", "%x: tensor<4xf32>", "tensor<4xf32>", "%y = math.exp %x : tensor<4xf32>", "return %y : TYPE")
    with pytest.raises(gr.RuleError, match="cannot match a slice"):
        gr.compile(text.replace("TYPE", "tensor<4xf32>"), rules=every_other.replace_with(every_other))


def test_a_long_chain_of_sums():
    @gr.pattern
    def squashed(x: Tensor[f32, N], y: Tensor[f32, N], shift: float):
        return ops.tanh(x + y + shift)

    steps = [f"%v{n + 1} = arith.addf %v{n}, %v0 : tensor<4xf32>" for n in range(1500)]
    end = "%y = math.tanh %v1500 : tensor<4xf32> return %y : tensor<4xf32>"
    text = function("main", "%v0: tensor<4xf32>", "tensor<4xf32>", *steps, end)
    x = random(4) / 2000
    assert_close(gr.compile(text, rules=[squashed.replace_with(squashed), "fast"])(x), np.tanh(1501 * x), 1e-4)


def test_odd_surroundings_of_a_match():
    @gr.pattern
    def power(x: Tensor[f32, N]) -> Tensor[f32, N]:
        return ops.exp(x)

    @gr.kernel
    def only_f32(x: Tensor[f32, N], epilogue: gr.Epilogue, y: Out[f32, N]) -> None:
        for i in gl.parallel(N):
            y[i] = epilogue(gl.exp(x[i]), i)

    def program(name, size, result, *lines, location=""):
        exp = f"%e = math.exp %x : tensor<{size}xf32> {location}"
        return function(name, f"%x: tensor<{size}xf32>", result, exp, *lines, f"return %y : {result}")

    def negated(name, size, **options):
        return program(name, size, f"tensor<{size}xf32>", f"%y = arith.negf %e : tensor<{size}xf32>", **options)

    steps = "\n".join(f"%v{n + 1} = arith.{('addf', 'subf')[n % 2]} %v{n}, %a : f32" for n in range(600))
    long_body = f"""%y = linalg.map ins(%e, %x : tensor<20xf32>, tensor<20xf32>) outs(%x : tensor<20xf32>)
      (%v0: f32, %a: f32, %out: f32) {{ {steps} %r = math.exp %v600 : f32 linalg.yield %r : f32 }}"""
    to_integers = "%n = arith.negf %e : tensor<20xf32>", "%y = arith.fptosi %n : tensor<20xf32> to tensor<20xi32>"
    text = program("cast", 20, "tensor<20xi32>", *to_integers) + program("long", 20, "tensor<20xf32>", long_body)
    text += negated("named", 20, location='loc("power")') + negated("dynamic", "?")
    rules = [
        power.replace_with(lambda x, epilogue: only_f32(x, epilogue), where=lambda N: N >= 16),
        power.replace_with(only_f32, name="any"),
    ]
    module = gr.compile(text, rules=rules)
    assert [rule.matches for rule in module.report.rules] == [3, 1]
    assert any("known only at run time" in miss.reason for miss in module.report.rules[0].misses)
    x = random(20)
    assert module.cast(x).tolist() == (-np.exp(x)).astype(int).tolist()
    assert_close(module.long(x / 4), np.exp(np.exp(x / 4)), 1e-4)
    for name in ("named", "dynamic"):
        assert_close(module[name](x), -np.exp(x))
