"""What stock IREE gets wrong on Vulkan is mended with no rule, and nothing else is touched."""

import json
import subprocess

import model_operators
import numpy as np
import pytest
from hunt import faults
from random_programs import Program
from support import BASELINE, assert_close, random

import iree_graft as gr

PLUGIN = f"--iree-load-plugin={gr.plugin_path()}"


def centred(name, rows, columns, axis=0):
    """Subtracts the sums along an axis."""
    x, sums = f"tensor<{rows}x{columns}xf32>", f"tensor<{(columns, rows)[axis]}xf32>"
    return f"""func.func @{name}(%x: {x}) -> {x} {{
      %zero = arith.constant dense<0.0> : {sums}
      %sums = linalg.reduce {{ arith.addf }} ins(%x : {x}) outs(%zero : {sums}) dimensions = [{axis}]
      %empty = tensor.empty() : {x}
      %wide = linalg.broadcast ins(%sums : {sums}) outs(%empty : {x}) dimensions = [{axis}]
      %y = arith.subf %x, %wide : {x}
      return %y : {x}
    }}"""


DEPTHWISE = """func.func @depthwise(%x: tensor<1x6x11x15xf32>, %w: tensor<6x2x2xf32>) -> tensor<1x6x10x14xf32> {
  %zero = arith.constant dense<0.0> : tensor<1x6x10x14xf32>
  %y = linalg.generic {iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction", "reduction"],
      indexing_maps = [affine_map<(n, i, j, c, p, q) -> (n, c, i + p, j + q)>,
        affine_map<(n, i, j, c, p, q) -> (c, p, q)>, affine_map<(n, i, j, c, p, q) -> (n, c, i, j)>]}
      ins(%x, %w : tensor<1x6x11x15xf32>, tensor<6x2x2xf32>) outs(%zero : tensor<1x6x10x14xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %product = arith.mulf %a, %b : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  } -> tensor<1x6x10x14xf32>
  return %y : tensor<1x6x10x14xf32>
}"""
DEEP = """func.func @deep(%x: tensor<1x8x9x9xf32>, %w: tensor<64x8x3x3xf32>) -> tensor<1x64x7x7xf32> {
  %zero = arith.constant dense<0.0> : tensor<1x64x7x7xf32>
  %y = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x8x9x9xf32>, tensor<64x8x3x3xf32>)
      outs(%zero : tensor<1x64x7x7xf32>) -> tensor<1x64x7x7xf32>
  return %y : tensor<1x64x7x7xf32>
}"""
JOIN = """func.func @join(%x: tensor<8xf32>, %y: tensor<8xf32>) -> tensor<16xf32> {
  %z = tensor.concat dim(0) %x, %y : (tensor<8xf32>, tensor<8xf32>) -> tensor<16xf32>
  return %z : tensor<16xf32>
}"""
SHIFTED = """func.func @shifted(%x: tensor<8x32xf32>, %w: tensor<32x48xf32>) -> (tensor<8x52xf32>, tensor<8x16xf32>) {
  %one = arith.constant 1.0 : f32
  %a = arith.constant dense<0.0> : tensor<8x48xf32>
  %b = arith.constant dense<0.0> : tensor<8x16xf32>
  %p = linalg.matmul ins(%x, %w : tensor<8x32xf32>, tensor<32x48xf32>) outs(%a : tensor<8x48xf32>) -> tensor<8x48xf32>
  %y = tensor.pad %p low[0, 2] high[0, 2] { ^bb0(%i: index, %j: index): tensor.yield %one : f32 }
      : tensor<8x48xf32> to tensor<8x52xf32>
  %v = tensor.extract_slice %w[0, 3] [32, 16] [1, 1] : tensor<32x48xf32> to tensor<32x16xf32>
  %z = linalg.matmul ins(%x, %v : tensor<8x32xf32>, tensor<32x16xf32>) outs(%b : tensor<8x16xf32>) -> tensor<8x16xf32>
  return %y, %z : tensor<8x52xf32>, tensor<8x16xf32>
}"""
ONTO = """func.func @onto(%x: tensor<29x6xf32>, %y: tensor<32xf32>) -> tensor<29xf32> {
  %start = tensor.extract_slice %y[3] [29] [1] : tensor<32xf32> to tensor<29xf32>
  %z = linalg.reduce { arith.addf } ins(%x : tensor<29x6xf32>) outs(%start : tensor<29xf32>) dimensions = [1]
  return %z : tensor<29xf32>
}"""
WIDE = """func.func @wide(%x: tensor<64xi64>, %y: tensor<32x64xf32>) -> tensor<32x64xf32> {
  %z = linalg.generic {iterator_types = ["parallel", "parallel"], indexing_maps = [affine_map<(i, j) -> (j)>,
        affine_map<(i, j) -> (i, j)>]} ins(%x : tensor<64xi64>) outs(%y : tensor<32x64xf32>) {
  ^bb0(%a: i64, %b: f32):
    %real = arith.sitofp %a : i64 to f32
    %product = arith.mulf %real, %b : f32
    linalg.yield %product : f32
  } -> tensor<32x64xf32>
  return %z : tensor<32x64xf32>
}"""
NARROW = """func.func @narrow(%x: tensor<?xi8>, %y: tensor<7xi16>) -> (tensor<?xi8>, tensor<7xi16>) {
  %a = arith.addi %x, %x : tensor<?xi8>
  %b = arith.muli %y, %y : tensor<7xi16>
  return %a, %b : tensor<?xi8>, tensor<7xi16>
}"""
BYTES = """func.func @bytes(%x: tensor<512xi8>) -> (tensor<512xi8>, tensor<512xi1>) {
  %twice = arith.addi %x, %x : tensor<512xi8>
  %larger = arith.maxsi %twice, %x : tensor<512xi8>
  %is_less = arith.cmpi ult, %twice, %x : tensor<512xi8>
  return %larger, %is_less : tensor<512xi8>, tensor<512xi1>
}"""
HALVES = """func.func @halves(%x: tensor<4x64xf16>, %y: tensor<5xf32>) -> (tensor<4x64xf32>, tensor<5xf16>) {
  %wide = arith.extf %x : tensor<4x64xf16> to tensor<4x64xf32>
  %short = arith.truncf %y : tensor<5xf32> to tensor<5xf16>
  return %wide, %short : tensor<4x64xf32>, tensor<5xf16>
}"""


