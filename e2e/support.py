"""Small programs and checks that several test files use."""

import inspect

import numpy as np
import pytest

import iree_graft as gr

CPU_FLAGS = list(gr.devices()[0].flags)
BASELINE = ["--iree-vulkan-target=vp_android_baseline_2022"]  # IREE's default, with 32-bit types only


def random(*shape, dtype=np.float32, seed=None):
    generator = np.random.default_rng(sum(shape) if seed is None else seed)
    if np.dtype(dtype).kind in "iu":
        info = np.iinfo(dtype)
        return generator.integers(info.min, info.max, shape, dtype, endpoint=True)
    return generator.standard_normal(shape).astype(dtype)


def assert_close(actual, expected, tolerance=1e-5):
    """Within `tolerance` of the largest expected value."""
    expected = np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=0, atol=tolerance * scale)


def rich_flags(target):
    """Flags for a target that has 8-, 16- and 64-bit types and subgroup operations."""
    if target == "cpu":
        return []
    if not any("llvmpipe" in device.name for device in gr.devices()[1:2]):
        pytest.skip("the first Vulkan device is not lavapipe, so its features are unknown")
    return ["--iree-vulkan-target=llvmpipe"]


def marked_line(function):
    """`file:line` of the line of the function that ends in `# here`, or else of its first."""
    lines, first = inspect.getsourcelines(function)
    offset = next((number for number, line in enumerate(lines) if "# here" in line), 0)
    return f"{inspect.getsourcefile(function)}:{first + offset}"


def dense(array):
    """An array as the literal of an `arith.constant`."""
    return f'dense<"0x{np.ascontiguousarray(array).tobytes().hex()}">'
