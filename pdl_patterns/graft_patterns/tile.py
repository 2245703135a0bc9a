"""What CPU kernels do in vector registers: products of small tiles, and transposes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import f32

_SUMS_IN_FLIGHT = 8  # two multiply-add units, each four cycles deep


@dataclass(frozen=True)
class Tiling:
    """A tile of a product that stays in registers: `rows` by `vectors` sums."""

    rows: int
    vectors: int
    lanes: int

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def cost(self) -> float:
        """Of one step along the depth, in multiply-adds."""
        sums, loads = self.rows * self.vectors, self.rows + self.vectors
        return max(sums, loads, _SUMS_IN_FLIGHT) + loads / 8


def fitting(target: gr.Target) -> list[Tiling]:
    """Every tile that the target's registers hold."""
    spare = 2 if target.arch.startswith("x86") and "fma" not in target.features else 1  # for an element, and a product
    return [
        Tiling(rows, vectors, target.lanes(f32))
        for rows in range(1, 9)
        for vectors in range(1, 9)
        if (rows + 1) * vectors + spare <= target.vector_registers
    ]


def zeros(rows: int, vectors: int, lanes: int) -> list[list[Any]]:
    return [[gl.full(lanes, 0.0) for _ in range(vectors)] for _ in range(rows)]


def load(array: Any, rows: int, vectors: int, lanes: int) -> list[list[Any]]:
    """The tile in the top left corner of a matrix."""
    return [[f32(gl.load(array[r, v * lanes :], lanes)) for v in range(vectors)] for r in range(rows)]


def store(array: Any, sums: Sequence[Sequence[Any]], lanes: int) -> None:
    for r, line in enumerate(sums):
        for v, total in enumerate(line):
            gl.store(array[r, v * lanes :], total)


def step(sums: list[list[Any]], rows: Sequence[Any], panel: Any, k: Any, lanes: int) -> None:
    """Add `rows[r][k] * panel[k, :]` to each `sums[r]`."""
    weights = [f32(gl.load(panel[k, v * lanes :], lanes)) for v in range(len(sums[0]))]
    for row, line in zip(rows, sums, strict=True):
        element = gl.full(lanes, f32(row[k]))
        for v, weight in enumerate(weights):
            line[v] = gl.fma(element, weight, line[v])


def accumulate(
    sums: list[list[Any]], rows: Sequence[Any], panel: Any, depth: Any, lanes: int, ahead: Any = None, stride: Any = 0
) -> None:
    """A `step` for each k below `depth`, which also prefetches `ahead[k * stride]`."""
    for k in range(depth):  # unrolled, LLVM would spill the sums
        if ahead is not None:
            gl.prefetch(ahead[k * stride :], level=2)
        step(sums, rows, panel, k, lanes)
