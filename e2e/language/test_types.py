"""Every element type, against NumPy, on plain and on fully featured targets."""

import operator
from typing import TypeVar

import ml_dtypes
import numpy as np
import pytest
from iree.compiler import ir
from iree.compiler.dialects import func
from support import BASELINE, assert_close, random, rich_flags

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import InOut, Out, Tensor
from iree_graft._types import dtype_for

N = gr.dims("N")
T = TypeVar("T")
INTEGERS = [gr.i8, gr.i16, gr.i32, gr.i64, gr.u8, gr.u16, gr.u32, gr.u64]
FLOATS = [gr.f16, gr.bf16, gr.f32, gr.f64]


@pytest.fixture(params=["plain", "rich"])
def flags(request, target):
    """IREE's default Vulkan target has only 32-bit types; a generic x86 has no f16 or FMA instructions."""
    if request.param == "rich":
        return rich_flags(target)
    return ["--iree-llvmcpu-target-cpu=generic"] if target == "cpu" else BASELINE


def supported(types, flags):
    return [dtype for dtype in types if dtype.bits < 64 or flags != BASELINE]


def run_each(cases, target, flags):
    """Each type's results. A case is a kernel and its arguments; one compile serves all that the target has."""
    usable = supported(cases, flags)
    for dtype in cases.keys() - usable:
        with pytest.raises(gr.KernelError, match=f"has no {dtype}"):
            cases[dtype][0].run(*cases[dtype][1:], target=target, flags=flags)
    arrays = {dtype: [x for x in cases[dtype] if isinstance(x, np.ndarray)] for dtype in usable}

    @gr.ir_pass(phase="start")
    def build(module):
        for dtype in usable:
            kernel, *arguments = cases[dtype]
            types = [ir.RankedTensorType.get(x.shape, dtype_for(x.dtype).mlir) for x in arrays[dtype]]
            rest = arguments[len(types) :]
            with ir.InsertionPoint(module.regions[0].blocks[0]):
                func.FuncOp.from_py_func(*types, name=str(dtype))(
                    lambda *tensors, call=kernel, rest=rest: call(*tensors, *rest)
                )

    flags = ["--iree-input-demote-f64-to-f32=false", *flags]
    module = gr.compile(b"module {}", rules=build, target=target, flags=flags)
    return {dtype: module[str(dtype)](*arrays[dtype]) for dtype in usable}


