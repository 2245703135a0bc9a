"""A pattern finds each spelling of its mathematics, and never changes what a program computes."""

import re

import numpy as np
import programs
import pytest
from support import assert_close
from support import dense as literal

import iree_graft as gr
from graft_patterns import definitions
from iree_graft import Tensor, f32

M, N, K = gr.dims("M N K")


@gr.pattern
def dense(x: Tensor[f32, M, K], w: Tensor[f32, K, N], b: Tensor[f32, N]) -> Tensor[f32, M, N]:
    return x @ w + b


PATTERNS = [definitions.attention, definitions.layer_norm, definitions.softmax, definitions.gelu, dense]


RULES = [pattern.replace_with(pattern) for pattern in PATTERNS]


def with_constant_inputs(program):
    """Then a match becomes the pattern's value by NumPy, and leaves IREE nothing to compile."""
    head, _, body = program.source.partition("\n")
    lines = [f"{x.name} = arith.constant {literal(x.array.astype(np.float32))} : {x.type}" for x in program.inputs]
    return "\n".join([re.sub(r"\(.*?\)", "()", head, count=1), *lines, body])


@pytest.mark.parametrize("kind", programs.KINDS)
def test_every_spelling_matches(kind):
    cases = [programs.make(kind, f"f{seed}", seed) for seed in range(12)]
    module = gr.compile("".join(map(with_constant_inputs, cases)), rules=RULES)
    assert module.report.matches(kind.__name__) == len(cases), module.report
    for case in cases:
        assert_close(module[case.name](), case.results[0].array)


def test_a_program_with_one_thing_changed_is_still_computed_as_written(target):
    cases = [case for seed, kind in enumerate(programs.KINDS) for case in programs.mutants(kind, seed)]
    cases = cases[target == "cpu" :: 2]
    module = gr.compile("".join(case.source for case in cases), rules=RULES, target=target)
    assert sum(rule.matches for rule in module.report.rules) > 3  # some changes, such as of a scale, leave a match
    for case in cases:
        result = module[case.name](*(x.array.astype(np.float32) for x in case.inputs))
        assert_close(result, case.results[0].array, 1e-3 if "f16" in case.change else 2e-5)
