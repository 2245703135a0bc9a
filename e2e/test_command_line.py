"""`iree-compile` with the plugin flag, against `iree-compile` without it; and the `graft` command."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from iree.compiler import tools
from support import CPU_FLAGS, assert_close, dense, random

import iree_graft as gr

PLUGIN = f"--iree-load-plugin={gr.plugin_path()}"
FLAGS = {"cpu": CPU_FLAGS, "vulkan": ["--iree-hal-target-device=vulkan"]}

# With dead code and a constant that could fold, which a careless driver would tidy.
PLAIN = """func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %dead = math.cos %x : tensor<8xf32>
  %one = arith.constant dense<1.0> : tensor<8xf32>
  %two = arith.addf %one, %one : tensor<8xf32>
  %y = arith.mulf %x, %two : tensor<8xf32>
  return %y : tensor<8xf32>
}
"""
W = random(16, 24)
LAYER = f"""func.func @main(%x: tensor<5x16xf32>) -> tensor<5x24xf32> {{
  %w = arith.constant {dense(W)} : tensor<16x24xf32>
  %zeros = arith.constant dense<0.0> : tensor<5x24xf32>
  %p = linalg.matmul ins(%x, %w : tensor<5x16xf32>, tensor<16x24xf32>)
    outs(%zeros : tensor<5x24xf32>) -> tensor<5x24xf32>
  %y = math.tanh %p : tensor<5x24xf32>
  return %y : tensor<5x24xf32>
}}
"""
RULES = '''"""Règles."""
import iree_graft as gr
from iree.compiler import ir
from iree.compiler.dialects import arith, math

@gr.rewrite
def never(op: math.CosOp | arith.AddFOp | arith.MulFOp, rw):
    math.sin(op.operands[0])
    rw.reject("never")

@gr.rewrite
def to_sum(op: arith.MulFOp, rw):
    rw.replace(op, arith.addf(op.lhs, op.rhs))

@gr.ir_pass(on="util.return")
def negate(op):
    with ir.InsertionPoint(op):
        op.operands[0] = arith.negf(op.operands[0])
'''
LOOPS = """import iree_graft as gr, iree_graft.language as gl

@gr.kernel
def loops(x: gr.Tensor[gr.f32, 5, 16], w: gr.Tensor[gr.f32, 16, 24], y: gr.Out[gr.f32, 5, 24]):
    for i, j in gl.parallel(5, 24):
        y[i, j] = 0
        for k in range(16):
            y[i, j] += x[i, k] * w[k, j]

linear = gr.rewrite(lambda op, rw: rw.replace(op, loops(*op.operands[:2])), root="linalg.matmul", name="linear")
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"plain.mlir": PLAIN, "layer.mlir": LAYER, "rules.py": RULES, "loops.py": LOOPS}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def run(*command, fails=False, **options):
    done = subprocess.run(command, capture_output=True, timeout=120, **options)
    assert done.returncode == int(fails), done.stderr.decode()
    assert b"Traceback" not in done.stderr
    return done


def grafted(*arguments, **options):
    return run("iree-compile", PLUGIN, *arguments, **options)


def call(bytecode, x, folder):
    (folder / "called.vmfb").write_bytes(bytecode)
    return gr.load(folder / "called.vmfb")(x)


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--iree-opt-level=O3"],
        ["--output-format=vm-asm", "--mlir-print-debuginfo"],
        ["--output-format", "vm-c"],
        ["--compile-to=input", "--mlir-print-op-generic"],
        ["-compile-to", "stream", "--iree-stream-resource-min-offset-alignment=256"],
        ["--compile-to=flow", "--emit-mlir-bytecode", "--emit-mlir-bytecode-version=5"],
        ["--compile-mode=precompile", "--verify=false"],
        ["--iree-execution-model=inline-dynamic"],
    ],
    ids=" ".join,
)
def test_output_is_stocks_when_nothing_is_rewritten(flags):
    ours = ["--graft-rules=fast", "--graft-rules", "rules.py:never", "--graft-phase=start", "--iree-plugin=graft"]
    stock = run("iree-compile", "plain.mlir", *CPU_FLAGS, *flags).stdout
    assert stock
    assert grafted("plain.mlir", *CPU_FLAGS, *flags, *ours).stdout == stock


def test_stocks_output_for_vulkan_and_from_python(folder):
    for target, flags in FLAGS.items():
        stock = run("iree-compile", "plain.mlir", *flags).stdout
        assert grafted("plain.mlir", *flags, "--graft-rules=fast").stdout == stock
        gr.compile("plain.mlir", target=target, flags=flags).save("python.vmfb")
        assert (folder / "python.vmfb").read_bytes() == stock


def test_other_modes(folder):
    vm = run("iree-compile", "plain.mlir", *CPU_FLAGS, "--compile-to=vm").stdout
    run("iree-compile", "plain.mlir", *CPU_FLAGS, "--iree-hal-dump-executable-sources-to=sources")
    for arguments, given in [
        (["--compile-mode=vm", "-"], vm),
        (["--compile-mode=hal-executable", next((folder / "sources").iterdir())], None),
    ]:
        stock = run("iree-compile", *arguments, *CPU_FLAGS, input=given).stdout
        assert grafted(*arguments, *CPU_FLAGS, "--graft-rules=fast", input=given).stdout == stock


