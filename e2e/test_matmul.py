"""The matmuls of `fast` whose weights are arguments, in every layout, against NumPy."""

import dataclasses

import numpy as np
import pytest
from support import assert_close, random
from test_attention import CASES as ATTENTION

import iree_graft as gr
from graft_patterns import attention_cpu, definitions, matmul_cpu, matmul_unpacked


def program(name, spec, sizes, dynamic=""):
    """`init + einsum(spec, x, w)`, as a contraction into its third argument."""
    operands = spec.replace("->", ",").split(",")
    loops = ", ".join(dict.fromkeys(operands[2] + "k"))
    x, w, y = (f"tensor<{''.join('?x' if a in dynamic else f'{sizes[a]}x' for a in axes)}f32>" for axes in operands)
    maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(axes)})>" for axes in operands)
    return f"""func.func @{name}(%x: {x}, %w: {w}, %init: {y}) -> {y} {{
      %y = linalg.contract indexing_maps = [{maps}] ins(%x, %w : {x}, {w}) outs(%init : {y}) -> {y}
      return %y : {y}
    }}"""


def check(function, spec, sizes):
    operands = spec.replace("->", ",").split(",")
    x, w, init = (random(*map(sizes.get, axes), seed=seed) for seed, axes in enumerate(operands))
    assert_close(function(x, w, init), init + np.einsum(spec, x, w, dtype=float))


CASES = {
    "matvec": ("mk,k->m", {"m": 301, "k": 77}),
    "matvec_transposed": ("km,k->m", {"m": 1901, "k": 19}),
    "vecmat": ("k,kn->n", {"n": 64, "k": 5}),
    "few_rows": ("mk,kn->mn", {"m": 7, "n": 1700, "k": 23}),
    "few_rows_deep": ("bmk,bkn->bmn", {"b": 2, "m": 2, "n": 4203, "k": 131}),
    "few_rows_transposed": ("mk,nk->mn", {"m": 5, "n": 39, "k": 43}),
    "few_columns": ("bmk,bkn->bmn", {"b": 3, "m": 50, "n": 3, "k": 20}),
    "both_transposed": ("km,nk->mn", {"m": 230, "n": 37, "k": 300}),
    "shared_left": ("mk,bkn->bmn", {"b": 2, "m": 19, "n": 290, "k": 150}),
    "dynamic": ("mk,kn->mn", {"m": 1, "n": 1, "k": 1}, "mnk"),
    "dynamic_transposed": ("mk,nk->mn", {"m": 1, "n": 1, "k": 1}, "mnk"),
}


@pytest.fixture(scope="module")
def module(target):
    module = gr.compile("".join(program(name, *case) for name, case in CASES.items()), target=target)
    assert module.report.matches("linear") == len(CASES)
    return module


@pytest.mark.parametrize("name", CASES)
def test_against_numpy(module, name):
    check(module[name], *CASES[name][:2])


@pytest.mark.parametrize("name", ["dynamic", "dynamic_transposed"])
def test_one_kernel_serves_every_size(module, name):
    generator = np.random.default_rng(0)
    for rows in (*range(1, 15), 47, 230):
        for columns, depth in generator.choice([1, 3, 8, 17, 64, 131, 600], (3, 2)):
            check(module[name], CASES[name][0], {"m": rows, "n": columns, "k": depth})


@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 32), (64, 32)], ids=["NEON", "AVX-512"])
def test_the_tiles_of_other_processors(vector_bytes, registers):
    """LLVM splits vectors that are too wide for this machine, so their schedules run here too."""

    def other(rw):
        return dataclasses.replace(rw.target, vector_bytes=vector_bytes, vector_registers=registers)

    @definitions.linear.replace_with
    def product(x, w, epilogue, rw):
        kernel = matmul_cpu if isinstance(w.shape[2], int) else matmul_unpacked
        return kernel.multiply(x, w, epilogue, other(rw))

    @definitions.attention.replace_with
    def attention(q, k, v, bias, keep, causal, zero_nan, scale, rw):
        return attention_cpu.attend(q, k, v, scale, bias, keep, causal, zero_nan, other(rw))

    specs = {"packed": ("mk,kn->mn", "m"), "given": ("mk,kn->mn", "mn"), "transposed": ("mk,nk->mn", "mn")}
    text = "".join(program(name, spec, {"n": 150, "k": 141}, dynamic) for name, (spec, dynamic) in specs.items())
    module = gr.compile(text + ATTENTION["dynamic"].program("attend"), rules=[attention, product])
    assert (module.report.matches("linear"), module.report.matches("attention")) == (3, 1)
    for rows in (1, 7, 8, 13, 215):
        for name, (spec, _) in specs.items():
            check(module[name], spec, {"m": rows, "n": 150, "k": 141})
        case = dataclasses.replace(ATTENTION["dynamic"], queries=rows)
        assert_close(module.attend(*case.inputs()), case.expected(*case.inputs()))
