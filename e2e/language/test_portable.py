"""The portable level: one source, both targets, against the same function run by Python."""

import functools
import math
from typing import TypeVar

import numpy as np
import pytest
from support import assert_close, random

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import InOut, Out, Tensor, f32, i32

M, N, K = gr.dims("M N K")
T = TypeVar("T")


@gr.kernel
def loops(x: Tensor[f32, M, K], w: Tensor[f32, K, N], b: Tensor[f32, N], y: Out[f32, M, N]) -> None:
    for i, j in gl.parallel(M, N):
        total = b[j]
        for k in range(K):
            total += x[i, k] * w[k, j]
        y[i, j] = total


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (13, 7, 21), (64, 5, 300), (3, 0, 9)])
def test_dense(target, m, k, n):
    x, w, b = random(m, k), random(k, n), random(n)
    assert_close(loops.run(x, w, b, target=target), x @ w + b)


def collatz(n):
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def sign(v):
    if v < 0:
        return -1
    if v > 0:
        return 1
    return 0


def odd_sum(n):
    total = 0
    for k in range(n, 0, -3):
        if k % 2 == 0:
            continue
        total += k
    return total


def fibonacci(n):
    a, b = 0, 1
    for _ in range(n % 20):
        a, b = b, a + b
    return a


def classify(n):
    if 3 < n <= 9 or n in (20, 21):
        low, high = n, 2 * n
    elif not n % 5:
        low, high = 0, -n
    else:
        low = high = min(n, 30, 2 * n - 7)
    return low * 100 + high


def histogram(n):
    counts = [0, 0, 0]

    def bump(slot):
        counts[slot] += 1

    for k in range(n):
        for slot in (0, 1, 2):
            if k % 3 == slot and k > slot:
                bump(slot)
    return sum(count * 100**place for place, count in enumerate(counts))


def stepped(n):
    total = 0
    for k in range(5, n - 20, n % 3 - 3):
        total += k
    for k in range(-4, n, n % 4 + 1):
        total = total * 3 % 1009 + k
    return total


def folded(n):
    return functools.reduce(lambda total, digit: total * n % 97 + digit, [3, 1, 4], 0) + abs(7 - n) + divmod(-n, 4)[1]


def literal_becomes_run_time(n):
    best, scale = 0, 1
    for k in range(n):
        for j in range(k):
            if (k * j) % 7 > best:
                best = (k * j) % 7
                scale = -scale
    return best * scale


def counted(n):
    def make_counter():
        count = [0]

        def bump():
            count[0] += 1

        return bump, lambda: count[0]

    bump, read = make_counter()
    for k in range(n):
        if k % 3:
            bump()
    return read()


def double_buffered(n):
    current, other = [1, 2], [0, 0]
    for _ in range(n % 9):
        other[0], other[1] = current[1], current[0] + current[1]
        current, other = other, current
    return current[0] * 1000 + other[1]


PROGRAMS = [
    counted,
    double_buffered,
    collatz,
    sign,
    odd_sum,
    fibonacci,
    classify,
    histogram,
    stepped,
    folded,
    literal_becomes_run_time,
]


def test_control_flow_means_what_it_does_in_python(target):
    @gr.kernel
    def apply_all(x: Tensor[i32, N], y: Out[i32, len(PROGRAMS), N]):
        for i in gl.parallel(N):
            for row, program in enumerate(PROGRAMS):
                y[row, i] = program(x[i] - 20 if program is sign else x[i])

    x = np.arange(1, 44, dtype=np.int32)
    expected = [[program(int(n) - 20 if program is sign else int(n)) for n in x] for program in PROGRAMS]
    np.testing.assert_array_equal(apply_all.run(x, target=target), expected)


SLICES = [
    np.s_[:], np.s_[2:], np.s_[:-3], np.s_[1:100:3], np.s_[::-1], np.s_[-2:1:-2], np.s_[7:2], np.s_[-100:4], np.s_[50:],
]  # fmt: skip


