"""CMake builds that know when to run again, and output that does not depend on where or how it was built."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import onnx.parser
import pytest
from support import CPU_FLAGS, assert_close, dense, random

import iree_graft as gr

ROOT = Path(__file__).parent.parent
X, W = random(4, 8), random(8, 8)
TYPE = "tensor<4x8xf32>"
FILES = {
    "model.mlir": f"""func.func @main(%x: {TYPE}) -> {TYPE} {{  // un modèle
  %w = arith.constant {dense(W)} : tensor<8x8xf32>
  %zeros = arith.constant dense<0.0> : {TYPE}
  %p = linalg.matmul ins(%x, %w : {TYPE}, tensor<8x8xf32>) outs(%zeros : {TYPE}) -> {TYPE}
  %a = math.absf %p : {TYPE}
  %b = math.floor %a : {TYPE}
  %c = math.ceil %b : {TYPE}
  return %c : {TYPE}
}}""",
    "mes règles.py": """from pathlib import Path
import iree_graft as gr, iree_graft.language as gl
from helper import FACTOR  # à côté

@gr.c_kernel("un noyau.c")
def shift(x: gr.Tensor[gr.f32, 4, 8], y: gr.Out[gr.f32, 4, 8]) -> None: ...

@gr.shader("un noyau.comp")
def shift_shader(x: gr.Tensor[gr.f32, 4, 8], y: gr.Out[gr.f32, 4, 8]) -> None: ...

@gr.kernel
def scale(x: gr.Tensor[gr.f32, 4, 8], y: gr.Out[gr.f32, 4, 8], factor: float):
    for i, j in gl.parallel(4, 8):
        y[i, j] = x[i, j] * factor  # é

@gr.rewrite(root="math.absf")
def outside(op, rw):
    rw.replace(op, (shift_shader if rw.target.is_gpu else shift)(op.operand))

@gr.rewrite(root="math.floor")
def inside(op, rw):
    more = float(Path(__file__).with_name("table.txt").read_text("utf-8-sig"))
    rw.replace(op, scale(op.operand, factor=FACTOR * more))
""",
    "une spéc.pdl.mlir": """pdl.pattern @drop : benefit(1) {  // à part
  %x = pdl.operand
  %t = pdl.type
  %op = pdl.operation "math.ceil"(%x : !pdl.value) -> (%t : !pdl.type)
  pdl.rewrite %op { pdl.replace %op with (%x : !pdl.value) }
}""",
    "helper.py": "FACTOR = 2",
    "table.txt": "1",
    "the step.h": "#define STEP 1.0f\n",
    "un noyau.c": """#include "the step.h"  // é
void shift(const float *x, float *y) {
  static const volatile char where[] = __FILE__;
  for (int i = 0; i < 32; ++i) y[i] = x[i] + STEP + where[sizeof where - 1];
}""",
    "un noyau.comp": """#version 450
#extension GL_GOOGLE_include_directive : require
#include "the step.h"
layout(local_size_x = 32) in;  // é
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
void main() { y[gl_GlobalInvocationID.x] = x[gl_GlobalInvocationID.x] + STEP; }
""",
}
RULES = ("mes règles.py", "une spéc.pdl.mlir", "fast")


def project(folder):
    """As a Windows editor saves it."""
    folder.mkdir()
    for name, text in FILES.items():
        is_included = name.endswith(".h")  # GLSL takes no mark in the middle of a shader
        (folder / name).write_text(text, "utf-8" if is_included else "utf-8-sig", newline="\r\n")
    return folder


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_cmake_builds_again_when_any_input_changes(generator, tmp_path):
    if not (shutil.which("cmake") and shutil.which("ninja")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "no CMake and Ninja: sudo apt-get install cmake ninja-build"
        )
    source, build = project(tmp_path / "a project"), tmp_path / "a build"
    (source / "CMakeLists.txt").write_text(f"""cmake_minimum_required(VERSION 3.20)
project(example NONE)
find_package(IREEGraft 0.1 REQUIRED)
graft_add_module(net MODEL model.mlir RULES "{'" "'.join(RULES)}"
  REQUIRE drop FLAGS {" ".join(CPU_FLAGS)} OUTPUT out/net.vmfb)""")
    run("cmake", "-G", generator, "-S", source, "-B", build)

    def builds():
        return "Compiling model.mlir" in run("cmake", "--build", build)

    assert [builds(), builds()] == [True, False]
    assert_close(gr.load(build / "out/net.vmfb")(X), (X @ W + 1) * 2)
    listed = (build / "out/net.vmfb.d").read_text().replace("\\ ", " ")
    assert [name for name in FILES if f"{source}/{name}" not in listed] == ["un noyau.comp"]
    (source / "the step.h").write_text("#define STEP 5")
    assert builds()
    assert_close(gr.load(build / "out/net.vmfb")(X), (X @ W + 5) * 2)


def test_the_bytes_depend_on_no_folder_and_no_hash_seed(target, tmp_path, request):
    if target == "vulkan":
        request.getfixturevalue("glslang")
    flags = CPU_FLAGS if target == "cpu" else ["--iree-hal-target-device=vulkan"]
    outputs = []
    for seed, name in enumerate(["one", "another földer"]):
        folder = project(tmp_path / name)
        environment = os.environ | {"PYTHONHASHSEED": str(seed), "XDG_CACHE_HOME": str(folder / "cache")}
        rules = [f"--graft-rules={rule}" for rule in RULES]
        run(
            "graft",
            "compile",
            "model.mlir",
            "-o=m.vmfb",
            "--graft-depfile=d",
            *rules,
            *flags,
            cwd=folder,
            env=environment,
        )
        outputs.append((folder / "m.vmfb").read_bytes())
    assert outputs[0] == outputs[1]
    assert os.fsencode(ROOT) not in outputs[0]  # nor on where iree-graft is installed
    assert f"{folder}/the step.h" in (folder / "d").read_text().replace("\\ ", " ")
    assert_close(gr.load(folder / "m.vmfb")(X), (X @ W + 1) * 2)


EVERY_LAYER = """<ir_version: 8, opset_import: ["": 17]>
layers (float[1, 4, 8, 8] x, float[4, 4, 3, 3] w, float[8] g) => (float[1, 4, 4, 2] best, int64[1, 4, 4, 2] at)
    <int64[1] k = {2}> {
  n = LayerNormalization(x, g, g)
  t = Transpose<perm = [0, 1, 3, 2]>(n)
  s = MatMul(n, t)
  p = Softmax(s)
  a = MatMul(p, x)
  c = Conv<pads = [1, 1, 1, 1]>(a, w)
  m = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(c)
  q = Softmax(m)
  best, at = TopK(q, k)
}"""


def test_the_built_in_rules_depend_on_no_hash_seed(target, tmp_path):
    """As far as the rules, with locations. The test above shows it for the later phases."""
    onnx.save(onnx.parser.parse_model(EVERY_LAYER), tmp_path / "m.onnx")
    flags = CPU_FLAGS if target == "cpu" else gr.devices()[1].flags
    command = "graft", "compile", "m.onnx", "--graft-rules=fast", "--graft-report=r.json", "--mlir-print-debuginfo"
    first, second = (
        run(*command, "--compile-to=input", *flags, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second
    assert str(ROOT) not in first
    assert sum(rule["matches"] > 0 for rule in json.loads((tmp_path / "r.json").read_text())["rules"]) >= 5
