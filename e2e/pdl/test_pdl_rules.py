"""PDL patterns as rules: natives, order, reports, and mistakes that would crash MLIR."""

import re

import numpy as np
import pytest
from iree.compiler import ir
from iree.compiler.dialects import arith, math
from pdl_support import reasons
from support import assert_close, marked_line, random

import iree_graft as gr

T = "tensor<8xf32>"
PROGRAM = f"""
func.func @main(%x: {T}) -> {T} {{
  %n = arith.negf %x : {T}
  %a = math.absf %n : {T}
  %e = math.exp %x : {T}
  %b = math.absf %e : {T}
  %y = arith.addf %a, %b : {T}
  return %y : {T}
}}"""
X = random(8)


@gr.pdl.pattern
def abs_of_neg(p):
    x = p.operand()
    root = p.op(math.AbsFOp, p.op(arith.NegFOp, x))
    with p.rewrite(root):
        p.replace(root, p.op(math.AbsFOp, x))


def on_exp(body, name="on_exp"):
    """A pattern for `exp(x)`, which `body(p, root, x)` finishes."""

    def build(p):
        x = p.operand()
        body(p, p.op("math.exp", x), x)

    return gr.pdl.pattern(name=name)(build)


def rewriting(native):
    def body(p, root, x):
        with p.rewrite(root):
            p.call(native, root)

    return on_exp(body)


def requiring(native, **options):
    def body(p, root, x):
        p.require(native, root, **options)
        with p.rewrite(root):
            p.replace(root, x)

    return on_exp(body)


def test_a_pattern_matches_and_says_why_not(target):
    module = gr.compile(PROGRAM, rules=abs_of_neg, target=target, require="abs_of_neg")
    assert_close(module(X), abs(X) + np.exp(X))
    (entry,) = module.report.rules
    assert (entry.matches, entry.locations) == (1, ["model.mlir:4:8"])
    assert "operand 0 of 'math.absf' comes from math.exp, not from arith.negf" in reasons(module.report)


def test_the_earlier_rule_wins_between_pdl_and_python():
    @gr.rewrite
    def drop_neg(op: arith.NegFOp, rw):
        rw.replace(op, op.operand)

    @gr.rewrite
    def exp_to_neg(op: math.ExpOp, rw):
        rw.replace(op, arith.negf(op.operand))

    assert gr.compile(PROGRAM, rules=[drop_neg, abs_of_neg]).report.matches("abs_of_neg") == 0
    # It also sees what a later rule makes.
    module = gr.compile(PROGRAM, rules=[abs_of_neg, exp_to_neg, drop_neg])
    assert [rule.matches for rule in module.report.rules] == [2, 1, 0]
    assert_close(module(X), 2 * abs(X))


def test_a_long_chain_is_followed_to_its_end():
    chain = "".join(f"%v{n + 1} = arith.negf %v{n} : {T}\n" for n in range(300))
    program = f"func.func @main(%v0: {T}) -> {T} {{\n{chain}%y = math.absf %v300 : {T}\nreturn %y : {T}\n}}"
    module = gr.compile(program, rules=abs_of_neg, phase="start")
    assert module.report.matches("abs_of_neg") == 300
    assert_close(module(X), abs(X))


