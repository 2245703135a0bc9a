"""Compiles and runs the programs of lit_tests/upstream: upstream's passes and a Python rule in one pipeline."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from iree.compiler import ir, passmanager
from numpy.lib.stride_tricks import sliding_window_view

import iree_graft as gr

PROGRAMS = Path(__file__).parents[2] / "lit_tests" / "upstream"
RULES = runpy.run_path(str(PROGRAMS / "Inputs" / "rules.py"))
IN_KERNELS = "stream.executable(builtin.module(func.func({})))"
LOWER_VECTORS = (
    f"transform-preload-library{{transform-library-paths={PROGRAMS / 'Inputs' / 'lower_vectors.mlir'}}},"
    + IN_KERNELS.format("transform-interpreter")
)


def build(program, steps, target, **options):
    """A string among `steps` is a rule's name if there is such a rule, which must then match, or else a pipeline."""
    rules = [RULES[step] if step in RULES else gr.pipeline(step) for step in steps]
    required = [step for step in steps if step in RULES]
    module = gr.compile(PROGRAMS / program, rules=rules, require=required, target=target, **options)
    assert module.report.notes == []
    return module


def numbers(*shape, dtype=np.float32):
    """Small integers, so that every sum below is exact."""
    limit = 128 if dtype == np.int8 else 9
    return np.random.default_rng(shape).integers(-limit, limit, shape).astype(dtype)


def convolution(x, w, b):
    windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))[:, ::2, ::2]
    return np.einsum("nhwcij,fijc->nhwf", windows, w) + b


def depthwise(x, w, b):
    return np.einsum("nhwcij,ijcm->nhwcm", sliding_window_view(x, (2, 2), (1, 2)), w).reshape(1, 4, 4, 6) + b


def pooling(x):
    blocks = x.reshape(1, 2, 2, 3, 2, 3)
    return blocks.max((2, 4)), blocks.mean((2, 4))


def resize(x):
    weights = np.array([[2, 0, 0], [1, 1, 0], [0, 2, 0], [0, 1, 1], [0, 0, 2]]) / 2
    return np.einsum("ai,bj,nijc->nabc", weights, weights, x)


def quantized(a, b):
    wide = (a.astype(np.int64) - 3) @ (b.astype(np.int64) + 5)
    return np.clip((wide * 3 + 512) // 1024 + 7, -128, 127)


TOSA = {
    "rule": (np.abs, [numbers(3, 5)]),
    "convolution": (convolution, [numbers(1, 5, 5, 3), numbers(2, 3, 3, 3), numbers(2)]),
    "depthwise": (depthwise, [numbers(1, 5, 5, 3), numbers(2, 2, 3, 2), numbers(6)]),
    "pooling": (pooling, [numbers(1, 4, 6, 3)]),
    "matmul": (np.matmul, [numbers(2, 3, 5), numbers(2, 5, 4)]),
    "argmax": (lambda x: x.argmax(1), [numbers(3, 7)]),
    "reductions": (lambda x: (x.sum(1, keepdims=True), x.min(0, keepdims=True)), [numbers(3, 7)]),
    "table": (lambda x, table: table[x.astype(int) + 128], [numbers(12, dtype=np.int8), numbers(256, dtype=np.int8)]),
    "resize": (resize, [numbers(1, 3, 3, 2)]),
    "tile": (lambda x: np.tile(x, (3, 2)), [numbers(2, 3)]),
    "quantized": (quantized, [numbers(1, 4, 8, dtype=np.int8), numbers(1, 8, 4, dtype=np.int8)]),
}


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "flattened"])
def tosa(request, target):
    return build("tosa.mlir", ["tosa_abs_of_negate"], target, flatten=request.param)


@pytest.mark.parametrize("name", TOSA)
def test_tosa(tosa, name):
    reference, inputs = TOSA[name]
    np.testing.assert_equal(getattr(tosa, name)(*inputs), reference(*inputs))


