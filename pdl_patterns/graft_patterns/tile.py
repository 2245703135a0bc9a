"""What CPU kernels do in vector registers: products of small tiles, transposes and exponentials."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import f32, i32

_SUMS_IN_FLIGHT = 8  # two multiply-add units, each four cycles deep
_POWER_OF_TWO = (0.0013264735, 0.009671518, 0.05550734, 0.24022242, 0.693147, 1.0)  # fitted on [-1/2, 1/2]
_ROUNDER = 1.5 * 2**23 + 127  # adding it leaves a biased exponent in the low bits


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


def dots(rows: Sequence[Any], columns: Sequence[Any], depth: Any, lanes: int) -> list[list[Any]]:
    """For each row and column, which both run along the depth, a vector whose lanes sum to their dot product."""
    sums = zeros(len(rows), len(columns), lanes)

    def add(k: Any, masked: bool) -> None:
        left = [f32(gl.load(row[k:], lanes, masked=masked)) for row in rows]
        for c, column in enumerate(columns):
            right = f32(gl.load(column[k:], lanes, masked=masked))
            for line, element in zip(sums, left, strict=True):
                line[c] = gl.fma(element, right, line[c])

    if not isinstance(depth, int) or depth >= lanes:
        for k in range(depth // lanes):
            add(k * lanes, False)
    if depth % lanes != 0:
        add(depth // lanes * lanes, True)
    return sums


def _exchange(a: Any, b: Any, span: int) -> list[Any]:
    """Swap the odd runs of `span` lanes in `a` with the even ones in `b`."""
    lanes = a.width
    return [
        gl.pick(a, b, [lanes + j - span if j & span else j for j in range(lanes)]),
        gl.pick(a, b, [lanes + j if j & span else j + span for j in range(lanes)]),
    ]


def transpose(vectors: Sequence[Any]) -> list[Any]:
    """Of as many vectors as each has lanes, a power of two."""
    result = list(vectors)
    for span in [1 << bit for bit in range(len(result).bit_length() - 1)]:
        for i in [i for i in range(len(result)) if not i & span]:
            result[i], result[i + span] = _exchange(result[i], result[i + span], span)
    return result


def sum_each(vectors: Sequence[Any]) -> Any:
    """The sums of as many vectors as each has lanes, as one vector."""
    result = list(vectors)
    for span in [1 << bit for bit in range(len(result).bit_length() - 1)]:
        pairs = [_exchange(a, b, span) for a, b in zip(result[::2], result[1::2], strict=True)]
        result = [a + b for a, b in pairs]
    return result[0]


def by_columns(read: Callable[[int, Any, int], Any], write: Callable[[Any, Any], None], count: Any, lanes: int) -> None:
    """Call `write(j, column)` for the first `count` columns of `lanes` rows. `read(row, j, width)` gives a vector."""
    if not isinstance(count, int) or count >= lanes:
        for block in range(count // lanes):
            for j, column in enumerate(transpose([read(row, block * lanes, lanes) for row in range(lanes)])):
                write(block * lanes + j, column)
    if not isinstance(count, int) or count % lanes:
        for j in range(count // lanes * lanes, count):
            write(j, gl.vector([read(row, j, 1)[0] for row in range(lanes)]))


def copy_transposed(rows: Sequence[Any], count: Any, target: Any, scale: Any = None) -> None:
    """`target[j, r] = rows[r][j] * scale` for each j below `count`. There are as many rows as lanes."""

    def write(j: Any, column: Any) -> None:
        gl.store(target[j], column if scale is None else column * scale)

    by_columns(lambda row, j, width: f32(gl.load(rows[row][j:], width)), write, count, len(rows))


def exp_nonpositive(x: Any) -> Any:
    """`exp` of f32 values that are at most 0, in about half the instructions. It is 0 below -87.7, and keeps NaN."""
    if gl.target().is_gpu:
        return gl.native_exp(x)
    x = gl.where(x < -88.0, -88.0, x)
    rounded = gl.fma(x, 1 / math.log(2), _ROUNDER)
    fraction = gl.fma(x, 1 / math.log(2), _ROUNDER - rounded)
    power = _POWER_OF_TWO[0]
    for coefficient in _POWER_OF_TWO[1:]:
        power = gl.fma(power, fraction, coefficient)
    return power * gl.bitcast(gl.bitcast(rounded, i32) << 23, f32)