def test_a_spec_calls_python_with_ranges(tmp_path):
    (spec := tmp_path / "sums.pdl.mlir").write_text("""
    pdl.pattern @never : benefit(1) {
      %all = pdl.operands
      %types = pdl.types
      %sum = pdl.operation "arith.addf"(%all : !pdl.range<value>) -> (%types : !pdl.range<type>)
      pdl.rewrite %sum { pdl.erase %sum }
    }
    pdl.pattern @difference : benefit(2) {
      %operand_types = pdl.types
      %all = pdl.operands : %operand_types
      %types = pdl.types
      %sum = pdl.operation "arith.addf"(%all : !pdl.range<value>) -> (%types : !pdl.range<type>)
      %two = pdl.attribute = 2 : i64
      pdl.apply_native_constraint "are_alike"(%operand_types, %two : !pdl.range<type>, !pdl.attribute)
      pdl.rewrite %sum {
        %swapped = pdl.apply_native_rewrite "backwards"(%all : !pdl.range<value>) : !pdl.range<value>
        %new = pdl.operation "arith.subf"(%swapped : !pdl.range<value>) -> (%types : !pdl.range<type>)
        %values = pdl.results of %new
        pdl.replace %sum with (%values : !pdl.range<value>)
      }
    }
    pdl.pattern : benefit(1) {
      %x = pdl.operand
      %type = pdl.type
      %exp = pdl.operation "math.exp"(%x : !pdl.value) -> (%type : !pdl.type)
      pdl.rewrite %exp with "sine"(%x : !pdl.value)
    }""")

    def are_alike(types: list[ir.Type], count: int) -> bool:
        return types == types[:1] * count

    def backwards(values):
        return values[::-1]

    def sine(rw, op, x):
        rw.replace(op, math.sin(x))

    module = gr.compile(PROGRAM, rules=gr.pdl.load(spec, [are_alike, backwards, sine]))
    assert [(rule.name, rule.matches) for rule in module.report.rules] == [("difference", 1), ("never", 0), ("sums", 1)]
    assert_close(module(X), abs(np.sin(X)) - abs(X))


def test_a_rule_file_gives_a_spec_its_natives(tmp_path):
    (tmp_path / "drop.pdl.mlir").write_text("""pdl.pattern : benefit(1) {
      %x = pdl.operand
      %type = pdl.type
      %exp = pdl.operation "math.exp"(%x : !pdl.value) -> (%type : !pdl.type)
      pdl.rewrite %exp with "bypass"(%x : !pdl.value)
    }""")
    (tmp_path / "rules.py").write_text(
        "import pathlib, iree_graft as gr\n"
        "spec = pathlib.Path(__file__).with_name('drop.pdl.mlir')\n"
        "patterns = gr.pdl.load(spec, {'bypass': lambda op, x, rw: rw.replace(op, x)})\n"
    )
    assert_close(gr.compile(PROGRAM, rules=tmp_path / "rules.py", require="drop")(X), 2 * abs(X))


def test_a_constraints_result_is_matched_and_used():
    def first_input(op: ir.OpView) -> ir.Value | None:
        return op.operation.parent.regions[0].blocks[0].arguments[0]

    def scale(value: ir.Value) -> ir.Attribute:
        return ir.DenseElementsAttr.get_splat(value.type, ir.FloatAttr.get_f32(3))

    @gr.pdl.pattern
    def triple(p):  # |f(argument)|, for any f that takes the function's argument
        inner = p.op("arith.negf", p.operand())
        x = p.require(first_input, inner)
        root = p.op("arith.addf", p.op("math.absf", inner), p.op("math.absf", p.op(None, x)))
        factor = p.require(scale, x)
        with p.rewrite(root):
            p.replace(root, p.op("arith.mulf", x, p.constant(factor)))

    assert_close(gr.compile(PROGRAM, rules=triple, require="triple")(X), 3 * X)
    other = PROGRAM.replace("math.exp %x", "math.exp %n")
    assert "is not what the matched op has" in str(gr.compile(other, rules=triple).report)


def test_every_user_is_tried_for_a_second_root():
    @gr.pdl.pattern
    def twin(p):
        x = p.operand()
        root, other = p.op("math.exp", x), p.op(None, x)
        p.require(lambda op: op.name == "math.cos", other)
        with p.rewrite(root):
            p.replace(root, other)

    program = f"""func.func @main(%x: {T}) -> ({T}, {T}, {T}, {T}) {{
      %a = math.sin %x : {T}
      %b = math.cos %x : {T}
      %c = math.tanh %x : {T}
      %d = math.exp %x : {T}
      return %a, %b, %c, %d : {T}, {T}, {T}, {T}
    }}"""
    assert_close(gr.compile(program, rules=twin)(X)[3], np.cos(X))


def test_a_root_may_be_any_op_or_have_no_results():
    @gr.pdl.pattern
    def unary(p):
        x = p.operand()
        root = p.op(None, x, types=[p.type()])
        p.require(lambda op: op.name != "math.absf", root, negated=True)
        with p.rewrite(root):
            p.replace(root, x)

    def return_negated(op, x, rw):
        rw.require(not rw.find_producer(x, arith.NegFOp), "done")
        rw.update(op, operands={0: arith.negf(x)})

    @gr.pdl.pattern
    def last(p):
        x = p.operand()
        root = p.op("util.return", x)
        with p.rewrite(root):
            p.call(return_negated, root, x)

    assert_close(gr.compile(PROGRAM, rules=[unary, last])(X), X - np.exp(X))


