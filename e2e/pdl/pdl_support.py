"""What the PDL tests share."""

import subprocess
from pathlib import Path

import graft_patterns
import iree_graft as gr

SPECS = Path(__file__).parent / "specs"
NEGATE, KERNELS = SPECS / "negate.pdl.mlir", SPECS / "kernels.c"
PACK = Path(graft_patterns.__file__).parent
MLP, MLP_C = PACK / "mlp.pdl.mlir", PACK / "mlp.c"


def run(*command):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True)


def reasons(report):
    return [miss.reason for rule in report.rules for miss in rule.misses]


def matmul(name, x, w, m="?", k="?", n="?", *, element="f32", extra=""):
    """The lines that define `%name = %x @ %w`."""
    left, right, result = f"tensor<{m}x{k}x{element}>", f"tensor<{k}x{n}x{element}>", f"tensor<{m}x{n}xf32>"
    sizes = [f"%{name}_{which}" for which, size in (("m", m), ("n", n)) if size == "?"]
    return f"""
  %{name}_0 = arith.constant 0 : index
  %{name}_1 = arith.constant 1 : index
  %{name}_m = tensor.dim %{x}, %{name}_0 : {left}
  %{name}_n = tensor.dim %{w}, %{name}_1 : {right}
  %{name}_zero = arith.constant 0.0 : f32
  %{name}_empty = tensor.empty({", ".join(sizes)}) : {result}
  %{name}_init = linalg.fill ins(%{name}_zero : f32) outs(%{name}_empty : {result}) -> {result}
  %{name} = linalg.matmul {extra} ins(%{x}, %{w} : {left}, {right}) outs(%{name}_init : {result}) -> {result}"""


def product(function, m="?", k="?", n="?", *, element="f32", extra="", then=""):
    """A function that multiplies its arguments. `then` is the body of a generic on the product, from `%v` to `%r`."""
    result, identity = f"tensor<{m}x{n}xf32>", "affine_map<(i, j) -> (i, j)>"
    generic = f"""
  %z = linalg.generic {{indexing_maps = [{identity}, {identity}], iterator_types = ["parallel", "parallel"]}}
      ins(%y : {result}) outs(%y_empty : {result}) {{
  ^bb0(%v: f32, %unused: f32):
    {then}
    linalg.yield %r : f32
  }} -> {result}"""
    return f"""
func.func @{function}(%x: tensor<{m}x{k}x{element}>, %w: tensor<{k}x{n}x{element}>) -> {result} {{
  {matmul("y", "x", "w", m, k, n, element=element, extra=extra)}{generic if then else ""}
  return {"%z" if then else "%y"} : {result}
}}"""


TRANSPOSED = (
    "indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, "
    "affine_map<(i, j, k) -> (i, j)>]"
)


@gr.pdl.pattern
def any_matmul(p):
    """As loose as a spec can be: it mentions no operand's type and no attribute."""
    x, w = p.operand(), p.operand()
    root = p.op("linalg.matmul", x, w, p.op("linalg.fill", p.constant("0.0 : f32"), p.operand()))
    with p.rewrite(root):
        scalars = [p.dim(x, 0, "i32"), p.dim(w, 1, "i32"), p.dim(x, 1, "i32"), p.constant("false")]
        p.dispatch(root, "mlp_external", [x, w], sizes=[p.dim(x, 0), p.dim(w, 1)], scalars=scalars)
