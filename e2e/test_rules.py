"""Rules and passes, and the guard that stands between them and MLIR."""

import numpy as np
import pytest
from iree.compiler import ir
from iree.compiler.dialects import arith, math
from support import assert_close, marked_line, random

import iree_graft as gr
from iree_graft._subject import Subject

PROGRAM = """
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %n = arith.negf %x : tensor<8xf32>
  %a = math.absf %n : tensor<8xf32>
  %e = math.exp %x : tensor<8xf32>
  %b = math.absf %e : tensor<8xf32>
  %y = arith.addf %a, %b : tensor<8xf32>
  return %y : tensor<8xf32>
}"""
X = random(8)


@gr.rewrite
def abs_of_neg(op: math.AbsFOp, rw: gr.Rewriter) -> None:
    inner = rw.producer(op.operand, arith.NegFOp)
    rw.replace(op, math.absf(inner.operand))


def ops_after(*rules, program=PROGRAM):
    """The names of the ops in @main once the rules have run, and the report."""
    names = []

    @gr.ir_pass(on="util.func")
    def look(function):
        names.extend(op.operation.name for op in function.regions[0].blocks[0])

    report = Subject(program).report([*rules, look])
    return names[:-1], report


def test_a_rule_matches_and_says_why_not(target):
    module = gr.compile(PROGRAM, rules=abs_of_neg, target=target)
    assert_close(module(X), abs(X) + np.exp(X))
    (entry,) = module.report.rules
    assert (entry.matches, entry.locations) == (1, ["model.mlir:4:8"])
    assert [(miss.location, miss.reason) for miss in entry.misses if miss.location == "model.mlir:6:8"] == [
        ("model.mlir:6:8", "an operand comes from math.exp, not from arith.negf")
    ]
    assert "arith.negf" not in ops_after(abs_of_neg)[0]


def test_a_rule_that_gives_up_leaves_nothing_behind():
    @gr.rewrite
    def hesitant(op: math.ExpOp | arith.NegFOp, rw):
        rw.replace(op, math.sin(op.operand))
        rw.require(False, "second thoughts")

    names, report = ops_after(hesitant)
    assert names == ops_after()[0]
    assert report.matches("hesitant") == 0
    assert "second thoughts" in str(report)


def test_the_earlier_rule_wins_whatever_the_roots():
    @gr.rewrite
    def drop_neg(op: arith.NegFOp, rw):
        rw.replace(op, op.operand)

    assert ops_after(abs_of_neg, drop_neg)[1].matches("abs_of_neg") == 1
    assert ops_after(drop_neg, abs_of_neg)[1].matches("abs_of_neg") == 0


def test_an_earlier_rule_sees_what_a_later_one_builds():
    @gr.rewrite
    def exp_to_neg(op: math.ExpOp, rw):
        rw.replace(op, arith.negf(op.operand))

    assert ops_after(abs_of_neg, exp_to_neg)[1].matches("abs_of_neg") == 2


def test_a_long_chain_of_rewrites_runs_to_its_end():
    @gr.rewrite
    def count_down(op: math.ExpOp, rw):
        left = op.attributes["left"].value if "left" in op.attributes else 500
        rw.require(left, "done")
        new = math.ExpOp(op.operand)
        new.attributes["left"] = ir.IntegerAttr.get(ir.IndexType.get(), left - 1)
        rw.replace(op, new)

    assert ops_after(count_down)[1].matches("count_down") == 500


def test_handles_stay_good_until_the_rule_returns():
    @gr.rewrite
    def careless(op: math.AbsFOp, rw):
        inner = rw.producer(op.operand, arith.NegFOp)
        rw.erase(inner)
        rw.replace(op, math.absf(inner.operand))
        assert "arith.negf" in str(inner)
        assert op.result.type == inner.result.type

    assert "arith.negf" not in ops_after(careless)[0]


def test_the_bindings_own_way_to_replace_works_too():
    @gr.rewrite
    def by_hand(op: math.ExpOp, rw):
        math.CosOp(op.operand).erase()
        op.result.replace_all_uses_with(math.sin(op.operand))
        op.erase()

    assert_close(gr.compile(PROGRAM, rules=by_hand)(X), abs(X) + abs(np.sin(X)))


def test_update_in_place():
    @gr.rewrite
    def double_left(op: arith.AddFOp, rw):
        rw.require("seen" not in op.attributes, "done")
        rw.update(op, operands={1: op.lhs}, attributes={"seen": ir.UnitAttr.get()})

    assert_close(gr.compile(PROGRAM, rules=double_left)(X), 2 * abs(X))


