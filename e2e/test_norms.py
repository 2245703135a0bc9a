"""Softmax and the norms of `fast`, against NumPy in float64 and ONNX Runtime."""

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from support import assert_close, random
from torch_text import Vtensor, compile_all

import iree_graft as gr
from graft_patterns.norms import RULES

LONG = 140_001  # a lone row of this length is cut into chunks on either target
SHAPES = [(1, 1), (5, 3), (301, 8), (7, 37), (3, 128), (2, 1031), (1, LONG), (3, 4099)]


def softmax(x, axis=-1):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def layer_norm(x, gamma, beta):
    centered = x - x.astype(np.float64).mean(-1, keepdims=True)
    return centered / np.sqrt((centered**2).mean(-1, keepdims=True) + 1e-5) * gamma + beta


def along(op, shape, axis, dtype="f32"):
    return op, [Vtensor(shape, dtype), axis, None], [Vtensor(shape, dtype)]


def normed(*shape):
    x, row = Vtensor(shape), Vtensor(shape[-1:])
    return "layer_norm", [x, [shape[-1]], row, row, 1e-5, False], [x]


@pytest.fixture(scope="module")
def module(target):
    cases = {
        "softmax": along("softmax.int", (None, None), -1),
        "log_softmax": along("log_softmax.int", (None, 1031), -1),
        "short": along("softmax.int", (None, 37), -1),
        "middle": along("softmax.int", (2, None, None), 1),
        "half": along("softmax.int", (3, 5, 200), -1, "f16"),
        "layer_norm": normed(2, None, 384),
        "long_norm": normed(2, LONG),
        "rms_norm": ("rms_norm", [Vtensor((5, 1031)), [1031], Vtensor((1031,)), 1e-6], [Vtensor((5, 1031))]),
    }
    return compile_all(cases, RULES, target)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_softmax_of_any_size(module, shape):
    x = random(*shape) * 3
    np.testing.assert_allclose(module.softmax(x), softmax(x), rtol=1e-5)


@pytest.mark.parametrize("length", [37, 1031, LONG])
def test_softmax_of_large_masked_and_broken_rows(module, length):
    x = random(6, length)
    x[0] += 1e4
    x[1] *= 1e30
    x[2, : length * 3 // 4] = -np.inf  # whole chunks of a long row
    x[3], x[4, -1], x[5, 0] = -np.inf, np.nan, np.inf
    y = (module.short if length == 37 else module.softmax)(x)
    np.testing.assert_allclose(y, softmax(x), rtol=1e-5)
    assert np.isnan(y[3:]).all()


@pytest.mark.parametrize("shape", [(2, 1, 1), (2, 7, 3), (2, 50, 37), (2, 9001, 16)], ids=str)
def test_softmax_along_a_middle_axis(module, shape):
    x = random(*shape)
    np.testing.assert_allclose(module.middle(x), softmax(x, 1), rtol=1e-5)


def test_log_softmax_keeps_what_softmax_rounds_to_zero(module):
    x = random(3, 1031) * 100
    shifted = x - x.astype(np.float64).max(-1, keepdims=True)
    assert_close(module.log_softmax(x), shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)), 1e-6)


def test_softmax_in_f16(module):
    x = random(3, 5, 200, dtype=np.float16)
    assert_close(module.half(x), softmax(x), 1e-3)


@pytest.mark.parametrize("mean", [0, 1e5])
def test_layer_norm_with_a_far_off_mean(module, mean):
    for function, shape in [(module.layer_norm, (2, 77, 384)), (module.long_norm, (2, LONG))]:
        x, gamma, beta = random(*shape) + np.float32(mean), random(shape[-1]), random(shape[-1], seed=1)
        x[0, ..., 0] += 50  # an outlier must not be taken for the mean
        x[1] = mean + 0.1
        assert_close(function(x, gamma, beta), layer_norm(x, gamma, beta))


def test_rms_norm(module):
    x, gamma = random(5, 1031), random(1031)
    x[0] = 0
    assert_close(
        module.rms_norm(x, gamma), x / np.sqrt((x.astype(np.float64) ** 2).mean(-1, keepdims=True) + 1e-6) * gamma
    )


def test_from_onnx_with_epilogues_on_the_least_target(target):
    """On the CPU that is 128-bit vectors; on Vulkan, no subgroup operations."""
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        main (float[3, 9, 1001] x, float[1001] g, float[1001] b) => (float[3, 9, 1001] y, float[3, 9, 1001] z) {
            n = LayerNormalization(x, g, b)  r = Relu(n)  y = Add(r, x)
            s = Softmax <axis = 1> (x)  z = Mul(s, g)
        }""")
    flags = {"cpu": "--iree-llvmcpu-target-cpu=generic", "vulkan": "--iree-vulkan-target=vp_android_baseline_2022"}
    module = gr.compile(model, rules=RULES, target=target, flags=[flags[target]])
    assert (module.report.matches("layer_norm"), module.report.matches("softmax")) == (1, 1)
    inputs = {"x": random(3, 9, 1001), "g": random(1001), "b": random(1001, seed=1)}
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    for actual, wanted in zip(module(*inputs.values()), expected, strict=True):
        assert_close(actual, wanted)
