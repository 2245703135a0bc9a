"""Every pattern rule of `fast` against its pattern, on each target. `make fuzz` does the same with more effort.

The two rules that only move a layout have no pattern; test_convolution.py checks them on networks.
"""

import os

import pytest

import iree_graft as gr
from graft_patterns import FAST


@pytest.mark.parametrize("rule", [rule for rule in FAST if hasattr(rule, "pattern")], ids=lambda rule: rule.name)
def test_rule(rule):
    gr.verify(rule, effort=0.2 * int(os.environ.get("FUZZ_SCALE", "1")) ** 0.5)
