"""Mistakes in a spec or a builder are found before the pattern is used."""

import re

import pytest
from iree.compiler import ir
from pdl_support import KERNELS, NEGATE, run
from support import CPU_FLAGS, marked_line

import iree_graft as gr

GOOD = NEGATE.read_text()
REWRITE = "  pdl.rewrite %negation {"
PROGRAM = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.negf %x {elements = 4 : i32} : tensor<4xf32>
  return %y : tensor<4xf32>
}"""


def constrained(line):
    return GOOD.replace(REWRITE, f"  {line}\n{REWRITE}")


def constraint(call):
    return constrained(f"pdl.apply_native_constraint {call}")


BAD = {
    "syntax": (GOOD.replace("%type = pdl.type", "%type = = pdl.type"), 4, "invalid PDL"),
    "cut short": (GOOD.split("\n  %input")[0], 2, "invalid PDL"),
    "empty": ("", 1, "there is no pdl.pattern"),
    "a model": (PROGRAM, 1, "holds only patterns, and this is 'func.func'"),
    "op": (GOOD.replace("arith.negf", "arith.neg"), 6, "no op 'arith.neg'; did you mean 'arith.negf'?"),
    "far op": (GOOD.replace("arith.negf", "linalg.matmultiply"), 6, "did you mean 'linalg.matmul'?"),
    "torch op": (GOOD.replace("arith.negf", "torch.aten.rleu"), 6, "did you mean 'torch.aten.relu'?"),
    "built op": (GOOD.replace("arith.constant", "arith.constnt"), 8, "did you mean 'arith.constant'?"),
    "rewrite": (GOOD.replace("FlowDispatch", "Dispatch"), 14, "did you mean 'rewriteAsFlowDispatch'?"),
    "constraint": (
        constraint('"checkElementType"(%type, %type : !pdl.type, !pdl.type)'),
        7,
        "did you mean 'checkTensorElementType'?",
    ),
    "count": (constraint('"checkTensorElementType"(%type : !pdl.type)'), 7, "takes (tensor, element), and is given 1"),
    "kind": (
        constraint('"checkTensorElementType"(%input, %type : !pdl.value, !pdl.type)'),
        7,
        "'tensor' of 'checkTensorElementType' is a !pdl.type, and is given a !pdl.value",
    ),
    "result": (
        constrained('%r = pdl.apply_native_constraint "hasOneUse"(%input : !pdl.value) : !pdl.type'),
        7,
        "'hasOneUse' returns (), and the call declares (!pdl.type)",
    ),
    "unbound": (
        constrained('%v = pdl.operand\n  pdl.apply_native_constraint "hasOneUse"(%v : !pdl.value)'),
        7,
        "nothing gives it a value",
    ),
    "apart": (
        constrained(
            '%other = pdl.operation "math.exp"\n  pdl.apply_native_constraint "isRelu"(%other : !pdl.operation)'
        ),
        2,
        "connected component",
    ),
    "name": (GOOD.replace('= "negate"', "= 7 : i32"), 9, "must be a string, not 7 : i32"),
    "idle": (GOOD.split(REWRITE)[0] + REWRITE + "\n%t = pdl.type : f32\n}}", 7, "replaces and erases nothing"),
}


@pytest.mark.parametrize("mistake", BAD)
def test_a_bad_spec_names_its_line(mistake, tmp_path):
    text, line, message = BAD[mistake]
    (spec := tmp_path / "bad.pdl.mlir").write_text(text)
    with pytest.raises(gr.RuleError, match=f"^{re.escape(str(spec))}:{line}: .*{re.escape(message)}"):
        gr.pdl.load(spec)


@pytest.mark.parametrize(
    ("old", "new", "line", "nearest"),
    [("FlowDispatch", "Dispatch", 14, "rewriteAsFlowDispatch"), ('"negate"', '"negat"', 14, "negate")],
)
def test_the_compiler_exits_with_1(old, new, line, nearest, tmp_path):
    (spec := tmp_path / "bad.pdl.mlir").write_text(GOOD.replace(old, new))
    (model := tmp_path / "model.mlir").write_text(PROGRAM)
    flags = [f"--iree-load-plugin={gr.plugin_path()}", f"--graft-rules={spec}", f"--graft-kernels={KERNELS}"]
    done = run("iree-compile", *flags, *CPU_FLAGS, model, "-o", tmp_path / "model.vmfb")
    assert done.returncode == 1
    assert f"{spec}:{line}" in done.stderr
    assert f"did you mean '{nearest}'?" in done.stderr
    assert not (tmp_path / "model.vmfb").exists()


def test_a_missing_file_or_pattern():
    with pytest.raises(gr.UsageError, match="there is no PDL spec absent"):
        gr.compile(PROGRAM, rules="absent.pdl.mlir")
    with pytest.raises(gr.UsageError, match="has no pattern 'negat'; did you mean 'negate'"):
        gr.compile(PROGRAM, rules=f"{NEGATE}:negat")


def takes_a_type(type_: ir.Type) -> bool:
    return True


def no_rewrite(p):
    p.op("math.exp", p.operand())


def misspelled(p):
    root = p.op("math.exq", p.operand())  # here
    with p.rewrite(root):
        p.erase(root)


def not_a_variable(p):
    p.op("math.exp", 1.0)  # here


def bad_type(p):
    p.operand("tensor<")  # here


def wrong_kind(p):
    root = p.op("math.exp", p.operand())
    p.require(takes_a_type, root)  # here
    with p.rewrite(root):
        p.erase(root)


def outside_the_rewrite(p):
    root = p.op("math.exp", p.operand())
    p.erase(root)  # here
    with p.rewrite(root):
        p.erase(root)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (no_rewrite, "must end with"),
        (misspelled, "did you mean 'math.exp'"),
        (not_a_variable, "expected a variable of the pattern"),
        (bad_type, "Unable to parse type"),
        (wrong_kind, "is a !pdl.type, and is given a !pdl.operation"),
        (outside_the_rewrite, "expects parent op 'pdl.rewrite'"),
    ],
)
def test_a_bad_builder_names_its_line(build, message):
    with pytest.raises(gr.RuleError, match=f"^{re.escape(marked_line(build))}: .*{re.escape(message)}"):
        gr.pdl.pattern(build)
