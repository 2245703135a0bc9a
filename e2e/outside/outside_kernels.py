"""One kernel in three kinds, and programs that call it."""

from typing import TypeVar

import numpy as np

import iree_graft as gr
from iree_graft import Out, Tensor

T = TypeVar("T")
N, ROWS = gr.dims("N *ROWS")


@gr.c_kernel("kernels/rotate.c", symbol="rotate", grid=ROWS)
def in_c(x: Tensor[T, ROWS, N], y: Out[T, ROWS, N]): ...


@gr.shader("kernels/rotate.comp")
def in_glsl(x: Tensor[T, ROWS, N], y: Out[T, ROWS, N]): ...


@gr.host_kernel
def in_numpy(x: Tensor[T, ROWS, N], y: Out[T, ROWS, N]):
    y[...] = rotated(x)


def rotated(x):
    return np.roll(x, -1, -1)


def rule_for(kernel):
    """The programs mark a call by an op that they use for nothing else."""

    @gr.rewrite(root=["math.sin", "math.ctpop"], name="offload")
    def offload(op, rw):
        rw.replace(op, kernel(op.operand))

    return offload


def chain(dtype, length, shape="3x7", name="main"):
    """A function that calls the kernel and subtracts the result from its second argument, again and again."""
    kind = f"tensor<{shape}x{'i1' if dtype is gr.boolean else dtype}>"
    call, subtract = ("math.sin", "arith.subf") if dtype.is_float else ("math.ctpop", "arith.subi")
    steps = (f"%c{n} = {call} %v{n} : {kind}\n%v{n + 1} = {subtract} %w, %c{n} : {kind}\n" for n in range(length))
    return f"func.func @{name}(%v0: {kind}, %w: {kind}) -> {kind} {{\n{''.join(steps)}return %v{length} : {kind}\n}}\n"


def chain_inputs(dtype, shape=(3, 7)):
    return np.random.default_rng(0).integers(0, 2 if dtype is gr.boolean else 100, (2, *shape)).astype(dtype.numpy)


def chained(x, w, length):
    for _ in range(length):
        x = w ^ rotated(x) if x.dtype == bool else w - rotated(x)
    return x


# Slices go in, and results go into a concatenation, all at offsets that are not aligned.
PIECES = """func.func @main(%x: tensor<12xf32>) -> tensor<9xf32> {
  %p = tensor.extract_slice %x[1][3][1] : tensor<12xf32> to tensor<3xf32>
  %q = tensor.extract_slice %x[5][3][1] : tensor<12xf32> to tensor<3xf32>
  %a = math.sin %p : tensor<3xf32>
  %b = math.sin %q : tensor<3xf32>
  %square = arith.mulf %a, %a : tensor<3xf32>
  %c = math.sin %square : tensor<3xf32>
  %y = tensor.concat dim(0) %square, %b, %c : (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) -> tensor<9xf32>
  return %y : tensor<9xf32>
}"""


def pieces(x):
    square = rotated(x[1:4]) ** 2
    return np.concatenate([square, rotated(x[5:8]), rotated(square)])
