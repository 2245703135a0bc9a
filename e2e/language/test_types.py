"""Every element type, against NumPy, on plain and on fully featured targets."""

import operator
from typing import TypeVar

import ml_dtypes
import numpy as np
import pytest
from support import assert_close, random, rich_flags

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import InOut, Out, Tensor

N = gr.dims("N")
T = TypeVar("T")
INTEGERS = [gr.i8, gr.i16, gr.i32, gr.i64, gr.u8, gr.u16, gr.u32, gr.u64]
FLOATS = [gr.f16, gr.bf16, gr.f32, gr.f64]


@pytest.fixture(params=["plain", "rich"])
def flags(request, target):
    """IREE's default Vulkan target has only 32-bit types; a generic x86 has no f16 or FMA instructions."""
    if request.param == "rich":
        return rich_flags(target)
    return ["--iree-llvmcpu-target-cpu=generic" if target == "cpu" else "--iree-vulkan-target=vp_android_baseline_2022"]


def run_or_refuse(kernel, dtype, *arrays, target, flags):
    """None where a target without 64-bit types says so."""
    if dtype.bits == 64 and target == "vulkan" and not flags:
        with pytest.raises(gr.KernelError, match=f"has no {dtype}"):
            kernel.run(*arrays, target=target, flags=flags)
        return None
    return kernel.run(*arrays, target=target, flags=flags)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers(target, flags, dtype):
    names = "add sub mul floordiv mod and_ or_ xor lt le gt ge eq ne".split()
    functions = [getattr(operator, name) for name in names]
    functions += [
        lambda a, b: a >> 3,
        lambda a, b: a << 2,
        lambda a, b: ~a,
        lambda a, b: abs(a),
        lambda a, b: a**2 // 7,
    ]

    @gr.kernel
    def table(a: Tensor[dtype, N], b: Tensor[dtype, N], y: Out[dtype, len(functions) + 2, N]):
        for i in gl.parallel(N):
            for row, function in enumerate([*functions, min, max]):
                y[row, i] = function(a[i], b[i])

    info = np.iinfo(dtype.numpy)
    edges = np.array([info.min, info.max, 0, 1, 7, -1 % 2**info.bits if info.min == 0 else -1], dtype.numpy)
    a = np.append(np.repeat(edges, 6), random(15, dtype=dtype.numpy, seed=1))
    b = np.append(np.tile(edges, 6), random(15, dtype=dtype.numpy, seed=2) >> info.bits // 2)
    with np.errstate(all="ignore"):
        expected = np.array([function(a, b) for function in [*functions, np.minimum, np.maximum]], dtype.numpy)
    if (result := run_or_refuse(table, dtype, a, b, target=target, flags=flags)) is not None:
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats(target, flags, dtype):
    @gr.kernel
    def mix(a: Tensor[T, N], b: Tensor[T, N], scale: T, exact: Out[T, 5, N], rounded: Out[T, N]):
        for i in gl.parallel(N):
            p, q = a[i], b[i]
            for row, value in enumerate([p + q, p * scale, max(-p, q), abs(p) < q, gl.cast(i, T)]):
                exact[row, i] = value
            rounded[i] = gl.sqrt(abs(p)) / (q * q + 1) + gl.exp(gr.f32(-abs(q)))

    a, b = random(37, dtype=dtype.numpy, seed=1), random(37, dtype=dtype.numpy, seed=2)
    if (results := run_or_refuse(mix, dtype, a, b, 1.5, target=target, flags=flags)) is not None:
        expected = [a + b, a * dtype.numpy.type(1.5), np.maximum(-a, b), abs(a) < b, np.arange(37)]
        assert results[0].dtype == dtype.numpy
        np.testing.assert_array_equal(results[0].astype(float), np.array(expected).astype(float))
        p, q = a.astype(float), b.astype(float)
        tolerance = max(1e-6, 2 * float(ml_dtypes.finfo(dtype.numpy).eps))
        assert_close(results[1], np.sqrt(abs(p)) / (q * q + 1) + np.exp(-abs(q)), tolerance)


@pytest.mark.parametrize("dtype", [gr.f16, gr.bf16], ids=str)
def test_every_narrow_float_converts_both_ways(target, flags, dtype):
    @gr.kernel
    def convert(narrow: Tensor[dtype, N], wide: Tensor[gr.f32, N], up: Out[gr.f32, N], down: Out[dtype, N]):
        for i in gl.parallel(N):
            up[i], down[i] = narrow[i], wide[i]

    narrow = np.arange(2**16, dtype=np.uint16).view(dtype.numpy)
    with np.errstate(all="ignore"):
        exact = narrow.astype(np.float32)
        wide = np.where(np.arange(2**16) % 3, exact / 2 + np.roll(exact, 1) / 2, exact * np.float32(1.2345))  # ties too
        up, down = convert.run(narrow, wide, target=target, flags=flags)
        normal = ~(abs(wide) < np.finfo(np.float32).tiny)  # a GPU may flush f32's subnormals
        np.testing.assert_array_equal(up[normal], exact[normal])
        np.testing.assert_array_equal(
            down.astype(np.float32)[normal], wide.astype(dtype.numpy).astype(np.float32)[normal]
        )


def test_casts(target, flags):
    types = [dtype for dtype in [*INTEGERS, *FLOATS, gr.boolean] if dtype.bits < 64 or target == "cpu" or flags]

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