def test_a_dumped_kernel_compiles_alone(folder):
    grafted("layer.mlir", *CPU_FLAGS, "--graft-rules=fast", "--iree-hal-dump-executable-sources-to=sources")
    binary = grafted("--compile-mode=hal-executable", next((folder / "sources").iterdir()), *CPU_FLAGS).stdout
    assert binary.startswith(b"\x7fELF")


def test_the_stock_runtime_runs_the_result(target, folder):
    grafted(
        "--graft-rules=fast",
        "layer.mlir",
        "-o",
        "m.vmfb",
        *FLAGS[target],
        "--graft-report=r.json",
        "--graft-require=linear",
    )
    np.save("x.npy", random(5, 16))
    device = "--device=" + ("local-task" if target == "cpu" else "vulkan")
    run("iree-run-module", "--module=m.vmfb", device, "--function=main", "--input=@x.npy", "--output=@y.npy")
    assert_close(np.load("y.npy"), np.tanh(random(5, 16) @ W))
    report = json.loads((folder / "r.json").read_text())
    assert {rule["name"]: rule["matches"] for rule in report["rules"]}["linear"] == 1


def test_every_door_gives_the_same_bytes(folder):
    flags = [*CPU_FLAGS, "--graft-rules=fast"]
    expected = grafted("layer.mlir", *flags).stdout
    assert expected != run("iree-compile", "layer.mlir", *CPU_FLAGS).stdout
    assert run("graft", "compile", "layer.mlir", *flags).stdout == expected
    environment = os.environ | {"IREE_LOAD_PLUGINS": gr.plugin_path(), "PYTHONHASHSEED": "7"}
    assert run("iree-compile", "layer.mlir", *flags, env=environment).stdout == expected
    gr.compile("layer.mlir").save("python.vmfb")
    assert (folder / "python.vmfb").read_bytes() == expected
    assert_close(
        call(tools.compile_file("layer.mlir", extra_args=[PLUGIN, *flags]), random(5, 16), folder),
        np.tanh(random(5, 16) @ W),
    )


def test_the_loader_leaves_other_hosts_running():
    script = "from iree.compiler import api; api.Session().context; print('still Python')"
    done = run(sys.executable, "-c", script, env=os.environ | {"IREE_LOAD_PLUGINS": gr.plugin_path()})
    assert (done.stdout, done.stderr) == (b"still Python\n", b"")


def test_a_stray_copy_of_the_loader_says_so(folder):
    stray = shutil.copy(gr.plugin_path(), folder)
    assert (
        b"must stay in its Python environment"
        in run("iree-compile", f"--iree-load-plugin={stray}", "plain.mlir", fails=True).stderr
    )


def test_response_files_and_files_as_people_save_them(folder):
    (folder / "mes règles.py").write_bytes(b"\xef\xbb\xbf" + RULES.replace("\n", "\r\n").encode())
    (folder / "a model.mlir").write_bytes(PLAIN.replace("\n", "\r\n").encode())
    (folder / "inner").write_text("\n".join(CPU_FLAGS))
    (folder / "outer").write_bytes(
        "\ufeff@inner\r\n--graft-rules=\"mes règles.py:to_sum\"\r\n a\\ model.mlir -o 'o ut'".encode()
    )
    grafted("@outer")
    assert_close(gr.load("o ut")(random(8)), random(8) + 2)


def test_values_apart_from_their_flags():
    spaced = [word for flag in CPU_FLAGS for word in flag.split("=")]
    stock = run("iree-compile", *spaced, "--iree-opt-strip-assertions", "plain.mlir").stdout
    assert grafted(*spaced, "--iree-opt-strip-assertions", "plain.mlir").stdout == stock


def test_split_input_from_standard_input():
    flags = ["-", *CPU_FLAGS, "--split-input-file", "--compile-to=input"]
    assert (
        grafted(*flags, "--graft-rules=fast", input=f"{PLAIN}// -----\n{PLAIN}".encode()).stdout
        == run("iree-compile", *flags, input=f"{PLAIN}// -----\n{PLAIN}".encode()).stdout
    )
    done = grafted(
        *flags, "--graft-rules=fast", input=f"{LAYER}// -----\nbroken\n// -----\n{LAYER}".encode(), fails=True
    )
    assert done.stdout.count(b"flow.dispatch") == 2
    assert b"within split at <stdin>" in done.stderr