def test_a_pattern_that_gives_up_or_does_nothing_says_so():
    def hesitant(op, rw):
        rw.replace(op, math.sin(op.operand))
        rw.reject("second thoughts")

    def too_small(op, rw):
        rw.require(op.result.type.shape[0] > 100, "too small")

    def only_sines(op: math.SinOp) -> bool:
        return True

    rules = [rewriting(hesitant), rewriting(lambda op: None), requiring(too_small), requiring(only_sines)]
    module = gr.compile(PROGRAM, rules=rules)
    assert_close(module(X), abs(X) + np.exp(X))
    expected = ["second thoughts", "changed nothing", "too small", "must be a SinOp, not 'math.exp'"]
    assert [why in reason for why, reason in zip(expected, reasons(module.report), strict=True)] == [True] * 4
    with pytest.raises(gr.RuleError, match=r"(?s)'on_exp' did not match.*too small"):
        gr.compile(PROGRAM, rules=rules[2], require="on_exp")


def omits_result(op) -> ir.Value:
    return None


def erase_used(p, root, x):
    with p.rewrite(root):
        p.erase(root)


def wrong_count(p, root, x):
    with p.rewrite(root):
        p.replace(root, x, x)


def invalid_op(p, root, x):
    with p.rewrite(root):
        p.replace(root, p.op("math.sin", x, x, types=[T]))


def wrong_operand(p, root, x):
    with p.rewrite(root):
        p.replace(root, p.op("tensor.extract", p.constant("1 : i32")))


def no_such_result(p, root, x):
    with p.rewrite(root):
        p.replace(root, p.result(p.op("math.sin", x), 1))


def twice(p, root, x):
    with p.rewrite(root):
        p.replace(root, x)
        p.erase(root)


def loops(p, root, x):
    with p.rewrite(root):
        p.replace(root, p.op("math.exp", x))


@pytest.mark.parametrize(
    ("make", "subject", "message"),
    [
        (requiring, lambda op: None, "returned None; a constraint returns True or False"),
        (requiring, lambda op: 1, "returned 1; a constraint returns True or False"),
        (requiring, lambda op, rw: rw.erase(op) or True, "must not change the program"),
        (rewriting, lambda op: True, "returned True, and the pattern expects nothing"),
        (rewriting, omits_result, "returned None, and the pattern expects !pdl.value"),
        (rewriting, lambda op: op.erase(), "still uses it"),
        (on_exp, erase_used, "still uses it"),
        (on_exp, wrong_count, "has 1 result(s), and the replacement has 2"),
        (on_exp, invalid_op, "'math.sin' is not valid"),
        (on_exp, wrong_operand, "operand #0 must be ranked tensor"),
        (on_exp, no_such_result, "'math.sin' has no result 1"),
        (on_exp, twice, "already replaced or erased"),
        (on_exp, loops, "still matches after"),
    ],
)
def test_misuse_is_an_error_that_names_this_file(make, subject, message, monkeypatch):
    monkeypatch.setattr("iree_graft._apply.FREE_REWRITES", 200)
    with pytest.raises(gr.RuleError, match=rf"^{re.escape(__file__)}:\d+: rule 'on_exp' failed.*{re.escape(message)}"):
        gr.compile(PROGRAM, rules=make(subject))


def test_an_exception_in_a_native_names_its_line():
    def broken(op):
        return 1 / 0  # here

    with pytest.raises(gr.RuleError, match=f"^{re.escape(marked_line(broken))}: .*ZeroDivisionError"):
        gr.compile(PROGRAM, rules=requiring(broken))


def test_a_kept_op_raises_and_a_rule_can_be_used_again():
    kept = []
    rule = requiring(lambda op: kept.append(op) or True)
    for _ in range(2):
        assert_close(gr.compile(PROGRAM, rules=rule)(X), 2 * abs(X))
    with pytest.raises(RuntimeError, match="invalidated"):
        str(kept[0])