@pytest.fixture(scope="module")
def mended(vulkan, tmp_path_factory):
    """Through the plugin flag, for IREE's default target."""
    folder = tmp_path_factory.mktemp("mended")
    (folder / "m.mlir").write_text(
        "\n".join([centred("columns", 19, 41), DEPTHWISE, DEEP, JOIN, SHIFTED, ONTO, WIDE, NARROW, BYTES, HALVES])
    )
    command = ["iree-compile", PLUGIN, "--graft-report=r.json", "--iree-hal-target-device=vulkan", "m.mlir", "-o", "m"]
    assert subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stderr == ""
    return gr.load(folder / "m", device="vulkan"), json.loads((folder / "r.json").read_text())["mends"]


def test_the_report_lists_the_mends(mended):
    assert {mend["kind"] for mend in mended[1]} == {"race", "replay", "fallback", "words", "narrow", "f16", "slice"}
    assert all(mend["location"].startswith("m.mlir:") for mend in mended[1])


def test_threads_that_share_workgroup_memory(mended):
    x = random(19, 41)
    assert_close(mended[0].columns(x), x - x.sum(0))


def test_threads_that_share_a_result(mended):
    x, w = random(1, 6, 11, 15), random(6, 2, 2)
    windows = np.lib.stride_tricks.sliding_window_view(x, (2, 2), (2, 3))
    assert_close(mended[0].depthwise(x, w), np.einsum("ncijpq,cpq->ncij", windows, w))