def test_new_ops_may_use_values_that_come_after_the_root():
    @gr.rewrite
    def look_ahead(op: arith.NegFOp, rw):
        (absolute,) = rw.users(op.result)
        (add,) = rw.users(absolute.result)
        rw.replace(add, arith.subf(op.operand, add.rhs))
        rw.erase(absolute)
        rw.erase(op)

    assert_close(gr.compile(PROGRAM, rules=look_ahead)(X), X - np.exp(X))


KEPT = []
MISUSES = []


def misuse(message):
    return lambda function: MISUSES.append(pytest.param(function, message, id=function.__name__))


@misuse("it returned 1")
def returns_an_int(op, rw):
    return 1


@misuse("it returned True")
def returns_true(op, rw):
    rw.replace(op, op.operand)
    return True


@misuse("ZeroDivisionError")
def raises(op, rw):
    rw.replace(op, math.sin(op.operand))
    print(1 / 0)  # here


@misuse("SystemExit")
def exits(op, rw):
    raise SystemExit(0)  # here


@misuse("still uses it")
def erases_with_uses_left(op, rw):
    rw.erase(op)


@misuse("still uses it")
def erases_through_the_bindings(op, rw):
    op.operation.erase()


@misuse("cannot detach")
def detaches(op, rw):
    op.detach_from_parent()  # here


@misuse("1 result(s), and the replacement has 2")
def too_many_values(op, rw):
    rw.replace(op, [op.operand, op.operand])  # here


@misuse("1 result(s), and the replacement has 0")
def too_few_values(op, rw):
    rw.replace(op, [])  # here


@misuse("expected a value or an op, not None")
def replaces_by_none(op, rw):
    rw.replace(op, None)  # here


@misuse("cannot stand for one of type tensor<8xf32>")
def wrong_type(op, rw):
    rw.replace(op, arith.constant(ir.F32Type.get(), 1.0))  # here


@misuse("already replaced")
def replaces_twice(op, rw):
    rw.replace(op, op.operand)
    rw.erase(op)  # here


@misuse("itself replaced")
def replaces_by_itself(op, rw):
    rw.replace(op, op.result)


@misuse("not defined before")
def uses_what_it_replaces(op, rw):
    rw.replace(op, math.sin(op.result))


@misuse("not defined before")
def uses_a_later_value(op, rw):
    rw.replace(op, rw.users(rw.users(op.result)[0].result)[0].result)


@misuse("'math.sin' is not valid")
def builds_an_invalid_op(op, rw):
    rw.replace(op, ir.Operation.create("math.sin", [op.result.type], [op.operand, op.operand]))


@misuse("there is no op 'my.own'")
def builds_an_unknown_op(op, rw):
    rw.replace(op, ir.Operation.create("my.own", [op.result.type], [op.operand]))


@misuse("without rw.replace")
def changes_uses_and_tells_nobody(op, rw):
    op.result.replace_all_uses_with(math.sin(op.operand))


@misuse("without rw.replace")
def changes_an_operand_and_tells_nobody(op, rw):
    op.operands[0] = op.result


@misuse("ends its block")
def erases_the_return(op, rw):
    rw.erase(list(op.operation.block)[-1])  # here


@misuse("contains the rule's root")
def erases_the_function(op, rw):
    op.parent.erase()  # here


@misuse("still matches after")
def loops(op, rw):
    rw.replace(op, math.exp(op.operand))


@misuse("still matches after")
def grows(op, rw):
    rw.replace(op, math.exp(math.exp(op.operand)))


@misuse("still matches after")
def updates_forever(op, rw):
    rw.update(op, attributes={"again": ir.UnitAttr.get()})


@misuse("invalidated")
def keeps_an_op(op, rw):
    KEPT.append(op)
    print(KEPT[0].operands[0])  # here
    rw.replace(op, math.exp(op.operand))


@misuse("has already returned")
def keeps_the_rewriter(op, rw):
    KEPT.append(rw)
    KEPT[0].replace(op, math.exp(op.operand))  # here


@pytest.mark.parametrize(("function", "message"), MISUSES)
def test_misuse_is_an_error_that_names_the_rule_and_the_op(function, message, monkeypatch):
    monkeypatch.setattr("iree_graft._apply.FREE_REWRITES", 200)  # the next test meets the real limit
    KEPT.clear()
    with pytest.raises(gr.RuleError) as caught:
        gr.compile(PROGRAM, rules=gr.rewrite(root="math.exp")(function))
    text = str(caught.value)
    assert text.startswith(marked_line(function) + ":")
    assert f"rule '{function.__name__}' failed on 'math.exp' at model.mlir:5:8" in text
    assert message in text


