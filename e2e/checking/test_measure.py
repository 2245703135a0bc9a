"""`graft explain`, `bench` and `tune`."""

import json
import subprocess

import numpy as np
import pytest
from support import CPU_FLAGS, random

import iree_graft as gr

MODEL = """func.func @main(%x: tensor<?xf32>, %small: tensor<4xf32>) -> (tensor<?xf32>, tensor<4xf32>) {
  %a = arith.negf %x : tensor<?xf32>
  %b = arith.negf %a : tensor<?xf32>
  %c = math.erf %small : tensor<4xf32>
  %d = arith.negf %c : tensor<4xf32>
  return %b, %d : tensor<?xf32>, tensor<4xf32>
}"""

# The kernel wastes `waste` steps on each element, so which candidate is fastest is known.
RULES = """
import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, f32

N = gr.dims("N")

@gr.kernel
def negate(x: Tensor[f32, N], y: Out[f32, N], waste: int = gr.tunable(2000, 0, -1, 1, 2)) -> None:
    assert waste >= 0
    for i in gl.parallel(N - (waste == 1)):  # 1 loses the tail
        v = x[i]
        for _ in range(waste // 100 * 100):
            v = gl.sin(v)
        y[i] = gl.where(v > 1e30, v, -x[i] * (1 + (waste == 2)))

@gr.rewrite(root="arith.negf", phase="start")
def negation(op, rw):
    rw.require(str(op.result.type) == "tensor<?xf32>", "its size is static")
    rw.replace(op, negate(op.operand))
"""
INPUTS = ["--input=2000xf32=random", "--input=random"]
QUICK = {"rounds": 3, "seconds": 0.01}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (tmp_path / "model.mlir").write_text(MODEL)
    (tmp_path / "rules.py").write_text(RULES)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def graft(*arguments, status=0):
    done = subprocess.run(["graft", *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_explain_says_where_a_rule_matched_and_why_it_did_not(folder):
    text = graft("explain", "model.mlir", "--rules=rules.py")
    assert "matched at model.mlir:2:8, model.mlir:3:8" in text
    assert "left 1 op: its size is static\n    at model.mlir:5:8" in text
    assert "tunable negate(N=?): waste=2000 (default)" in text


def test_the_profile_traces_each_dispatch_to_the_model(folder, target):
    found = json.loads(graft("explain", "model.mlir", "--rules=rules.py", f"--target={target}", "--json", *INPUTS))
    assert [(rule["name"], rule["matches"]) for rule in found["rules"]] == [("negation", 2)]
    slow, quick = found["profile"]["dispatches"]
    assert (slow["kernel"], slow["rule"], slow["calls"]) == ("negate", "negation", 2)
    assert slow["locations"] == ["model.mlir:2:8", "model.mlir:3:8"]
    assert (quick["kernel"], quick["calls"], quick["ops"]) == (None, 1, ["erf", "negf"])
    assert "model.mlir:5:8" in quick["locations"]
    assert 0.05 < slow["milliseconds"] / found["profile"]["milliseconds"] < 20  # in the same unit


def test_bench_times_both_and_refuses_wrong_results(folder):
    found = json.loads(
        graft("bench", "model.mlir", "--rules=rules.py", "--rounds=2", "--seconds=.01", "--json", *INPUTS)
    )
    assert found["matches"] == {"negation": 2}
    assert found["speedup"] == min(found["stock"]) / min(found["grafted"]) < 0.5

    @gr.rewrite(root="math.erf")
    def dropped(op, rw):
        rw.replace(op, op.operand)

    with pytest.raises(gr.VerifyError, match="result 1 has 4 of 4 elements wrong"):
        gr.bench(MODEL, rules=dropped, inputs=[random(5), random(4)], **QUICK)
    with pytest.raises(gr.UsageError, match="dynamic sizes, so give its inputs"):
        gr.bench(MODEL, rules=[])


def test_tune_finds_the_fastest_right_candidate_and_compiles_use_it(folder):
    gr.Tuning({("another target", "other()"): {"tile": 4}}).save("tuning.json")
    inputs = [random(2000), random(4)]
    tuned = gr.tune("model.mlir", "tuning.json", rules="rules.py", inputs=inputs, **QUICK)
    dropped = {candidate.values["waste"]: candidate.dropped for candidate in tuned.candidates if candidate.dropped}
    assert set(dropped) == {-1, 1, 2}
    assert "assert" in dropped[-1] and "never written" in dropped[1] and "wrong" in dropped[2]
    assert tuned.after < tuned.before
    assert list(gr.Tuning.load("tuning.json").values.values()) == [{"tile": 4}, {"waste": 0}]

    module = gr.compile("model.mlir", rules="rules.py", tuning="tuning.json")
    assert [(choice.value, choice.is_tuned) for choice in module.report.choices] == [(0, True)]
    np.testing.assert_array_equal(module(*inputs)[0], inputs[0])
    command = ["iree-compile", f"--iree-load-plugin={gr.plugin_path()}", "--graft-rules=rules.py", "model.mlir"]
    command += [*CPU_FLAGS, "--graft-tuning=tuning.json", "--graft-report=report.json"]
    first, second = (subprocess.run(command, capture_output=True, check=True).stdout for _ in range(2))
    assert first == second
    assert json.loads((folder / "report.json").read_text())["choices"][0]["value"] == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "cannot read"),
        ("[]", "not a file that `graft tune` wrote"),
        ('{"format": "iree-graft tuning", "version": 2}', "has version 2"),
        ('{"format": "iree-graft tuning", "version": 1, "targets": {"cpu": 3}}', "damaged"),
    ],
)
def test_a_bad_tuning_file_is_refused_and_kept(folder, text, message):
    (folder / "tuning.json").write_text(text)
    with pytest.raises(gr.UsageError, match=message):
        gr.tune("model.mlir", "tuning.json", rules="rules.py")
    assert (folder / "tuning.json").read_text() == text


def test_a_tuned_value_must_be_among_the_choices():
    @gr.rewrite(root="math.erf")
    def choosing(op, rw):
        gr.choose("tile", [(2, 4), (4, 4)], N=op.result.type.shape[0])
        rw.replace(op, op.operand)

    (choice,) = gr.compile(MODEL, rules=choosing).report.choices
    assert (choice.site, choice.value) == ("tile(N=4)", (2, 4))
    with pytest.raises(gr.GraftError, match="not one of"):
        gr.compile(MODEL, rules=choosing, tuning=gr.Tuning({(choice.target, choice.site): {"tile": [8, 8]}}))