@pytest.mark.parametrize(
    ("target", "phase"),
    [
        *(("cpu", phase) for phase in ("input", "flow", "stream", "executable-sources", "executable-configurations")),
        *(("vulkan", phase) for phase in ("flow", "executable-configurations", "hal")),
    ],
    indirect=["target"],
)
def test_stopping_and_resuming(target, folder, phase):
    rules = "fast" if phase == "flow" else "loops.py"  # `fast` takes five times as long to compile and load
    flags = [*FLAGS[target], f"--graft-rules={rules}", "--graft-rules=rules.py:negate"]
    grafted("layer.mlir", *flags, f"--compile-to={phase}", "-o=stopped.mlir", "--graft-require=linear")
    bytecode = grafted("stopped.mlir", *flags, f"--compile-from={phase}").stdout
    assert_close(call(bytecode, random(5, 16), folder), -np.tanh(random(5, 16) @ W))  # the pass ran once


def test_rules_run_on_what_stock_iree_stopped_at(folder):
    run("iree-compile", "layer.mlir", "--compile-to=input", "-o", "stopped.mlir")
    grafted("stopped.mlir", *CPU_FLAGS, "--compile-from=input", "--graft-rules=fast", "--graft-require=linear")


def test_ir_printing_and_phase_dumps(folder):
    flags = ["layer.mlir", *CPU_FLAGS, "-o", os.devnull]
    printed = grafted(
        *flags, "--graft-rules=fast", "--mlir-print-ir-after-all", "--dump-compilation-phases-to=ours"
    ).stderr.decode()
    assert "IR Dump After linear" in printed
    assert "IR Dump After CSE" in printed
    run("iree-compile", *flags, "--dump-compilation-phases-to=stock")
    assert sorted(path.name for path in (folder / "ours").iterdir()) == sorted(
        path.name for path in (folder / "stock").iterdir()
    )
    assert "codegen.extract_strided_metadata" in next((folder / "ours").glob("*.executable-sources.mlir")).read_text()


def test_help_and_version_are_stocks():
    text = grafted("--help").stdout
    assert b"--graft-rules" in text
    assert text.endswith(run("iree-compile", "--help").stdout)
    assert grafted("--version").stdout == run("iree-compile", "--version").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plain.mlir", "--graft-rules=fats"], "did you mean 'fast'?"),
        (["plain.mlir", "--graft-rule=fast"], "did you mean '--graft-rules'?"),
        (["plain.mlir", "--graft-rules=missing.py"], "there is no rule file missing.py"),
        (["plain.mlir", "--graft-rules=rules.py:to_sun"], "did you mean 'to_sum'?"),
        (["plain.mlir", "--graft-rules=broken.py"], "broken.py:2: cannot load the rules: SyntaxError"),
        (["plain.mlir", "--graft-rules=raises.py"], "raises.py:1: cannot load the rules: NameError"),
        (["plain.mlir", "--graft-rules=empty.py"], "has no rule at its top level"),
        (["plain.mlir", "--graft-rules=fast", "--graft-require=linear"], "'linear' did not match"),
        (["plain.mlir", "--compile-to=linalg"], "--compile-to takes"),
        (["plain.mlir", "--compile-from=hal", "--compile-to=flow"], "must precede"),
        (["plain.mlir", "--no-such-flag"], "Unknown command line argument '--no-such-flag'"),
        (["plain.mlir", "layer.mlir"], "expected one input file"),
        (["missing.mlir"], "missing.mlir"),
        (["broken.py"], "broken.py:1:1: error"),
        (["plain.mlir", "-o", "no/folder"], "cannot write no/folder"),
    ],
)
def test_a_failure_is_one_message_and_keeps_the_old_output(folder, arguments, message):
    for name, text in {"broken.py": "import os\ndef (", "raises.py": "oops", "empty.py": "", "out": "old"}.items():
        (folder / name).write_text(text)
    before = set(folder.iterdir())
    assert message in grafted("-o", "out", *CPU_FLAGS, *arguments, fails=True).stderr.decode()
    assert (folder / "out").read_text() == "old"
    assert set(folder.iterdir()) - before <= {folder / "__pycache__"}


def test_graft_run(target):
    np.save("x.npy", random(5, 16))
    rules = ["--rules=loops.py"] * (target == "vulkan")  # the CPU shows the default
    done = run(
        "graft", "run", "layer.mlir", f"--target={target}", "--input=@x.npy", "--output=y.npy", "--report", *rules
    )
    assert b"linear: 1 match" in done.stderr
    assert_close(np.load("y.npy"), np.tanh(random(5, 16) @ W))
    grafted("plain.mlir", *FLAGS[target], "-o", "m.vmfb")
    assert b"[ 2.  4.  6.  8. 10. 12. 14. 16.]" in run("graft", "run", "m.vmfb", "--input=8xf32=1,2,3,4,5,6,7,8").stdout
    assert b"float32[8]" in run("graft", "run", "m.vmfb", "--input=random").stdout
    assert (
        b"expected main(float32[8]) -> float32[8]"
        in run("graft", "run", "m.vmfb", "--input=4xf32=1", fails=True).stderr
    )


def test_graft_devices(vulkan):
    text = run("graft", "devices", "--no-check").stdout.decode()
    assert "--device=local-task" in text
    assert "--device=vulkan://" in text
    assert b"unknown command 'device'" in run("graft", "device", fails=True).stderr
