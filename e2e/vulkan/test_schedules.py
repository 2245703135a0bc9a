"""The schedules that `fast` picks for a large GPU, on whatever Vulkan device there is, against NumPy."""

import re

import numpy as np
import pytest
from support import assert_close, random

import iree_graft as gr
from graft_patterns import attention, conv, schedule_vulkan
from iree_graft import f16, f32

BASELINE = ["--iree-vulkan-target=vp_android_baseline_2022"]  # 128 threads, 16 KB, no subgroups and no f16


@pytest.fixture
def large(vulkan):
    """The device's own limits under another name: lavapipe's would choose tiles for a few cores, and no staging."""
    return [re.sub(r'arch="[^"]*"', 'arch="large"', gr.devices()[1].flags[0])]


@pytest.fixture
def tilings(monkeypatch):
    """For each product that is compiled, the height, width and slices of its tilings."""
    chosen, choose = [], schedule_vulkan.choose

    def record(*arguments):
        schedule = choose(*arguments)
        chosen.append([(tiling.height, tiling.width, tiling.slices) for tiling in schedule.tilings])
        return schedule

    monkeypatch.setattr(schedule_vulkan, "choose", record)
    return chosen


def product(name, m, k, n, left="mk", right="kn", element="f32"):
    sizes = {"m": m, "k": k, "n": n}
    x, w = (f"tensor<{sizes[a]}x{sizes[b]}x{element}>" for a, b in (left, right))
    maps = ", ".join(f"affine_map<(m, n, k) -> ({a}, {b})>" for a, b in (left, right, "mn"))
    y, dims = f"tensor<{m}x{n}xf32>", ", ".join(f"%{axis}" for axis in "mn" if sizes[axis] == "?")
    return f"""func.func @{name}(%x: {x}, %w: {w}) -> {y} {{
      %zero = arith.constant 0.0 : f32
      %i = arith.constant {left.index("m")} : index
      %j = arith.constant {right.index("n")} : index
      %m = tensor.dim %x, %i : {x}
      %n = tensor.dim %w, %j : {w}
      %empty = tensor.empty({dims}) : {y}
      %init = linalg.fill ins(%zero : f32) outs(%empty : {y}) -> {y}
      %y = linalg.matmul indexing_maps = [{maps}] ins(%x, %w : {x}, {w}) outs(%init : {y}) -> {y}
      return %y : {y}
    }}"""


def check(function, m, k, n, left="mk", right="kn", dtype=np.float32):
    x, w = random(m, k, dtype=dtype), random(k, n, dtype=dtype, seed=1)
    x[-1, -1] = w[-1, -1] = np.inf  # what a clamped address reads must not reach other sums
    with np.errstate(invalid="ignore"):
        expected = x.astype(np.float64) @ w
    assert_close(function(x.T.copy() if left == "km" else x, w.T.copy() if right == "nk" else w), expected)


def test_static_products(large, tilings):
    cases = [
        (1400, 20, 1404, "mk", "kn"),
        (70, 133, 45, "km", "nk"),
        (3, 300, 70, "mk", "nk"),
        (90, 50, 2, "mk", "kn"),  # taken as its transpose
        (5, 4100, 8, "mk", "kn"),  # workgroups split the depth
    ]
    text = "".join(product(f"f{number}", *case) for number, case in enumerate(cases))
    module = gr.compile(text, target="vulkan", flags=large)
    assert [(128, 128, 1)] in tilings
    assert [(16, 32, 8)] in tilings
    assert "total" in [kernel.name for kernel in module.report.kernels]
    for number, case in enumerate(cases):
        check(module[f"f{number}"], *case)


def test_a_dynamic_product_chooses_its_tiles_in_each_call(vulkan, tilings):
    module = gr.compile(product("main", "?", "?", "?"), target=vulkan, flags=BASELINE, require="linear")
    assert len(tilings[0]) == 3
    for sizes in [(1, 1, 1), (2, 150, 77), (130, 37, 401), (1023, 9, 1021)]:
        check(module, *sizes)


def test_halves(large):
    """On cooperative matrices, if the device has them."""
    cases = [(700, 40, 712, "mk", "kn"), (37, 75, 21, "km", "nk")]
    text = "".join(product(f"f{number}", *case, element="f16") for number, case in enumerate(cases))
    module = gr.compile(text, target="vulkan", flags=large)
    for number, case in enumerate(cases):
        check(module[f"f{number}"], *case, dtype=np.float16)


@pytest.mark.parametrize("target", ["ampere", "rdna3"])
def test_halves_compile_to_cooperative_matrices(tmp_path, target):
    flags = [f"--iree-vulkan-target={target}", f"--iree-hal-dump-executable-intermediates-to={tmp_path}"]
    gr.compile(product("main", 4096, 4096, 4096, element="f16"), target="vulkan", flags=flags)
    (shader,) = (path.read_text() for path in tmp_path.glob("*matmul*.mlir"))
    assert "CooperativeMatrixMulAdd" in shader
    assert set(re.findall(r'spirv.Load "(?:StorageBuffer|Workgroup)" %\w+ : (\S+)', shader)) == {"vector<4xf32>"}


def verify(rule, flags, *cases):
    result = gr.verify(rule, target="vulkan", effort=0, at=cases, flags=flags, values=("normal", "nan"))
    return " ".join(result.checks[0].kernels)


def test_attention_splits_the_keys_of_few_queries(large):
    case = {"B": 1, "H": 2, "G": 3, "S": 1, "L": 700, "D": 12, "E": 10, "T": f32, "U": f32}
    assert "merge" in verify(attention.attention, large, case | {"causal": False, "zero_nan": True, "bias": None})


def test_attention_fits_the_smallest_device(vulkan):
    verify(attention.attention, BASELINE, {"B": 1, "H": 2, "G": 1, "S": 70, "L": 70, "D": 8, "E": 68, "causal": True})


def test_convolutions(large):
    window = {"KH": 3, "KW": 2, "SH": 2, "SW": 1, "DH": 1, "DW": 2, "TOP": 1, "BOTTOM": 2, "LEFT": 2, "RIGHT": 0}
    cases = [{"G": 2, "C": 8, "F": 5, "T": f32}, {"G": 1, "C": 3, "F": 8, "T": f16}, {"G": 7, "C": 1, "F": 2, "T": f32}]
    kernels = verify(conv.conv, large, *(window | {"N": 2, "H": 9, "W": 11} | case for case in cases))
    assert "convolution" in kernels
    assert "depthwise" in kernels
