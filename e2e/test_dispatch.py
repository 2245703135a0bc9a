"""The dispatch builder: signatures, sharing of executables, sizes, ties, offsets and constants."""

import dataclasses
from typing import TypeVar

import numpy as np
import pytest
from iree.compiler import ir
from iree.compiler.dialects import arith
from support import assert_close, dense, random

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import InOut, Out, Tensor, f32

T = TypeVar("T")
M, N, ROWS = gr.dims("M N *ROWS")


@gr.kernel
def flip(x: Tensor[T, ROWS, N], shift: int, y: Out[T, ROWS, N]):
    """Wrong if an offset is lost, or if the two buffers overlap."""
    for i, j in gl.parallel(ROWS, N):
        y[i, j] = x[i, N - 1 - j] + shift


@gr.rewrite(root="math.absi")
def flip_integers(op, rw):
    rw.replace(op, flip(op.operand, op.attributes["shift"].value if "shift" in op.attributes else 1))


@gr.rewrite(root="math.sin")
def flip_floats(op, rw):
    rw.replace(op, flip(op.operand, 1))


FLIPS = [flip_integers, flip_floats]
SINE = """func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = math.sin %x : tensor<8xf32>
  return %y : tensor<8xf32>
}"""


def flipped(x, times=1, shift=1):
    for _ in range(times):
        x = x[..., ::-1] + x.dtype.type(shift)
    return x


def test_a_chain_shares_one_executable_and_keeps_its_offsets(target):
    def chain(dtype):
        kind, op = f"tensor<3x7x{dtype}>", "math.sin" if dtype.is_float else "math.absi"
        body = "\n".join(f"%v{n + 1} = {op} %v{n} : {kind}" for n in range(7))
        return f"func.func @{dtype}(%v0: {kind}) -> {kind} {{ {body} return %v7 : {kind} }}"

    dtypes = [f32, gr.f16, gr.bf16, gr.i8, gr.i16, gr.i32]
    module = gr.compile("\n".join(map(chain, dtypes)), rules=FLIPS, target=target)
    for dtype in dtypes:
        x = np.arange(21).reshape(3, 7).astype(dtype.numpy)
        np.testing.assert_array_equal(module[str(dtype)](x), flipped(x, 7))
    assert [(kernel.name, kernel.calls) for kernel in module.report.kernels] == [("flip", 7)] * len(dtypes)


def test_one_executable_for_each_signature(target):
    calls = [
        ("4x6xi32", ""), ("4x6xi32", "{shift = 1}"), ("2x2x6xi32", ""),  # the same rows, columns and shift
        ("4x6xi32", "{shift = 2}"), ("6x4xi32", ""), ("?x6xi32", ""), ("4x?xi32", ""), ("?x?xi32", ""), ("6xi32", ""),
        ("2x?x?xi32", ""),  # as ?x?
    ]  # fmt: skip
    text = "\n".join(
        f"func.func @f{n}(%x: tensor<{t}>) -> tensor<{t}> "
        f"{{ %y = math.absi %x {a} : tensor<{t}> return %y : tensor<{t}> }}"
        for n, (t, a) in enumerate(calls)
    )
    module = gr.compile(text, rules=FLIPS, target=target)
    assert sorted(kernel.calls for kernel in module.report.kernels) == [1, 1, 1, 1, 1, 2, 3]
    for n, (kind, attributes) in enumerate(calls):
        for unknown in (1, 37):
            x = random(*(unknown if size == "?" else int(size) for size in kind.split("x")[:-1]), dtype=np.int32) // 2
            np.testing.assert_array_equal(module[f"f{n}"](x), flipped(x, shift=2 if "2" in attributes else 1))


def test_calls_from_loops_branches_and_other_functions(target):
    module = gr.compile(
        """
        func.func private @graft_flip_0(%x: tensor<19xf32>) -> tensor<19xf32> attributes {noinline} {
          %y = math.sin %x : tensor<19xf32>
          return %y : tensor<19xf32>
        }
        func.func @main(%x: tensor<19xf32>, %n: index, %more: i1) -> tensor<19xf32> {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %looped = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> tensor<19xf32> {
            %b = math.sin %a : tensor<19xf32>
            %c = scf.if %more -> tensor<19xf32> {
              %d = math.sin %b : tensor<19xf32>
              scf.yield %d : tensor<19xf32>
            } else {
              scf.yield %b : tensor<19xf32>
            }
            scf.yield %c : tensor<19xf32>
          }
          %y = func.call @graft_flip_0(%looped) : (tensor<19xf32>) -> tensor<19xf32>
          return %y : tensor<19xf32>
        }""",
        rules=FLIPS,
        target=target,
    )
    assert [kernel.calls for kernel in module.report.kernels] == [3]
    for count, more in [(0, True), (3, False), (2, True)]:
        assert_close(module(random(19), count, more), flipped(random(19), count * (1 + more) + 1))


