"""Functions with stock IREE's ABI: linked by `--graft-kernels`, or imported from a run-time plugin."""

import subprocess

import numpy as np
import pytest
from outside_kernels import PIECES, chain, chain_inputs, chained, pieces
from support import CPU_FLAGS, assert_close, random

import iree_graft as gr

RULES = """
import iree_graft as gr
from iree.compiler.dialects import arith
from iree_graft._foreign import call_function

@gr.rewrite(root=["math.sin", "math.ctpop"])
def offload(op, rw):
    count, yes = arith.constant(gr.i32.mlir, op.result.type.shape[0]), arith.constant(gr.boolean.mlir, 1)
    name = f"rotate_{gr.dtype_of(op.result.type)}"
    rw.replace(op, call_function(name, [op.operand], [(op.result.type, [])], [yes, count]))
"""
LINKED = """void rotate_{name}(const {type}* x, size_t from, {type}* y, size_t to, bool yes, int32_t n) {{
  for (int i = 0; i < n; i++) y[to + i] = {value};
}}
"""
ROTATE = "x[from + (i + yes) % n]"
PLUGIN = """#include <stdbool.h>
#include <stdint.h>
#include <string.h>
struct call { const float* x; size_t from; float* y; size_t to; bool yes; int32_t n; };
struct request { size_t count; const char** names; void** functions; void** contexts; };

static int rotate(struct call* c) {
  for (int i = 0; i < c->n; i++) c->y[c->to + i] = c->x[c->from + (i + c->yes) % c->n] * SCALE;
  return 0;
}
static void* resolve(void* self, struct request* r, uint32_t* resolution) {
  intptr_t status = *resolution = 0;
  for (size_t i = 0; i < r->count; i++) {
    if (!r->functions[i] && !strcmp(r->names[i], NAME)) r->functions[i] = rotate;
    if (!r->functions[i]) status = 5;  // not found
  }
  return (void*)status;
}
static void* nothing(void) { return 0; }
static const struct { uint32_t version; const char *name, *text; uint64_t rest[9]; } header = {1, "test", ""};
static const void* table[] = {&header, nothing, nothing, resolve};
const void* iree_hal_executable_plugin_query(void) { return table; }
"""
X = random(12)


@pytest.fixture
def rules(write):
    return str(write("rules.py", RULES))


def test_functions_from_several_files(rules, write):
    files = [
        write(f"{name}.c", LINKED.format(name=name, type=c, value=ROTATE))
        for name, c in (("f32", "float"), ("bool", "bool"))
    ]
    module = gr.compile(PIECES + chain(gr.boolean, 9, "7", "flags"), rules=rules, kernels=files)
    np.testing.assert_array_equal(module.main(X), pieces(X))
    x, w = chain_inputs(gr.boolean, (7,))
    np.testing.assert_array_equal(module.flags(x, w), chained(x, w, 9))


def test_the_flag_with_libm_and_a_compile_in_two_parts(rules, write, tmp_path):
    source = write(
        "f.c", "#include <math.h>\n" + LINKED.format(name="f32", type="float", value=f"logf(expf({ROTATE}))")
    )
    command = ["iree-compile", f"--iree-load-plugin={gr.plugin_path()}", *CPU_FLAGS]
    first = [write("model.mlir", PIECES), f"--graft-rules={rules}", f"--graft-kernels={source}", "--compile-to=flow"]
    subprocess.run([*command, *first, "-o", tmp_path / "flow.mlir"], check=True)
    subprocess.run([*command, tmp_path / "flow.mlir", "--compile-from=flow", "-o", tmp_path / "m.vmfb"], check=True)
    assert_close(gr.load(tmp_path / "m.vmfb")(X), pieces(X))


def test_a_wrong_prototype_shows_both(rules, write):
    source = write("f.c", LINKED.format(name="f32", type="double", value=ROTATE))
    with pytest.raises(gr.GraftError, match=r"called as: +void rotate_f32\(const float.*\n.*rotate_f32\(const double"):
        gr.compile(PIECES, rules=rules, kernels=[source])
    with pytest.raises(gr.UsageError, match="there is no kernel file"):
        gr.compile(PIECES, rules=rules, kernels="absent.c")


def test_each_load_gets_its_own_plugins(rules, write, tmp_path):
    def plugin(name, scale):
        path = tmp_path / f"{name}{scale}.so"
        command = ["cc", "-shared", "-fPIC", f'-DNAME="{name}"', f"-DSCALE={scale}", write("plugin.c", PLUGIN)]
        subprocess.run([*command, "-o", path], check=True)
        return path

    right, zero, other = plugin("rotate_f32", 1), plugin("rotate_f32", 0), plugin("other", 1)
    module = gr.compile(PIECES, rules=rules, plugins=[right])
    np.testing.assert_array_equal(module(X), pieces(X))
    module.save(path := tmp_path / "model.vmfb")

    for bad, message in (
        (tmp_path / "absent.so", "cannot load the plugin"),
        (np._core._multiarray_umath.__file__, "is not"),
    ):
        with pytest.raises(gr.UsageError, match=message):
            gr.load(path, plugins=[bad])
    np.testing.assert_array_equal(gr.load(path, plugins=[other, right, zero])(X), pieces(X))
    np.testing.assert_array_equal(gr.load(path, plugins=zero)(X), np.zeros(9))
    for plugins in [], [other]:
        with pytest.raises(gr.DeviceError, match="imports 'rotate_f32', which no run-time plugin has"):
            gr.load(path, plugins=plugins)

    inputs = "--input=12xf32=" + ",".join(map(str, range(12)))
    command = ["iree-run-module", f"--module={path}", "--device=local-task", f"--executable_plugin={right}", inputs]
    assert "9xf32=4 9 1 6 7 5 9 1 4" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
