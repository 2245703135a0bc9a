"""What the CPU convolutions share: cutting rows into register tiles, and finishing a row of the result."""

import math
from collections.abc import Callable
from typing import Any

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns.tile import Tiling


def part(number: Any, total: Any, parts: Any) -> tuple[Any, Any]:
    """The bounds of one of `parts` runs, whose lengths differ by one at most."""
    return number * total // parts, (number + 1) * total // parts


def heights(total: Any, parts: Any, most: int) -> tuple[int, int]:
    """The two heights of tile that cover each `part`. With both, 49 rows take no more time than they need."""
    if isinstance(total, int) and isinstance(parts, int):
        return max(total // parts, 1), gl.cdiv(total, parts)
    return max(most - 1, 1), most


def with_height(rows: Any, choices: tuple[int, int], body: Callable[[int], None]) -> None:
    """Call `body` with the lesser choice that holds that many rows, as a compile-time number."""
    if choices[0] == choices[1] or rows > choices[0]:
        body(choices[1])
    else:
        body(choices[0])


def cost(tiling: Tiling, rows: int) -> float:
    """Of one step along the depth for that many rows, in multiply-adds."""
    parts = gl.cdiv(rows, tiling.rows)
    low, taller = divmod(rows, parts)
    short, tall = (Tiling(height, tiling.vectors, tiling.lanes).cost for height in (low, low + 1))
    return (parts - taller) * short + taller * tall


def widest(count: int, lanes: int, most: int) -> int:
    """The widest vector, of up to `most` registers, that divides the count; or else one register.

    The registers' instructions interleave, which hides the latency of a long epilogue.
    """
    return lanes * max(n for n in range(1, most + 1) if n == 1 or count % (n * lanes) == 0)


def each_vector(panel: Any, columns: int, tiling: Tiling, body: Callable[..., None], most: int = 1) -> None:
    """Call `body(offset, width, masked)` for each vector of a panel that holds some of the columns."""
    width = tiling.width
    step = widest(math.gcd(width, columns), tiling.lanes, most)
    count = width if columns % width == 0 else min(width, columns - panel * width)
    for vector in range(count // step):
        body(vector * step, step, False)
    if columns % step and count < width:
        body(columns % width // step * step, step, True)


def finish(value: Any, epilogue: gr.Epilogue, y: Any, row: Any, column: Any, end: Any, masked: bool) -> None:
    gl.store(y[row, column:end], epilogue(value, row, column, masked=masked), masked=masked)


def prefetch(epilogue: Any, y: Any, row: Any, column: Any, width: int) -> None:
    """Ask for the lines that `finish` will touch. They lie a row apart, so the hardware does not see them coming."""
    for offset in gl.unroll(0, width, 16):
        gl.prefetch(y[row, column + offset :])
        epilogue.prefetch(row, column + offset, level=1)
