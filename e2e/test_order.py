"""Sort, top-k, argmax and cumsum of `fast`, against NumPy and ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from support import assert_close, random
from torch_text import Vtensor, compile_all

import iree_graft as gr
from graft_patterns.order import RULES

ANY, LONG = (None, None), 140_001  # a lone row of this length is cut into chunks on either target
SHAPES = [(1, 1), (5, 3), (301, 8), (7, 37), (3, 128), (3, 2049), (2, 9001), (1, LONG)]


def awkward(*shape):
    """Many ties, zeros of both signs, infinities, and NaNs of both signs."""
    x = np.round(random(*shape) * 4)
    picks = np.random.default_rng(1).integers(0, 80, shape)
    for number, value in enumerate([np.inf, -np.inf, np.nan, -np.nan]):
        x[picks == number] = value
    return x


def argsort(x, descending, axis=-1):
    """Stable in either direction, with NaN as the largest value."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def assert_sorted(results, x, descending, count=None, axis=-1):
    expected = np.take(argsort(x, descending, axis), range(count or x.shape[axis]), axis)
    np.testing.assert_array_equal(results[1], expected)
    assert results[0].tobytes() == np.take_along_axis(x, expected, axis).tobytes()


def both(shape, dtype="f32"):
    return [Vtensor(shape, dtype), Vtensor(shape, "si64")]


@pytest.fixture(scope="module")
def module(target):
    cases = {
        "sort": ("sort", [Vtensor(ANY), 0, True], both(ANY)),
        "values": ("sort", [Vtensor((2, 9001)), -1, False], [Vtensor((2, 9001)), (Vtensor((2, 9001), "si64"),)]),
        "columns": ("sort", [Vtensor((5, 301), "si64"), 0, False], both((5, 301), "si64")),
        "top": ("topk", [Vtensor(ANY), 50, -1, True, True], both((None, 50))),
        "least": ("topk", [Vtensor((None, 100), "f16"), 3, -1, False, True], both((None, 3), "f16")),
        "argmax": ("argmax", [Vtensor(ANY), -1, False], [Vtensor((None,), "si64")]),
        "argmin": ("argmin", [Vtensor((2, None, 37), "si32"), 1, False], [Vtensor((2, 37), "si64")]),
        "max": ("max.dim", [Vtensor((2, LONG)), -1, False], both((2,))),
        "cumsum": ("cumsum", [Vtensor(ANY), -1, None], [Vtensor(ANY)]),
        "counts": ("cumsum", [Vtensor((2, None, 37), "si64"), 1, None], [Vtensor((2, None, 37), "si64")]),
    }
    return compile_all(cases, RULES, target)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_sort_of_any_size_is_stable(module, shape):
    """Along the first axis, the transposed input shares a buffer with the state of the loop over the merges."""
    for x in (random(*shape), awkward(*shape)):
        assert_sorted(module.sort(x.T), x.T, descending=True, axis=0)


def test_sort_of_values_alone(module):
    for x in (random(2, 9001), awkward(2, 9001)):
        np.testing.assert_array_equal(module.values(x), np.sort(x))


def test_sort_of_integers_along_the_first_axis(module):
    x = random(5, 301, dtype=np.int64)
    x[:2, :9], x[3:, 5:20] = np.iinfo(np.int64).max, np.iinfo(np.int64).min  # the padding's key, and its opposite
    assert_sorted(module.columns(x), x, descending=False, axis=0)


@pytest.mark.parametrize("shape", [(3, 50), (2, 131), (3, 2049), (1, LONG)], ids=str)
def test_top_k_of_any_size_and_order(module, shape):
    rising = np.sort(random(*shape))
    same = [np.full(shape, value, np.float32) for value in (0, -np.inf, np.nan)]
    for x in (random(*shape), awkward(*shape), rising, rising[:, ::-1], *same):
        assert_sorted(module.top(x), x, descending=True, count=50)


def test_top_k_of_short_rows_in_f16(module):
    x = np.round(random(77, 100) * 4).astype(np.float16)
    assert_sorted(module.least(x), x, descending=False, count=3)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_argmax_takes_the_first_and_passes_over_nan(module, shape):
    for x in (random(*shape), awkward(*shape), np.full(shape, np.nan, np.float32)):
        np.testing.assert_array_equal(module.argmax(x), np.where(np.isnan(x), -np.inf, x).argmax(-1))


def test_the_largest_value_keeps_nan(module):
    x = random(2, LONG)
    x[1, 70_001] = np.nan
    values, indices = module.max(x)
    np.testing.assert_array_equal(values, x.max(-1))
    assert indices[0] == x[0].argmax()


@pytest.mark.parametrize("length", [1, 50, 5001])
def test_integers_along_a_middle_axis(module, length):
    x = random(2, length, 37, dtype=np.int64)
    np.testing.assert_array_equal(module.counts(x), x.cumsum(1))
    x = (x >> 60).astype(np.int32)
    np.testing.assert_array_equal(module.argmin(x), x.argmin(1))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_cumsum_of_any_size(module, shape):
    x = random(*shape)
    assert_close(module.cumsum(x), x.cumsum(-1, np.float64))
    x[:, shape[1] // 2] = np.inf  # it must not reach the sums before it
    assert_close(module.cumsum(x), x.cumsum(-1, np.float64))


def test_from_onnx_on_the_least_target(target):
    """On the CPU that is 128-bit vectors; on Vulkan, 16 KB of workgroup memory and no 64-bit integers."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        main (float[3, 5001] x) => (float[3, 7] v, int32[3, 7] i, int32[3, 1] a, float[3, 5001] y) {
            k = Constant <value = int64[1] {7}> ()  v, j = TopK(x, k)  i = Cast <to = 6> (j)
            b = ArgMax <axis = 1> (x)  a = Cast <to = 6> (b)
            one = Constant <value = int64 {1}> ()  c = CumSum(x, one)  y = Sub(c, x)
        }""")
    flags = {
        "cpu": ["--iree-llvmcpu-target-cpu=generic"],
        "vulkan": ["--iree-vulkan-target=vp_android_baseline_2022", "--iree-input-demote-i64-to-i32"],
    }
    module = gr.compile(model, rules=RULES, target=target, flags=flags[target])
    assert [module.report.matches(name) for name in ("top_k", "argmax", "cumsum")] == [1, 1, 1]
    x = random(3, 5001)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    for actual, wanted in zip(module(x), expected, strict=True):
        assert_close(actual, wanted)