def test_integers(target, flags):
    names = "add sub mul floordiv mod and_ or_ xor lt le gt ge eq ne".split()
    functions = [getattr(operator, name) for name in names]
    functions += [
        lambda a, b: a >> 3,
        lambda a, b: a << 2,
        lambda a, b: ~a,
        lambda a, b: abs(a),
        lambda a, b: a**2 // 7,
    ]

    def case(dtype):
        @gr.kernel
        def table(a: Tensor[dtype, N], b: Tensor[dtype, N], y: Out[dtype, len(functions) + 2, N]):
            for i in gl.parallel(N):
                for row, function in enumerate([*functions, min, max]):
                    y[row, i] = function(a[i], b[i])

        info = np.iinfo(dtype.numpy)
        edges = np.array([info.min, info.max, 0, 1, 7, -1 % 2**info.bits if info.min == 0 else -1], dtype.numpy)
        a = np.append(np.repeat(edges, 6), random(15, dtype=dtype.numpy, seed=1))
        b = np.append(np.tile(edges, 6), random(15, dtype=dtype.numpy, seed=2) >> info.bits // 2)
        return table, a, b

    cases = {dtype: case(dtype) for dtype in INTEGERS}
    for dtype, result in run_each(cases, target, flags).items():
        with np.errstate(all="ignore"):
            expected = [function(*cases[dtype][1:]) for function in [*functions, np.minimum, np.maximum]]
        np.testing.assert_array_equal(result.view(dtype.numpy), np.array(expected, dtype.numpy), str(dtype))


def test_floats(target, flags):
    @gr.kernel
    def mix(a: Tensor[T, N], b: Tensor[T, N], scale: T, exact: Out[T, 5, N], rounded: Out[T, N]):
        for i in gl.parallel(N):
            p, q = a[i], b[i]
            for row, value in enumerate([p + q, p * scale, max(-p, q), abs(p) < q, gl.cast(i, T)]):
                exact[row, i] = value
            rounded[i] = gl.sqrt(abs(p)) / (q * q + 1) + gl.exp(gr.f32(-abs(q)))

    cases = {dtype: (mix, *(random(37, dtype=dtype.numpy, seed=seed) for seed in (1, 2)), 1.5) for dtype in FLOATS}
    for dtype, results in run_each(cases, target, flags).items():
        a, b = cases[dtype][1:3]
        expected = [a + b, a * dtype.numpy.type(1.5), np.maximum(-a, b), abs(a) < b, np.arange(37)]
        assert results[0].dtype == dtype.numpy
        np.testing.assert_array_equal(results[0].astype(float), np.array(expected).astype(float), str(dtype))
        p, q = a.astype(float), b.astype(float)
        tolerance = max(1e-6, 2 * float(ml_dtypes.finfo(dtype.numpy).eps))
        assert_close(results[1], np.sqrt(abs(p)) / (q * q + 1) + np.exp(-abs(q)), tolerance)


def test_every_narrow_float_converts_both_ways(target, flags):
    @gr.kernel
    def convert(narrow: Tensor[T, N], wide: Tensor[gr.f32, N], up: Out[gr.f32, N], down: Out[T, N]):
        for i in gl.parallel(N):
            up[i], down[i] = narrow[i], wide[i]

    def case(dtype):
        narrow = np.arange(2**16, dtype=np.uint16).view(dtype.numpy)
        exact = narrow.astype(np.float32)
        ties = exact / 2 + np.roll(exact, 1) / 2
        return convert, narrow, np.where(np.arange(2**16) % 3, ties, exact * np.float32(1.2345))

    with np.errstate(all="ignore"):
        cases = {dtype: case(dtype) for dtype in (gr.f16, gr.bf16)}
        for dtype, (up, down) in run_each(cases, target, flags).items():
            _, narrow, wide = cases[dtype]
            normal = ~(abs(wide) < np.finfo(np.float32).tiny)  # a GPU may flush f32's subnormals
            np.testing.assert_array_equal(up[normal], narrow.astype(np.float32)[normal])
            np.testing.assert_array_equal(
                down.astype(np.float32)[normal], wide.astype(dtype.numpy).astype(np.float32)[normal]
            )


def test_casts(target, flags):
    types = supported([*INTEGERS, *FLOATS, gr.boolean], flags)

    @gr.kernel
    def through(x: Tensor[gr.f32, N], y: Out[gr.f32, len(types), len(types), N]):
        for i in gl.parallel(N):
            for row, first in enumerate(types):
                for column, second in enumerate(types):
                    y[row, column, i] = second(first(x[i]))

    x = np.float32([0, 0.4, 1, 2.75, 33.3, 100.9, 126, 64.5, 7])
    expected = [[x.astype(first.numpy).astype(second.numpy).astype(np.float32) for second in types] for first in types]
    np.testing.assert_array_equal(through.run(x, target=target, flags=flags), expected)


def test_bools_and_small_scalars(target, flags):
    @gr.kernel
    def logic(a: Tensor[gr.boolean, N], b: InOut[gr.boolean, N], flip: gr.boolean, k: gr.i8, y: Out[gr.i8, N]):
        for i in gl.parallel(N):
            y[i] = (a[i] + b[i]) * k
            b[i] = (a[i] and not b[i]) ^ flip

    a, b = random(23, seed=1) > 0, random(23, seed=2) > 0
    changed, y = logic.run(a, b, True, -3, target=target, flags=flags)
    np.testing.assert_array_equal(changed, ~(a & ~b))
    np.testing.assert_array_equal(y, (a.astype(int) + b) * -3)


def test_mixed_types_meet_at_one_that_holds_both(target, flags):
    @gr.kernel
    def mixed(a: Tensor[gr.u8, N], b: Tensor[gr.i8, N], y: Out[gr.f32, 4, N], bits: Out[gr.u32, N]):
        for i in gl.parallel(N):
            y[0, i], y[1, i], y[2, i], y[3, i] = a[i] + b[i], a[i] / 4, b[i] * 0.5, a[i] > b[i]
            bits[i] = gl.bitcast(float(b[i]), gr.u32)

    a, b = random(19, dtype=np.uint8), random(19, dtype=np.int8)
    y, bits = mixed.run(a, b, target=target, flags=flags)
    np.testing.assert_array_equal(y, [a + b, a / 4, b * 0.5, a > b])
    np.testing.assert_array_equal(bits, b.astype(np.float32).view(np.uint32))