def test_slices_of_an_argument_are_read_at_their_offset(target):
    module = gr.compile(
        """func.func @main(%x: tensor<9x5xf32>, %at: index) -> tensor<2x5xf32> {
          %s = tensor.extract_slice %x[%at, 0] [2, 5] [1, 1] : tensor<9x5xf32> to tensor<2x5xf32>
          %y = math.sin %s : tensor<2x5xf32>
          return %y : tensor<2x5xf32>
        }""",
        rules=FLIPS,
        target=target,
    )
    for at in (0, 3, 7):
        assert_close(module(random(9, 5), at), flipped(random(9, 5)[at : at + 2]))


@gr.kernel
def accumulate(x: Tensor[f32, M, N], scale: f32, total: InOut[f32, M, N], sums: Out[f32, M], pairs: Out[f32, M, 2 * N]):
    for i in gl.parallel(M):
        sums[i] = 0
        for j in range(N):
            total[i, j] += scale * x[i, j]
            sums[i] += total[i, j]
            pairs[i, 2 * j], pairs[i, 2 * j + 1] = x[i, j], -x[i, j]


ACCUMULATE = """
func.func @main(%x: tensor<?x?xf32>, %s: f32, %t: tensor<?x5xf32>)
    -> (tensor<?x5xf32>, tensor<?xf32>, tensor<?x?xf32>, tensor<?x5xf32>) {
  %r:3 = util.call @outside(%x, %s, %t)
    : (tensor<?x?xf32>, f32, tensor<?x5xf32>) -> (tensor<?x5xf32>, tensor<?xf32>, tensor<?x?xf32>)
  %old = arith.addf %t, %t : tensor<?x5xf32>
  return %r#0, %r#1, %r#2, %old : tensor<?x5xf32>, tensor<?xf32>, tensor<?x?xf32>, tensor<?x5xf32>
}
util.func private @outside(tensor<?x?xf32>, f32, tensor<?x5xf32>) -> (tensor<?x5xf32>, tensor<?xf32>, tensor<?x?xf32>)
"""


def test_scalars_several_results_and_a_tie(target):
    @gr.rewrite(root="util.call")
    def call(op, rw):
        rw.replace(op, accumulate(*op.operands))

    module = gr.compile(ACCUMULATE, rules=call, target=target, flags=["--iree-opt-level=O3"])
    x, start = random(6, 5, seed=1), gr.empty((6, 5))
    start[:] = random(6, 5, seed=2)
    total, sums, pairs, old = module(x, 0.5, start)
    np.testing.assert_array_equal(start, random(6, 5, seed=2))  # the caller's array is not the one written
    assert_close(total, start + x / 2)
    assert_close(sums, total.sum(1))
    assert_close(pairs, np.stack([x, -x], -1).reshape(6, 10))
    assert_close(old, 2 * start)
    for wrong in (random(6, 4), random(7, 5)):
        with pytest.raises(gr.DeviceError, match=r"a size of '.*' is not [MN]"):
            module(wrong, 0.5, start)


@gr.kernel
def add_reversed(x: Tensor[f32, N], total: InOut[f32, N], other: InOut[f32, N]):
    for i in gl.parallel(N):
        total[i] += x[N - 1 - i]
        other[i] *= 3


@gr.rewrite(root="math.fma")
def in_place(op, rw):
    total, other = add_reversed(*op.operands)
    rw.replace(op, arith.addf(total, other))


@pytest.mark.parametrize("size", ["8192", "?"])
def test_tied_operands_are_values(target, size):
    module = gr.compile(
        """func.func @same(%x: T) -> T {
          %a = arith.addf %x, %x : T
          %b = arith.addf %x, %x : T
          %y = math.fma %a, %b, %a : T
          return %y : T
        }
        func.func @looped(%x: T, %start: T, %n: index) -> T {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %outer = arith.addf %start, %start : T
          %y = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> T {
            %b = math.fma %a, %outer, %start : T
            scf.yield %b : T
          }
          return %y : T
        }
        func.func @arguments(%x: T, %a: T, %b: T) -> T {
          %y = math.fma %x, %a, %b : T
          return %y : T
        }""".replace("T", f"tensor<{size}xf32>"),
        rules=in_place,
        target=target,
    )
    x, start = gr.empty(8192), gr.empty(8192)
    x[:], start[:] = random(8192, seed=1), random(8192, seed=2)
    assert_close(module.same(x), 2 * x[::-1] + 8 * x)
    assert_close(module.looped(x, start, 3), x[::-1] + 5 * (2 * start + start[::-1]))
    assert_close(module.arguments(x, start, start), x[::-1] + 4 * start)
    np.testing.assert_array_equal([x, start], [random(8192, seed=1), random(8192, seed=2)])


