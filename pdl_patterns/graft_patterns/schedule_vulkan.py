"""Chooses the tiles of a product on a GPU, and launches a workgroup for each."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import matrices_vulkan, tiles_vulkan
from graft_patterns.matrices_vulkan import MatrixTiling
from graft_patterns.operands_vulkan import QUAD, Operand, divides
from graft_patterns.tiles_vulkan import Tiling
from iree_graft import f16, f32

# Height and width of a tile, then of a thread's block. Threads that are left over split the depth.
_SHAPES = (
    (128, 128, 8, 8),
    (64, 128, 8, 8),
    (128, 64, 8, 4),
    (64, 64, 8, 4),
    (64, 64, 4, 4),
    (128, 32, 4, 4),
    (32, 64, 4, 4),
    (32, 32, 4, 4),
    (16, 32, 4, 4),
)
# Where workgroup memory is only the cache again, a copy to it and its barriers are pure cost.
_UNSTAGED = tuple(
    Tiling(down, 64 // down, each, each, QUAD, staged=False)
    for down, each in ((8, 8), (4, 8), (16, 8), (4, 4), (16, 4))
)
_FEW_ROWS = 4  # up to here, no weight is used often enough to be worth staging
# IREE's NVIDIA targets state CUDA's limit. This is Vulkan's, and it leaves room for several workgroups on a core.
_MOST_BYTES = 49152


class Sizes(NamedTuple):
    """Of `batch` products. Each is an int, or else known at run time only."""

    batch: Any
    rows: Any
    columns: Any
    depth: Any


class Schedule(NamedTuple):
    """With several tilings, each call takes the best for its sizes."""

    tilings: tuple[Tiling, ...]
    along_depth: tuple[bool, bool]  # how the left and the right operand lie


def is_few(size: Any) -> bool:
    return isinstance(size, int) and size <= _FEW_ROWS


def memory_limit(target: gr.Target) -> int:
    return min(target.workgroup_memory_bytes, _MOST_BYTES)


def workgroups(tiling: Tiling, sizes: Sizes) -> Any:
    return sizes.batch * gl.cdiv(sizes.rows, tiling.height) * gl.cdiv(sizes.columns, tiling.width)


def _time(tiling: Tiling, sizes: Sizes, target: gr.Target) -> Any:
    """Large tiles load less for each sum, but small ones occupy more cores and waste less at the edges."""
    return gl.cdiv(workgroups(tiling, sizes), target.compute_units) * tiling.cost


def choose(target: gr.Target, dtype: Any, sizes: Sizes, along_depth: tuple[bool, bool]) -> Schedule:
    def fits(tiling: Tiling) -> bool:
        size = 4 * tiling.floats(along_depth) + 2 * tiling.halves(along_depth)
        return size <= memory_limit(target) and tiling.threads <= target.max_threads

    def first_fits(families: Iterator[list[Tiling]]) -> list[Tiling]:
        return [fitting[0] for family in families if (fitting := list(filter(fits, family)))]

    depth = sizes.depth if isinstance(sizes.depth, int) else 1 << 20
    tilings = first_fits(_on_matrices(target, *target.matrix_shape)) if dtype is f16 and target.matrix_shape else []
    if not tilings:
        threads = 256 if target.max_threads >= 256 else 128
        tilings = first_fits(_on_registers(threads, depth)) if target.has_local_store else list(_UNSTAGED)
    if is_few(sizes.rows):
        return Schedule((_direct(target, tilings[0].threads, sizes, depth),), along_depth)

    def best(guess: int) -> Tiling:
        guessed = Sizes(*(size if isinstance(size, int) else guess for size in sizes))
        guessed = guessed if isinstance(sizes.batch, int) else guessed._replace(batch=max(1, guess // 128))
        return min(tilings, key=lambda tiling: _time(tiling, guessed, target))

    chosen = list(dict.fromkeys((best(8192), best(128))))
    if not isinstance(sizes.rows, int) and fits(direct := _direct(target, tilings[0].threads, sizes, depth)):
        chosen.append(direct)
    return Schedule(tuple(chosen), along_depth)


def _on_registers(threads: int, depth: int) -> Iterator[list[Tiling]]:
    """For each shape, the tilings from the deepest step to the one that needs least memory."""
    for height, width, rows, columns in _SHAPES:
        down, across = height // rows, width // columns
        slices = threads // (down * across)
        steps = [step for step in (max(16, 8 * slices), max(8, 4 * slices)) if step < 2 * depth or step == 8]
        if slices == 1 or (slices and rows * columns == QUAD * QUAD):
            yield [Tiling(down, across, rows, columns, step, slices) for step in steps]


def _on_matrices(target: gr.Target, m: int, n: int, k: int) -> Iterator[list[Tiling]]:
    subgroup = max(*target.subgroup_sizes, 32)
    for rows, columns, step in ((4, 4, 2 * k), (4, 2, 2 * k), (2, 2, 2 * k), (1, 1, 4 * k)):
        yield [
            MatrixTiling(2, 2, rows * m, columns * n, depth, subgroup=subgroup, matrix_size=m * n)
            for depth in (step, step // 2)
        ]


def _direct(target: gr.Target, threads: int, sizes: Sizes, depth: int) -> Tiling:
    """Each weight is read once, by one thread. Few columns to a workgroup, so that all cores draw on memory."""
    batch, columns = (
        size if isinstance(size, int) else guess for size, guess in ((sizes.batch, 1), (sizes.columns, 4096))
    )
    across = 8
    while across > 2 and batch * gl.cdiv(columns, across * QUAD) < target.compute_units:
        across //= 2
    while across < threads and threads // across * QUAD > depth:
        across *= 2
    rows = sizes.rows if isinstance(sizes.rows, int) else _FEW_ROWS
    return Tiling(1, across, rows, QUAD, threads // across * QUAD, threads // across, staged=False)


def launch(
    schedule: Schedule, sizes: Sizes, operands: Callable[[Any], tuple[Operand, Operand]], write: Callable[..., None]
) -> None:
    """A kernel's whole body. `write(batch, row, column, quad, masked)` gets sums, `masked` if some may lie outside."""
    tilings = schedule.tilings
    memory = gl.shared(f32, max(QUAD, *(tiling.floats(schedule.along_depth) for tiling in tilings)))
    halves = max(tiling.halves(schedule.along_depth) for tiling in tilings)
    stages = gl.shared(f16, halves) if halves else None
    chosen, count, least = 0, workgroups(tilings[0], sizes), _time(tilings[0], sizes, gl.target())
    for number, tiling in enumerate(tilings[1:], 1):
        time = _time(tiling, sizes, gl.target())
        chosen, count = gl.where(time < least, number, chosen), gl.where(time < least, workgroups(tiling, sizes), count)
        least = min(time, least)

    def run(tiling: Tiling, position: Any) -> None:
        rest, panel = divmod(position, gl.cdiv(sizes.columns, tiling.width))
        batch, block = divmod(rest, gl.cdiv(sizes.rows, tiling.height))

        def write_inside(row: Any, column: Any, quad: Any) -> None:
            has_row = divides(tiling.height, sizes.rows) or row < sizes.rows
            if has_row & (divides(tiling.width, sizes.columns) or column < sizes.columns):
                write(batch, row, column, quad, not divides(QUAD, sizes.columns))

        tile = (*operands(batch), block * tiling.height, panel * tiling.width, sizes.depth, write_inside)
        if isinstance(tiling, MatrixTiling):
            matrices_vulkan.product(tiling, memory, stages, *tile)
        else:
            tiles_vulkan.product(tiling, memory, *tile)

    for position in gl.grid(count, threads=tilings[0].threads):
        for number, tiling in enumerate(tilings):
            if chosen == number:
                run(tiling, position)
