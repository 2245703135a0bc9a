"""How the lines of a tensor are dealt out to workgroups, threads and lanes. Sizes are ints or run-time values."""

from typing import Any, NamedTuple

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import f32, ops

_SHORT = 6
_CPU_UNITS = 16  # with fewer lines than this, long ones are cut into chunks
_CPU_WIDTH_BITS = 6
_CPU_CHUNK = 65536
_GPU_THREADS = 1 << 18  # enough to fill a large GPU
_GPU_CHUNKS = 1024
_GPU_SHARE = 8  # the elements of a short line that one thread takes


class Plan(NamedTuple):
    """For a tensor [A, 1, N], whose lines are contiguous, or with `across` [A, N, B], where each lane has a line."""

    across: bool
    length: Any  # of a line
    columns: Any  # B, or 1
    width: int  # lanes
    team: int  # threads that share a line
    threads: int
    held: bool  # whether a line fits in its team's registers
    chunk: Any  # the length of a line's parts
    chunks: Any

    @property
    def step(self) -> int:
        """How far a team moves along its line with one vector for each thread."""
        return 1 if self.across else self.team * self.width

    @property
    def is_split(self) -> bool:
        """Whether a line can have several chunks."""
        return not isinstance(self.chunks, int) or self.chunks > 1


def is_static(*sizes: Any) -> bool:
    return all(isinstance(size, int) for size in sizes)


def power_of_two(size: int) -> int:
    """The smallest that is at least `size`."""
    return 1 << max(size - 1, 0).bit_length()


def as_lines(shape: tuple[Any, ...]) -> tuple[tuple[Any, ...], bool]:
    """The shape and `across` of a `Plan`, for lines along the second of two or three axes."""
    outer, length, inner = (*shape, 1)[:3]
    # A vector would be mostly empty for a very short line, which goes faster one element at a time.
    across = inner != 1 or (is_static(length) and length <= _SHORT)
    return (outer, length, inner) if across else (outer, 1, length), across


def plan_for(
    target: gr.Target, shape: tuple[Any, ...], across: bool, may_split: bool = True, scans: bool = False
) -> Plan:
    """A kernel that `scans` waits for its team at each step, so on a GPU it takes longer ones."""
    length, columns = shape[1:] if across else (shape[2], 1)
    width, team, threads = (
        _gpu_shape(target, shape, across, scans) if target.is_gpu else _cpu_shape(target, across, columns)
    )
    step = 1 if across else team * width
    lines = ops.max_size(shape[0] * gl.cdiv(columns, width), 1)
    if target.is_gpu:
        least, wanted = (32, _GPU_THREADS) if across else (max(32 * team, 2048), _GPU_THREADS // team)
        # Across lines, each thread reads all the chunks' results by itself, so they should be about √length.
        most = ops.min_size(ops.max_size(length // 2048, 128), 4096) if across else _GPU_CHUNKS
    else:
        least, wanted, most = _CPU_CHUNK // (width if across else 1), _CPU_UNITS, _CPU_UNITS
    chunks, chunk = 1, length
    if may_split and not (is_static(length) and length < 2 * least) and not (is_static(lines) and 2 * lines > wanted):
        chunks = ops.max_size(ops.min_size(length // least, wanted // lines, most), 1)
        chunk = ops.max_size(gl.cdiv(length, chunks * step), 1) * step
        chunks = ops.max_size(gl.cdiv(length, chunk), 1)
    registers = 32 // width if target.is_gpu else target.vector_registers // 2 * target.lanes(f32) // width
    held = is_static(length, chunks) and chunks == 1 and 0 < length <= registers * step
    return Plan(across, length, columns, width, team, threads, held, chunk, chunks)


def _cpu_shape(target: gr.Target, across: bool, columns: Any) -> tuple[int, int, int]:
    lanes = target.lanes(f32)
    if not across:
        return lanes, 1, 1
    if not is_static(columns):
        return 2 * lanes, 1, 1
    # Wide blocks read whole cache lines, and several in a row; but what the last one repeats is wasted.
    widths = [1 << bits for bits in range(_CPU_WIDTH_BITS) if 1 << bits <= max(columns, 1)]
    return min(widths, key=lambda width: gl.cdiv(columns, width) * (max(width, lanes) + lanes)), 1, 1


def _gpu_shape(target: gr.Target, shape: tuple[Any, ...], across: bool, scans: bool) -> tuple[int, int, int]:
    usual = min(128, target.max_threads)
    if across:
        return 1, 1, usual
    length = shape[2]
    if not is_static(length):
        return (_GPU_SHARE if scans else 1), usual, usual
    team = min(power_of_two(gl.cdiv(length, _GPU_SHARE)), 256, power_of_two(target.max_threads + 1) // 2)
    return (_GPU_SHARE if scans else 4 if length % 4 == 0 else 1), team, (team if team >= 32 else usual)
