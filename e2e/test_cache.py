"""The disk cache: a hit equals a fresh compile, and nothing that changes the output is missed by the key."""

import os
import subprocess
import sys
import time

import numpy as np
import onnx
import pytest
from iree.compiler.dialects import arith, math
from support import assert_close, dense, random
from test_onnx import make_model, node

import iree_graft as gr
from iree_graft import _lazy
from iree_graft._cache import store

MODEL = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = math.absf %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""
X = random(4)
# With no device code to generate, a compile is cheap.
CONSTANT = "func.func @main() -> i32 {{\n  %c = arith.constant {} : i32\n  return %c : i32\n}}"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GRAFT_CACHE_MB", "64")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache/iree-graft/modules"


def is_hit(module):
    return "the module came from the cache" in module.report.notes


def test_a_file_is_keyed_by_its_content_flags_and_tuning(tmp_path, folder):
    path = tmp_path / "m.mlir"
    path.write_text(CONSTANT.format(1))
    assert [is_hit(gr.compile(path, cache=cache)) for cache in (True, True, False)] == [False, True, False]
    before = path.stat()
    path.write_text(CONSTANT.format(2))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert gr.compile(path)() == 2
    (tmp_path / "t.json").write_text('{"format": "iree-graft tuning", "version": 1, "targets": {}}')
    for options in ({"flags": ["--iree-opt-level=O1"]}, {"rules": []}, {"flatten": True}, {"tuning": "t.json"}):
        assert not is_hit(gr.compile(path, **options))
    (tmp_path / "t.json").write_text('{"format": "iree-graft tuning", "version": 1, "targets": {"a": {"b": {}}}}')
    assert [is_hit(gr.compile(path, tuning="t.json")) for _ in range(2)] == [False, True]
    assert folder.stat().st_mode & 0o077 == 0


def test_onnx_is_keyed_by_its_external_data_and_sizes(tmp_path):
    def save(weight):
        model = make_model([node("MatMul", "x w", "y")], {"x": ["n", 40]}, {"y": ["n", 32]}, {"w": weight}, 17)
        (tmp_path / "w.bin").unlink(missing_ok=True)
        onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin")

    x, w = random(3, 40), random(40, 32)
    save(w)
    first, second = (gr.compile("m.onnx", sizes={"n": 3}, require="linear") for _ in range(2))
    assert (is_hit(first), is_hit(second)) == (False, True)
    assert (second.report.rules, str(second.main)) == (first.report.rules, str(first.main))
    assert_close(second(x=x), x @ w)
    save(-w)
    assert_close(gr.compile("m.onnx", sizes={"n": 3})(x), x @ -w)
    assert_close(gr.compile("m.onnx", sizes={"n": 2})(x[:2]), x[:2] @ -w)


def test_a_users_rule_always_runs_and_the_key_is_what_it_leaves():
    state = {"factor": 2, "calls": 0}

    @gr.rewrite
    def scale(op: math.AbsFOp, rw):
        state["calls"] += 1
        rw.replace(op, arith.mulf(op.operand, gr.constant(np.full(4, state["factor"], np.float32))))

    for calls, (factor, expected) in enumerate([(2, False), (2, True), (3, False), (2, True)], 1):
        state["factor"] = factor
        module = gr.compile(MODEL, rules=[scale, "fast"])
        assert (is_hit(module), state["calls"], module.report.matches("scale")) == (expected, calls, 1)
        assert_close(module(X), X * factor)


def test_a_c_kernel_is_keyed_by_what_it_includes(tmp_path):
    (tmp_path / "k.c").write_text(
        '#include "k.h"\nvoid add(const float *x, float *y) { for (int i = 0; i < 4; ++i) y[i] = x[i] + STEP; }'
    )

    @gr.c_kernel(tmp_path / "k.c")
    def add(x: gr.Tensor[gr.f32, 4], y: gr.Out[gr.f32, 4]) -> None: ...

    rule = gr.rewrite(lambda op, rw: rw.replace(op, add(op.operand)), root="math.absf")
    for step, expected in [(1, False), (1, True), (2, False)]:
        (tmp_path / "k.h").write_text(f"#define STEP {step}")
        module = gr.compile(MODEL, rules=rule)
        assert is_hit(module) == expected
        assert_close(module(X), X + step)


def test_what_cannot_be_keyed_is_not_kept(folder, monkeypatch):
    model = CONSTANT.format(1)
    gr.compile(model, flags="--iree-hal-dump-executable-files-to=dump")
    objects = '#hal.executable.objects<{#hal.executable.target<"a", "b"> = [#hal.executable.object<{path = "k.o"}>]}>'
    gr.compile(f"module attributes {{test.objects = {objects}}} {{ {model} }}")
    with monkeypatch.context() as patch:
        patch.setenv("IREE_LLVM_EMBEDDED_LINKER_PATH", "another")
        gr.compile(model)
    with monkeypatch.context() as patch:
        patch.setattr(_lazy, "IMPORTED_AT", 0)  # as if our source had been edited under this process
        gr.compile(model)
    assert not folder.exists()


def test_damage_and_a_folder_that_cannot_be_made_are_misses(folder, monkeypatch, tmp_path):
    model = CONSTANT.replace("i32", "tensor<4xf32>").format(dense(X))
    gr.compile(model)
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    assert X.tobytes() in whole
    for damaged in (whole.replace(X.tobytes(), (-X).tobytes()), whole[:-1], b""):
        entry.write_bytes(damaged)
        assert store.get(entry.name) is None
    assert_close(gr.compile(model)(), X)
    monkeypatch.setenv("XDG_CACHE_HOME", str(entry))
    assert_close(gr.compile(model)(), X)
    monkeypatch.setenv("GRAFT_CACHE_MB", "much")
    with pytest.raises(gr.UsageError, match="GRAFT_CACHE_MB is a whole number"):
        gr.compile(model)


def test_it_drops_what_was_used_longest_ago(folder, monkeypatch):
    monkeypatch.setenv("GRAFT_CACHE_MB", "1")
    for age, key in enumerate("abc"):
        store.put(key, None, np.zeros(300_000, np.uint8))
        os.utime(folder / key, (age, age))
    (folder / ".graft-killed.tmp").touch()
    os.utime(folder / ".graft-killed.tmp", (0, 0))
    assert store.get("a")
    store.put("d", None, np.zeros(300_000, np.uint8))
    store.put("too large", None, np.zeros(2_000_000, np.uint8))
    assert sorted(path.name for path in folder.iterdir()) == ["a", "c", "d"]


def test_writers_that_race_and_are_killed_never_show_a_torn_entry():
    script = """import itertools, numpy as np
from iree_graft._cache import store
for n in itertools.count():
    store.put("key", n % 256, np.full(1 << 20, n % 256, np.uint8))
    print(end="." * (n == 0), flush=True)"""
    writers = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(2)]
    try:
        assert [writer.stdout.read(1) for writer in writers] == [b".", b"."]
        for turn in range(40):
            if turn in (20, 30):
                writers[turn // 30].kill()
            value, data = store.get("key")
            assert data.size == 1 << 20
            assert (data == value).all()
            time.sleep(0.005)
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
