"""The matmul kernel of `fast` beside NumPy's OpenBLAS: whole calls from Python, on all cores."""

import functools
import os

for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold OpenBLAS to an older kernel
    os.environ.pop(setting, None)

import numpy as np  # noqa: E402
from commands import relative_error  # noqa: E402

import iree_graft as gr  # noqa: E402

# Rows, depth, columns, and what the compiler knows.
CASES = [
    (128, 384, 384, "constant"),
    (128, 384, 1536, "constant"),
    (128, 1536, 384, "constant"),
    (197, 768, 3072, "constant"),
    (1500, 384, 1536, "dynamic rows"),
    (777, 1031, 259, "dynamic rows"),
    (1, 4096, 4096, "constant"),
    (2, 768, 3072, "dynamic rows"),
    (16, 2048, 2048, "constant"),
    (1024, 1024, 1024, "argument"),
    (1531, 2047, 1029, "argument"),
    (512, 8192, 512, "argument"),
]


def program(rows: int, w: np.ndarray, known: str) -> str:
    m = "?" if known == "dynamic rows" else rows
    x_type, y_type = (f"tensor<{m}x{size}xf32>" for size in w.shape)
    w_type = f"tensor<{w.shape[0]}x{w.shape[1]}xf32>"
    given = known == "argument"
    return f"""func.func @main(%x: {x_type}{f", %w: {w_type}" * given}) -> {y_type} {{
      {"" if given else f'%w = arith.constant dense<"0x{w.tobytes().hex()}"> : {w_type}'}
      %c0 = arith.constant 0 : index
      %rows = tensor.dim %x, %c0 : {x_type}
      %zero = arith.constant 0.0 : f32
      %empty = tensor.empty({"%rows" * (m == "?")}) : {y_type}
      %zeros = linalg.fill ins(%zero : f32) outs(%empty : {y_type}) -> {y_type}
      %y = linalg.matmul ins(%x, %w : {x_type}, {w_type}) outs(%zeros : {y_type}) -> {y_type}
      return %y : {y_type}
    }}"""


def main() -> None:
    generator = np.random.default_rng(0)
    print("| Rows x depth x columns | Weights | GFLOP/s | OpenBLAS | Ratio |\n|---|---|---|---|---|")
    for rows, depth, columns, known in CASES:
        x, w, y = gr.empty((rows, depth)), gr.empty((depth, columns)), gr.empty((rows, columns))
        x[:], w[:] = generator.standard_normal(x.shape), generator.standard_normal(w.shape)
        module = gr.compile(program(rows, w, known), require="linear")
        ours = functools.partial(module, x, *[w] * (known == "argument"))
        relative_error(ours(), x @ w)
        times = gr.in_turns({"ours": ours, "blas": functools.partial(np.matmul, x, w, out=y)}, rounds=5)
        ours_rate, blas_rate = (2e-6 * rows * depth * columns / ms for ms in times.values())
        weights = "constant; rows dynamic" if known == "dynamic rows" else known
        rates = f"{ours_rate:.0f} | {blas_rate:.0f} | {ours_rate / blas_rate:.0%}"
        print(f"| {rows} x {depth} x {columns} | {weights} | {rates} |", flush=True)


if __name__ == "__main__":
    main()