def test_threads_that_all_do_the_same_work(mended):
    x, w = random(1, 8, 9, 9), random(64, 8, 3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    assert_close(mended[0].deep(x, w), np.einsum("ncijpq,fcpq->nfij", windows, w))
    assert any(mend["detail"].startswith("deep") and "same work" in mend["detail"] for mend in mended[1])


def test_copies_alone_use_the_buffers_of_each_call(mended):
    given = [random(2, 8, seed=seed) for seed in range(4)]
    results = [mended[0].join.on_device(*pair) for pair in given]  # all alive, so no buffer is used twice
    for pair, result in zip(given, results, strict=True):
        np.testing.assert_array_equal(result, pair.ravel())


def test_vectors_at_an_odd_offset(mended):
    x, w = random(8, 32), random(32, 48)
    padded, part = mended[0].shifted(x, w)
    assert_close(padded, np.pad(x @ w, [(0, 0), (2, 2)], constant_values=1))
    assert_close(part, x @ w[:, 3:19])


def test_a_reduction_that_starts_from_a_slice(mended):
    x, y = random(29, 6), random(32)
    assert_close(mended[0].onto(x, y), y[3:] + x.sum(1))
    assert any(mend["detail"].startswith("onto") and mend["kind"] == "fallback" for mend in mended[1])


def test_vectors_of_an_emulated_type(mended):
    x, y = np.arange(-32, 32) * 1000, random(32, 64)
    assert_close(mended[0].wide(x, y), x * y)


@pytest.mark.parametrize("length", [1, 6, 8, 67])
def test_narrow_tensors_that_end_within_a_word(mended, length):
    x, y = random(length, dtype=np.int8), random(7, dtype=np.int16)
    for result, expected in zip(mended[0].narrow(x, y), (x + x, y * y), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_vectors_of_bytes_and_their_overflow(mended):
    x = random(512, dtype=np.int8)
    larger, is_less = mended[0].bytes(x)
    np.testing.assert_array_equal(larger, np.maximum(x + x, x))
    np.testing.assert_array_equal(is_less, (x + x).view("u1") < x.view("u1"))


def test_f16_on_a_target_without_it(mended):
    x, y = random(4, 64, dtype=np.float16), np.float32([1.0004883, -3e-6, 65519, -0.1, np.inf])
    for result, expected in zip(mended[0].halves(x, y), (x.astype("f4"), y.astype("f2")), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_f64_on_a_target_without_it_is_an_error():
    with pytest.raises(gr.CompileError, match="has no f64"):
        flags = [*BASELINE, "--iree-input-demote-f64-to-f32=false"]
        gr.compile(centred("main", 4, 5).replace("f32", "f64"), rules=[], target="vulkan", flags=flags)


def test_a_subgroup_reduction_over_columns(vulkan):
    module, x = gr.compile(centred("main", 128, 96), rules=[], target="vulkan"), random(128, 96)
    assert "reduction" in [mend.kind for mend in module.report.mends]
    assert_close(module(x), x - x.sum(0))


def test_the_attention_op_with_no_rule(vulkan):
    maps = ("(b, m, k)", "(b, l, k)", "(b, l, n)", "()", "(b, m, l)", "(b, m, n)")
    model = """func.func @main(%q: Q, %k: K, %v: K, %keep: tensor<3x?x9xi1>) -> Q {
      %scale = arith.constant 0.25 : f32
      %y = iree_linalg_ext.attention <indexing_maps = [{}]>
          ins(%q, %k, %v, %scale, %keep : Q, K, K, f32, tensor<3x?x9xi1>) outs(%q : Q) {
      ^bb0(%score: f32):
        iree_linalg_ext.yield %score : f32
      } -> Q
      return %y : Q
    }""".replace("{}", ", ".join(f"affine_map<(b, m, n, k, l) -> {results}>" for results in maps))
    model = model.replace("Q", "tensor<3x?x8xf32>").replace("K", "tensor<3x9x8xf32>")
    module = gr.compile(model, rules=[], target="vulkan")
    q, (k, v), keep = random(3, 5, 8), random(2, 3, 9, 8), random(3, 5, 9) > -0.5
    weights = np.exp(q @ k.mT / 4) * keep
    assert_close(module(q, k, v, keep), weights / weights.sum(-1, keepdims=True) @ v)
    assert module.report.mends[0].kind == "attention"


def test_operators_of_real_models(vulkan):
    assert model_operators.faults(model_operators.OPERATORS[2::8]) == {}


def test_a_sound_program_stays_stock_irees(vulkan, tmp_path):
    (tmp_path / "m.mlir").write_text(centred("odd", 19, 41, axis=1) + centred("even", 96, 128, axis=1) + WIDE + NARROW)
    command = ["iree-compile", "m.mlir", *gr.devices()[1].flags]
    stock, ours = (
        subprocess.run([*command, *more], cwd=tmp_path, capture_output=True, check=True).stdout
        for more in ([], [PLUGIN])
    )
    assert stock == ours


@pytest.mark.parametrize(("seeds", "flags"), [(range(16), []), (range(16, 28), BASELINE)], ids=["device", "baseline"])
def test_random_programs(vulkan, seeds, flags):
    assert faults([Program(seed) for seed in seeds], flags) == {}