def test_two_rules_that_undo_each_other():
    there = gr.rewrite(root="math.exp", name="there")(lambda op, rw: rw.replace(op, math.sin(op.operand)))
    back = gr.rewrite(root="math.sin", name="back")(lambda op, rw: rw.replace(op, math.exp(op.operand)))
    with pytest.raises(gr.RuleError, match="still matches after"):
        gr.compile(PROGRAM, rules=[there, back])


def test_an_interrupt_is_not_swallowed():
    @gr.rewrite(root="math.exp")
    def interrupted(op, rw):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gr.compile(PROGRAM, rules=interrupted)


def test_bad_declarations():
    with pytest.raises(gr.RuleError, match="annotate 'op' with an op class"):
        gr.rewrite(lambda op, rw: None)
    with pytest.raises(gr.RuleError, match=r"expected <lambda>\(op, rw\)"):
        gr.rewrite(root="math.exp")(lambda op: None)
    with pytest.raises(gr.RuleError, match="'linalg' is not a phase"):
        gr.ir_pass(phase="linalg")(lambda module: None)
    with pytest.raises(gr.RuleError, match=r"'math\.epx', and there is no such op"):
        gr.compile(PROGRAM, rules=gr.rewrite(root="math.epx")(lambda op, rw: None))
    with pytest.raises(gr.RuleError, match="pipeline 'no-such-pass' failed"):
        gr.compile(PROGRAM, rules=gr.pipeline("no-such-pass"))


def test_require():
    gr.compile(PROGRAM, rules=abs_of_neg, require="abs_of_neg")
    with pytest.raises(gr.RuleError, match=r"(?s)'abs_of_neg' did not match.*not from arith\.negf"):
        gr.compile(PROGRAM.replace("arith.negf", "math.sin"), rules=abs_of_neg, require="abs_of_neg")
    with pytest.raises(gr.UsageError, match="did you mean 'abs_of_neg'"):
        gr.compile(PROGRAM, rules=abs_of_neg, require="abs_neg")


def test_a_pass_can_follow_every_phase():
    marks = {
        "start": "func.func", "input": "util.func", "abi": "hal.tensor.import", "preprocessing": "util.global",
        "global-optimization": "linalg.generic", "dispatch-creation": "flow.dispatch.workgroups",
        "flow": "flow.executable", "stream": "stream.executable", "executable-sources": "hal.executable",
        "executable-configurations": "hal.executable", "executable-targets": "llvm.func",
        "hal": "hal.executable.binary", "vm": "vm.module", "end": "vm.module",
    }  # fmt: skip
    passes = [gr.ir_pass(on=name, phase=phase, name=phase)(lambda op: None) for phase, name in marks.items()]
    module = gr.compile(PROGRAM, rules=passes[::-1])
    assert [(entry.phase, entry.matches > 0) for entry in module.report.rules] == [(phase, True) for phase in marks]
    assert_close(module(X), abs(X) + np.exp(X))


def test_upstream_passes_run_among_the_rules():
    @gr.rewrite
    def on_scalars(op: math.ExpOp, rw):
        rw.require(isinstance(op.result.type, ir.F32Type), "it is on tensors")
        rw.replace(op, math.cos(op.operand))

    module = gr.compile(PROGRAM, rules=[gr.pipeline("util.func(convert-elementwise-to-linalg)"), on_scalars])
    assert_close(module(X), abs(X) + abs(np.cos(X)))


def test_a_pass_may_erase_ops_that_it_still_holds():
    @gr.ir_pass(on=(arith.NegFOp, math.AbsFOp))
    def strip(op):
        op.result.replace_all_uses_with(op.operand)
        same = op.result.owner
        op.erase()
        assert same.operation.name == op.operation.name

    assert_close(gr.compile(PROGRAM, rules=strip)(X), X + np.exp(X))


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda op: op.erase(), "still uses it"),
        (lambda op: op.detach_from_parent() and None, "erased or detached"),
        (lambda op: op.result.set_type(ir.F32Type.get()), "it left invalid IR"),
        (lambda op: op.parent.parent.erase(), "it is the module"),
        (lambda op: 0, "it returned 0"),
    ],
)
def test_misuse_in_a_pass(action, message):
    with pytest.raises(gr.RuleError, match=rf"test_rules\.py:\d+: pass '<lambda>' failed on 'math.exp'.*{message}"):
        gr.compile(PROGRAM, rules=gr.ir_pass(on="math.exp")(action))
