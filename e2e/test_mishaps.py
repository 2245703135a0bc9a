"""Crashes, Ctrl-C, kills and notebooks: none costs more than the compile at hand."""

import ast
import linecache
import os
import pty
import select
import signal
import subprocess
import sys
import time

import pytest
from support import CPU_FLAGS, assert_close, random

import iree_graft as gr

TYPE = "tensor<4xf32>"
MODEL = f"func.func @main(%x: {TYPE}) -> {TYPE} {{\n  %y = math.absf %x : {TYPE}\n  return %y : {TYPE}\n}}"
# IREE takes many seconds over it.
LONG = "\n".join(MODEL.replace("main", f"f{n}").replace("<4x", f"<{n + 1}x") for n in range(600))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"m.mlir": MODEL, "long.mlir": LONG, "out": "old"}.items():
        (tmp_path / name).write_text(text)
    return tmp_path


def test_a_mistyped_backend_or_plugin():
    with pytest.raises(gr.UsageError, match="no backend 'llvm_cpu'; did you mean 'llvm-cpu'"):
        gr.compile(MODEL, flags="--iree-hal-local-target-device-backends=llvm_cpu")
    with pytest.raises(gr.UsageError, match="cannot start its plugins"):
        gr.compile(MODEL, flags="--iree-plugin=nothing")
    command = ["graft", "compile", "m.mlir", CPU_FLAGS[0], "--iree-hal-local-target-device-backends", "vmxv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.partition("; ")[2]) == (1, "did you mean 'vmvx'?\n")


def test_a_mistyped_target():
    for flag in (
        "llvmcpu-target-cpu=zen",
        "llvmcpu-target-cpu-features=avx9",
        "llvmcpu-target-triple=x",
        "vulkan-target=a",
    ):
        with pytest.raises(gr.UsageError, match=f"no such target: --iree-{flag}"):
            gr.compile(MODEL, flags=f"--iree-{flag}")
    command = ["graft", "compile", "m.mlir", "--iree-hal-target-device=vulkan", "--iree-vulkan-target=amper"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "graft: error: IREE has no such target: --iree-vulkan-target=amper" in done.stderr


def test_a_native_crash_is_a_message(folder):
    (folder / "crash.py").write_text(
        "import ctypes, iree_graft\nrule = iree_graft.ir_pass(lambda op: ctypes.string_at(8))"
    )
    command = ["graft", "compile", "m.mlir", "-o", "out", "--graft-rules=crash.py", *CPU_FLAGS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "graft: error: native code crashed (Segmentation fault)" in done.stderr
    assert (folder / "out").read_text() == "old"


COMMAND = ["graft", "compile", "long.mlir", "-o", "out", *CPU_FLAGS]
SCRIPT = """import sys, iree_graft as gr
try:
    gr.compile("long.mlir", rules=[]).save("out")
except KeyboardInterrupt:
    print("caught", file=sys.stderr)
    print(gr.compile("func.func @f(%x: i32) -> i32 { return %x : i32 }", rules=[])(42), file=sys.stderr)
    sys.exit(3)"""


@pytest.mark.parametrize(
    ("command", "sent", "status"),
    [(COMMAND, signal.SIGINT, -2), (COMMAND, signal.SIGKILL, -9), ([sys.executable, "-c", SCRIPT], signal.SIGINT, 3)],
    ids=["interrupted", "killed", "python"],
)
def test_a_long_compile_shows_its_phase_and_can_be_stopped(folder, command, sent, status):
    before = set(folder.iterdir())
    terminal, inner = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}

    def read_until(text):
        """Or until no process is left that holds the terminal. Returns all that was read."""
        seen = b""
        while text not in seen:
            assert select.select([terminal], [], [], 60)[0]
            try:
                seen += os.read(terminal, 4096)
            except OSError:
                break
        return seen

    with subprocess.Popen(
        command, stderr=inner, env=environment, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        os.close(inner)
        assert b"graft: IREE's phases from " in read_until(b"phases from ")
        process.send_signal(sent)
        start = time.monotonic()
        seen = read_until(b"caught")
        assert time.monotonic() - start < 1
        seen += read_until(b"the end")
    os.close(terminal)
    assert process.returncode == status
    assert status != 3 or b"42" in seen
    assert (folder / "out").read_text() == "old"
    assert set(folder.iterdir()) == before


def test_a_huge_pattern_is_refused():
    def chain(p):
        root = p.operand()
        for _ in range(201):
            root = p.op("arith.negf", root)
        with p.rewrite(root):
            p.erase(root)

    with pytest.raises(gr.RuleError, match=r"test_mishaps\.py:\d+: a pattern may match 200 ops, and this one has 201"):
        gr.pdl.pattern(chain)


def test_rules_from_a_notebook(monkeypatch):
    """As in IPython, a cell's source is in linecache alone, and each statement is compiled by itself."""
    cell = """import iree_graft as gr, iree_graft.language as gl
@gr.kernel
def scale(x: gr.Tensor[gr.f32, 4], y: gr.Out[gr.f32, 4]):
    for i in gl.parallel(4):
        y[i] = x[i] * FACTOR
@gr.rewrite(root="math.absf")
def rule(op, rw):
    rw.replace(op, scale(op.operand))
"""
    names = {"__name__": "__main__"}
    for number, factor in enumerate(["2", "3", "missing"]):  # the cell is edited and run again
        name, text = f"<ipython-input-{number}>", cell.replace("FACTOR", factor)
        monkeypatch.setitem(linecache.cache, name, (len(text), None, text.splitlines(keepends=True), name))
        for statement in ast.parse(text).body:
            exec(compile(ast.Module([statement], []), name, "exec"), names)
        if factor.isdigit():
            assert_close(gr.compile(MODEL, rules=names["rule"])(random(4)), random(4) * int(factor))
    with pytest.raises(gr.KernelError, match=r"<ipython-input-2>:5(.|\n)*x\[i\] \* missing"):
        gr.compile(MODEL, rules=names["rule"])
