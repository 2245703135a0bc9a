"""PDL rules beside stock IREE: the same bytes when nothing matches, and exported specs."""

import json
import sys

import numpy as np
import pytest
from pdl_support import MLP, NEGATE, TRANSPOSED, product, run
from support import CPU_FLAGS, assert_close, random

import iree_graft as gr

RULES = """
import iree_graft as gr
from pdl_support import any_matmul

@gr.pdl.pattern
def sine(p):
    x = p.operand()
    root = p.op("math.cos", x)
    with p.rewrite(root):
        p.replace(root, p.op("math.sin", x))
"""


def test_when_nothing_matches_the_output_is_stock(tmp_path):
    dead = "func.func @dead(%x: f32) -> f32 {\n%n = arith.negf %x : f32\nreturn %x : f32\n}"
    (model := tmp_path / "model.mlir").write_text(dead + product("main", 4, 4, 4, extra=TRANSPOSED))
    report = tmp_path / "report.json"
    ours = [f"--iree-load-plugin={gr.plugin_path()}", f"--graft-rules={MLP}", f"--graft-rules={NEGATE}"]
    for name, flags in (("stock", []), ("ours", [*ours, "--graft-phase=start", f"--graft-report={report}"])):
        assert run("iree-compile", *flags, *CPU_FLAGS, model, "-o", tmp_path / name).returncode == 0
    assert (tmp_path / "ours").read_bytes() == (tmp_path / "stock").read_bytes()
    _, matmul, negate = json.loads(report.read_text())["rules"]
    assert "never mentions indexing_maps" in matmul["misses"][0]["reason"]
    assert (negate["matches"], len(negate["misses"])) == (0, 1)


def test_a_compile_without_pdl_does_not_import_it():
    script = (
        "import sys, iree_graft as gr; gr.compile('func.func @f() {return}'); "
        "print([name for name in sys.modules if name.startswith('iree_graft.pdl')])"
    )
    assert run(sys.executable, "-c", script).stdout == "[]\n"


def test_stock_iree_runs_an_exported_spec(tmp_path, mlp_plugin, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", ":".join(sys.path))
    (rules := tmp_path / "rules.py").write_text(RULES)
    spec, compiled = tmp_path / "spec.mlir", tmp_path / "model.vmfb"
    done = run("graft", "export", f"--rules={rules}", f"--rules={MLP}:mlp_matmul", "-o", spec)
    assert (done.returncode, done.stderr) == (0, "")
    (model := tmp_path / "model.mlir").write_text(
        product("layer", then="%r = math.cos %v : f32") + product("transposed", extra=TRANSPOSED)
    )
    done = run("iree-compile", f"--iree-preprocessing-pdl-spec-filename={spec}", *CPU_FLAGS, model, "-o", compiled)
    assert done.returncode == 0, done.stderr
    assert b"mlp_external" in compiled.read_bytes()

    x, w = random(4, 4), random(4, 4, seed=1)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "w.npy", w)
    for function, expected in (("layer", np.sin(x @ w)), ("transposed", x @ w.T)):
        done = run(
            *("iree-run-module", f"--module={compiled}", f"--executable_plugin={mlp_plugin}", f"--function={function}"),
            *(f"--input=@{tmp_path}/x.npy", f"--input=@{tmp_path}/w.npy", f"--output=@{tmp_path}/y.npy"),
        )
        assert done.returncode == 0, done.stderr
        assert_close(np.load(tmp_path / "y.npy"), expected)


def test_export_lists_what_needs_python(tmp_path):
    done = run("graft", "export", "--rules=fast", f"--rules={MLP}", "-o", tmp_path / "spec.mlir")
    assert done.returncode == 1
    lines = MLP.read_text().splitlines()
    for name in ("isRelu", "hasOneUse"):
        line = next(number for number, text in enumerate(lines, 1) if name in text)
        assert f"{MLP}:{line}: 'mlp_relu' calls '{name}', which is written in Python" in done.stderr
    assert "'linear' is not a PDL pattern" in done.stderr
    assert not (tmp_path / "spec.mlir").exists()


def test_export_knows_what_stock_iree_would_get_wrong():
    @gr.pdl.pattern
    def sized(p):
        x = p.operand()
        root = p.op("arith.negf", x)
        with p.rewrite(root):
            p.dispatch(root, "negate", [x], scalars=[p.dim(x, 0)])

    @gr.pdl.pattern
    def early(p):
        x = p.operand()
        root = p.op("tosa.abs", x)
        with p.rewrite(root):
            p.replace(root, x)

    with pytest.raises(gr.RuleError, match="'sized' passes an index"):
        gr.pdl.export(sized)
    with pytest.warns(UserWarning, match="'early' matches ops that are gone"):
        assert '"tosa.abs"' in gr.pdl.export(early)