def weighted(line):
    total = 0.0
    for k in range(len(line)):
        total += line[k] * (k + 1)
    return total


def test_slices(target):
    @gr.kernel
    def sliced(x: Tensor[f32, M, N], y: Out[f32, M, len(SLICES) + 4]):
        for i in gl.parallel(M):
            for column, piece in enumerate(SLICES):
                y[i, column] = weighted(x[i, piece])
            y[i, -4] = weighted(x[:, 3][i - 2 : i + 2])
            y[i, -3] = weighted(x[::2, ::-1][i // 2][i::2])
            y[i, -2] = x[..., -1][i] + x.shape[1]
            y[i, -1] = 0.0
            for element in x[i, 1:4]:
                y[i, -1] += element

    x = random(6, 11)
    expected = [
        [weighted(x[i, piece]) for piece in SLICES]
        + [weighted(x[:, 3][i - 2 : i + 2]), weighted(x[::2, ::-1][i // 2][i::2]), x[i, -1] + 11, x[i, 1:4].sum()]
        for i in range(6)
    ]
    assert_close(sliced.run(x, target=target), expected)


FUNCTIONS = {
    gl.exp: np.exp, gl.exp2: np.exp2, gl.expm1: np.expm1, gl.sin: np.sin, gl.cos: np.cos, gl.atan: np.arctan,
    gl.tanh: np.tanh, gl.erf: np.vectorize(math.erf), gl.floor: np.floor, gl.ceil: np.ceil, gl.rint: np.rint,
    gl.log: np.log, gl.log2: np.log2, gl.log1p: np.log1p, gl.sqrt: np.sqrt, gl.rsqrt: lambda x: x**-0.5,
}  # fmt: skip


def test_math(target):
    extras = [
        lambda v: v**3 + v**-2,
        lambda v: v**1.7,
        lambda v: 2.0**v,
        lambda v: -v % 0.7,
        lambda v: -v // 0.7,
        lambda v: math.exp(-v) + math.floor(v) + round(v),
    ]

    @gr.kernel
    def table(x: Tensor[f32, N], y: Out[f32, len(FUNCTIONS) + len(extras), N]):
        for i in gl.parallel(N):
            for row, function in enumerate([*FUNCTIONS, *extras]):
                y[row, i] = function(x[i])

    x = np.append(np.linspace(0.11, 5.9, 33), [0.5, 1.5, 2.5]).astype(np.float32)
    results = table.run(x, target=target)
    for result, reference in zip(results, [*FUNCTIONS.values(), *map(np.vectorize, extras)], strict=True):
        assert_close(result, reference(x.astype(np.float64)))


def test_powers_and_quotients_at_their_edges(target):
    @gr.kernel
    def edges(a: Tensor[f32, N], b: Tensor[f32, N], y: Out[f32, 4, N]):
        taps = enumerate([1, 2])  # each build of the body must see all of it
        for i in gl.parallel(N):
            y[0, i], y[1, i] = a[i] ** b[i], (-1.0) ** i * sum(k + tap for k, tap in taps)
            y[2, i], y[3, i] = a[i] // (b[i] * np.inf if b[i] == 3 else b[i]), a[i] % np.inf

    a, b = np.repeat(np.float32([-2, -1, 0, 1, 2.5]), 5), np.tile(np.float32([-1, 0, 0.5, 2, 3]), 5)
    with np.errstate(all="ignore"):
        expected = [a**b, (-1.0) ** np.arange(25) * 4, a // np.where(b == 3, np.inf, b), a % np.inf]
    assert_close(edges.run(a, b, target=target), expected)


def test_a_sum_has_one_type_in_a_variable_and_in_a_list(target):
    @gr.kernel
    def sums(x: Tensor[gr.u8, N], y: Out[i32, 2]):
        alone, listed = 0, [0]
        for i in range(N):
            alone += x[i]
            listed[0] += x[i]
        y[0], y[1] = alone, listed[0]

    np.testing.assert_array_equal(sums.run(np.full(9, 200, np.uint8), target=target), [1800, 1800])


def test_an_index_and_a_u32_compare_by_value():
    @gr.kernel
    def above(x: Tensor[gr.u32, N], y: Out[gr.boolean, N]):
        for i in gl.parallel(N):
            y[i] = x[i] > i - 5

    np.testing.assert_array_equal(above.run(np.full(12, 3, np.uint32)), np.arange(12) < 8)


def test_nan_and_infinity(target):
    @gr.kernel
    def special(a: Tensor[f32, N], b: Tensor[f32, N], y: Out[f32, 7, N]):
        for i in gl.parallel(N):
            p, q = a[i], b[i]
            for row, value in enumerate(
                [min(p, q), max(p, q), p < q, p != q, gl.isnan(p), gl.isinf(p), gl.isfinite(p)]
            ):
                y[row, i] = value

    values = np.float32([np.nan, np.inf, -np.inf, 0, 1.5])
    a, b = np.repeat(values, 5), np.tile(values, 5)
    expected = [np.minimum(a, b), np.maximum(a, b), a < b, a != b, np.isnan(a), np.isinf(a), np.isfinite(a)]
    np.testing.assert_array_equal(special.run(a, b, target=target), expected)


def test_a_condition_guards_its_access(target):
    @gr.kernel
    def rising(x: Tensor[f32, N], index: Tensor[i32, N], y: Out[gr.boolean, N]):
        for i in gl.parallel(N):
            y[i] = 0 <= index[i] < N and x[index[i]] > 0

    x, index = random(40), np.int32([-(2**30), 2**30, 3, 39] * 10)
    np.testing.assert_array_equal(rising.run(x, index, target=target), [False, False, x[3] > 0, x[39] > 0] * 10)


def test_a_kernel_without_a_grid_runs_once(target):
    @gr.kernel
    def running_sum(x: InOut[f32, N], start: f32, last: Out[f32]):
        total = start
        for i in range(N):
            total += x[i]
            x[i] = total
        last[()] = total

    x = random(50)
    sums, last = running_sum.run(x, 2.5, target=target)
    assert_close(sums, np.cumsum(x) + 2.5)
    assert_close(last, sums[-1])


def test_compile_time_values_specialize(target):
    def power(base, exponent):
        return 1 if exponent == 0 else base * power(base, exponent - 1)

    @gr.kernel
    def polynomial(x: Tensor[T, N], coefficients: tuple, y: Out[T, N], finish: object = None):
        degree = len(coefficients)
        while degree and not coefficients[degree - 1]:
            degree -= 1
        assert degree, "all the coefficients are 0"
        for i in gl.parallel(N):
            total: T = 0
            for k in gl.unroll(100):
                if k == degree:
                    break
                total += coefficients[k] * power(x[i], k)
            y[i] = total if finish is None else finish(total)

    x = np.arange(-9, 10, dtype=np.int32)
    np.testing.assert_array_equal(polynomial.run(x, (2, 0, -1, 0), target=target), 2 - x * x)
    assert_close(polynomial.run(random(19), (0.5, 3), finish=gl.tanh, target=target), np.tanh(0.5 + 3 * random(19)))


def test_more_workgroups_than_one_vulkan_axis_holds(target):
    @gr.kernel
    def count(y: Out[i32, M, N]):
        for i, j in gl.grid(M, N):
            y[i, j] = i * N + j

    np.testing.assert_array_equal(count.run(M=263, N=251, target=target).ravel(), np.arange(263 * 251))


def test_cpu_iterations_run_in_vector_lanes(tmp_path):
    loops.run(random(4, 3), random(3, 64), random(64), flags=[f"--iree-hal-dump-executable-sources-to={tmp_path}"])
    (source,) = tmp_path.iterdir()
    assert "vector.load" in source.read_text()