def test_compile_time_arguments_that_only_look_alike():
    @dataclasses.dataclass(frozen=True)
    class Frozen:
        value: float

    class Changing:
        value = None

    @gr.kernel
    def scale(x: Tensor[gr.i32, N], config: object, y: Out[gr.i32, N]):
        for i in gl.parallel(N):
            y[i] = x[i] * config.value + isinstance(config.value, float)

    @gr.rewrite(root="math.absi")
    def chain(op, rw):
        value, changing = scale(scale(op.operand, Frozen(1)), Frozen(1.0)), Changing()
        for changing.value in (2, 3):
            value = scale(value, changing)
        rw.replace(op, value)

    module = gr.compile(SINE.replace("f32", "i32").replace("sin", "absi"), rules=chain)
    np.testing.assert_array_equal(module(np.arange(8, dtype=np.int32)), np.arange(1, 9) * 6)


@pytest.mark.parametrize("level", ["O0", "O3"])
def test_constant_inputs(target, level):
    k = random(4, 6)
    module = gr.compile(
        f"""util.global private @k = {dense(k)} : tensor<4x6xf32>
        func.func private @inner(%k: tensor<4x6xf32>) -> tensor<4x6xf32> attributes {{noinline}} {{
          %y = math.sin %k : tensor<4x6xf32>
          return %y : tensor<4x6xf32>
        }}
        func.func @main(%x: tensor<4x6xf32>) -> tensor<4x6xf32> {{
          %k = util.global.load @k : tensor<4x6xf32>
          %twice = arith.addf %k, %k : tensor<4x6xf32>
          %a = math.sin %twice : tensor<4x6xf32>
          %b = math.sin %a : tensor<4x6xf32>
          %c = func.call @inner(%k) : (tensor<4x6xf32>) -> tensor<4x6xf32>
          %d = arith.addf %b, %c : tensor<4x6xf32>
          %y = arith.mulf %d, %x : tensor<4x6xf32>
          return %y : tensor<4x6xf32>
        }}""",
        rules=FLIPS,
        target=target,
        flags=[f"--iree-opt-level={level}", "--iree-opt-const-eval", "--iree-opt-const-expr-hoisting"],
    )
    assert_close(module(random(4, 6, seed=1)), (flipped(2 * k, 2) + flipped(k)) * random(4, 6, seed=1))


def test_empty_tensors(target):
    assert flip.run(random(0, 5), 1, target=target).shape == (0, 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((random(2, 3), 1.0), "missing a required argument: 'total'"),
        ((random(2, 3, dtype=np.float16), 1.0, random(2, 3)), "'x' is tensor<2x3xf16>, not f32"),
        ((random(6), 1.0, random(2, 3)), "wrong rank"),
        ((random(2, 3), 1.0, random(2, 4)), "a size of 'total' is not N: it is 4, not 3"),
        ((random(2, 3), random(1), random(2, 3)), "not a scalar f32"),
    ],
)
def test_arguments_that_do_not_fit(arguments, message):
    with pytest.raises(
        gr.SignatureError, match=r"the kernel is accumulate\(x: Tensor\[f32, M, N\], scale: f32"
    ) as caught:
        accumulate.run(*arguments)
    assert message in str(caught.value)


def test_rules_leave_grafted_kernels_alone():
    spoil = gr.rewrite(root="arith.addf", name="spoil")(lambda op, rw: rw.replace(op, op.lhs))
    assert_close(gr.compile(SINE, rules=[*FLIPS, spoil])(random(8)), flipped(random(8)))


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--iree-hal-local-target-device-backends=vmvx"], "not on vmvx"),
        ([f"--iree-hal-local-target-device-backends={name}" for name in ("llvm-cpu", "vmvx")], "not on vmvx"),
        (["--iree-hal-target-device=vulkan,local"], "the device has 2"),
    ],
)
def test_other_targets_get_stock_code(flags, reason):
    report = gr.compile(SINE, rules=flip_floats, flags=flags).report
    assert report.matches("flip_floats") == 0
    assert reason in str(report)


@pytest.mark.parametrize("phase", ["start", "abi", "preprocessing", "global-optimization"])
def test_kernels_can_be_called_at_any_phase_that_has_tensor_ops(phase):
    @gr.rewrite(root=("math.sin", "linalg.generic"), phase=phase)
    def whole(op, rw):
        rw.require(isinstance(op.operands[0].type, ir.RankedTensorType), "it is on scalars")
        rw.replace(op, flip(op.operands[0], 1))

    assert_close(gr.compile(SINE.replace("8x", "?x"), rules=whole)(random(8)), flipped(random(8)))


def test_a_kernel_cannot_be_called_later():
    late = gr.rewrite(root="flow.dispatch", phase="flow")(lambda op, rw: rw.replace(op, flip(op.operands[-1], 1)))
    with pytest.raises(gr.KernelError, match="up to the phase global-optimization"):
        gr.compile(SINE, rules=late)