def test_linalg(target):
    module = build("linalg.mlir", ["linalg-fold-unit-extent-dims,linalg-fuse-elementwise-ops", "abs_of_neg"], target)
    assert module.report.matches("abs_of_neg") == 2
    x, line, row = numbers(3, 5), numbers(12), numbers(1, 6)
    np.testing.assert_array_equal(module.fusion_with_index(x), 2 * (np.abs(x) + np.arange(5)).T)
    np.testing.assert_array_equal(module.reshape_folding(line), np.abs(line).reshape(3, 4))
    np.testing.assert_array_equal(module.unit_dimension(row), row * np.arange(6))


def test_vector(target):
    module = build("vector.mlir", [LOWER_VECTORS, "vector_abs_of_neg"], target, flatten=True)
    x = numbers(4, 4)
    for count in (1, 3):
        some = np.where(np.arange(4) < count, x[0], -1)
        expected = [*x[:, 1:].T, *[[*x[2, 1:], -1]] * 2, some, some, np.abs(x[:, 1:].sum(1))]
        np.testing.assert_array_equal(module.main(x, numbers(count)), expected)


def test_affine_vectorization(target):
    vectorize = "affine-super-vectorize{virtual-vector-size=4 test-fastest-varying=0 vectorize-reductions}"
    steps = [IN_KERNELS.format(vectorize), "vector_abs_of_neg"]
    module = build("affine.mlir", steps, target, flatten=True)
    x = numbers(3, 10)
    np.testing.assert_array_equal(module.main(x), np.abs(x).sum(1))


def test_affine_parallelization():
    """On CPU only: the SPIR-V backend has no lowering for a parallel loop with a reduction."""
    steps = ["abs_of_neg", IN_KERNELS.format("affine-parallelize{parallel-reductions}")]
    module = build("affine.mlir", steps, "cpu", flatten=True)
    x = numbers(3, 10)
    np.testing.assert_array_equal(module.main(x), np.abs(x).sum(1))


def test_control_flow(target):
    # Nothing provides the `settings` functions, so the module loads only if their branches are gone.
    module = build("control_flow.mlir", ["pin_mode", "canonicalize,symbol-dce"], target, phase="start")
    x = numbers(4)
    np.testing.assert_array_equal(module.pinned_if(x), x * x)
    np.testing.assert_array_equal(module.pinned_switch(x), x + x)
    for selector, expected in [(0, x), (1, -x), (5, x)]:
        np.testing.assert_array_equal(module.open_switch(x, np.array(selector, np.int32)), expected)


def test_narrow_storage_and_push_constants(target):
    module = build("spirv.mlir", ["abs_of_neg"], target)
    flags, data = numbers(8) > 0, numbers(8, dtype=np.int8)
    for invert, small, large, scale in [(0, -100, 30000, -9), (1, 5, -30000, 9)]:
        y, signs = module.main(flags, data, np.array([invert, small, large, scale], np.int32))
        expected = np.where(flags != invert, data.astype(int) + small, large + abs(scale))
        np.testing.assert_array_equal(y, expected)
        np.testing.assert_array_equal(signs, expected < 0)


@pytest.mark.parametrize(
    "name",
    [
        "async-parallel-for",
        "convert-vector-to-llvm",
        "convert-vector-to-scf",
        "finalize-memref-to-llvm",
        "linalg-detensorize",
        "lower-vector-mask",
        "lower-vector-multi-reduction",
        "sparsification",
        "tosa-to-linalg-named",
        "tosa-to-scf",
    ],
)
def test_the_wheel_lacks_what_the_docs_say(name):
    assert f"`{name}`" in (PROGRAMS.parents[1] / "docs" / "graft-opt.md").read_text()
    with ir.Context(), pytest.raises(ValueError, match="does not refer to a registered pass"):
        passmanager.PassManager("any").add(name)
