"""The same C matmul through a grid, and in the single workgroup that stock IREE's PDL flow gives it."""

import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from iree.compiler import tools
from iree.compiler.dialects import linalg

import iree_graft as gr
from iree_graft import Out, Tensor, f32

SIZE = 512
SOURCE = Path(__file__).with_suffix(".c")
M, N, K = gr.dims("M N K")

MODEL = f"""!matrix = tensor<{SIZE}x{SIZE}xf32>
func.func @main(%a: !matrix, %b: !matrix) -> !matrix {{
  %zero = arith.constant dense<0.0> : !matrix
  %c = linalg.matmul ins(%a, %b : !matrix, !matrix) outs(%zero : !matrix) -> !matrix
  return %c : !matrix
}}"""

# What stock IREE's rewriteAsFlowDispatch builds, but linked in, so that it needs no run-time plugin.
STOCK = f"""!matrix = tensor<{SIZE}x{SIZE}xf32>
!view = memref<{SIZE}x{SIZE}xf32, strided<[{SIZE}, 1], offset: ?>>
stream.executable private @kernel attributes {{hal.executable.objects = #hal.executable.objects<{{
    #hal.executable.target<"llvm-cpu", "embedded-elf-{os.uname().machine.replace("aarch64", "arm_64")}"> =
    [#hal.executable.object<{{path = "OBJECT"}}>]}}>}} {{
  stream.executable.export public @entry workgroups() -> (index, index, index) {{
    %one = arith.constant 1 : index
    stream.return %one, %one, %one : index, index, index
  }}
  builtin.module {{
    func.func private @whole(memref<f32>, index, memref<f32>, index, memref<f32>, index, index)
        attributes {{hal.import.static, llvm.bareptr = true}}
    func.func @entry(%a: !stream.binding, %b: !stream.binding, %c: !stream.binding) {{
      %start = arith.constant 0 : index
      %size = arith.constant {SIZE} : index
      VIEWS
      func.call @whole(%am#0, %am#1, %bm#0, %bm#1, %cm#0, %cm#1, %size)
          : (memref<f32>, index, memref<f32>, index, memref<f32>, index, index) -> ()
      return
    }}
  }}
}}
func.func @main(%a: !matrix, %b: !matrix) -> !matrix {{
  %c = flow.dispatch @kernel::@entry(%a, %b) : (!matrix, !matrix) -> !matrix
  return %c : !matrix
}}"""
VIEW = """%{0}v = stream.binding.subspan %{0}[%start] : !stream.binding -> !view
%{0}m:6 = iree_codegen.extract_strided_metadata %{0}v : !view -> memref<f32>, index, index, index, index, index
"""
C_FLAGS = ["-O3", "-march=native"]


@gr.c_kernel(SOURCE, grid=gr.cdiv(M, 8), flags=C_FLAGS)
def strips(a: Tensor[f32, M, K], b: Tensor[f32, K, N], c: Out[f32, M, N]) -> None: ...


@gr.rewrite
def offload(op: linalg.MatmulOp, rw: gr.Rewriter) -> None:
    rw.replace(op, strips(*op.inputs))


def stock() -> gr.Module:
    with tempfile.TemporaryDirectory() as folder:
        built, module = f"{folder}/kernel.o", f"{folder}/stock.vmfb"
        subprocess.run(["cc", "-c", "-fPIC", "-ffreestanding", *C_FLAGS, SOURCE, "-o", built], check=True)
        text = STOCK.replace("OBJECT", built).replace("VIEWS", "".join(map(VIEW.format, "abc")))
        tools.compile_str(text, extra_args=gr.devices()[0].flags, output_file=module)
        return gr.load(module)


def main() -> None:
    modules = {"stock": stock(), "grid": gr.compile(MODEL, rules=offload, require="offload")}
    a, b = gr.empty((SIZE, SIZE)), gr.empty((SIZE, SIZE))
    a[...], b[...] = np.random.default_rng(0).random((2, SIZE, SIZE))
    for module in modules.values():
        np.testing.assert_allclose(module(a, b), a.astype(float) @ b, rtol=1e-5)
    times = gr.in_turns({name: lambda module=module: module(a, b) for name, module in modules.items()})
    print(f"matmul of {SIZE} x {SIZE} in C, on {len(os.sched_getaffinity(0))} cores")
    print(f"stock IREE, one workgroup  {times['stock']:6.2f} ms")
    print(f"iree-graft, a grid         {times['grid']:6.2f} ms  {times['stock'] / times['grid']:.2f}x")


if __name__ == "__main__":
    main()
