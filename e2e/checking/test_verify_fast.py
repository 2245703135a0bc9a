"""Every rule of `fast` against its pattern, on each target. `make fuzz` does the same with more effort."""

import pytest

import iree_graft as gr
from graft_patterns import FAST


@pytest.mark.parametrize("rule", FAST, ids=lambda rule: rule.name)
def test_rule(rule):
    gr.verify(rule, effort=0.4)
