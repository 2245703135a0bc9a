"""Attention on GPUs in one pass. A workgroup takes a block of queries through all keys, with an online softmax."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import tiles_vulkan as tiles
from graft_patterns.operands_vulkan import QUAD, Operand, clamp, divides, matrix, run
from graft_patterns.schedule_vulkan import memory_limit
from graft_patterns.tiles_vulkan import Tiling
from iree_graft import Out, Strided, Tensor, boolean, f32

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
B, H, G, S, L, D, E, P, W = gr.dims("B H G S L D E P W")

_KEYS = 64  # in a block
_PITCH = _KEYS + QUAD  # of the weights in workgroup memory: the rows that neighbours hold fall in different banks


class Plan(NamedTuple):
    """The tilings of the two products. They give a thread the same rows, so its running sums stay in registers."""

    scores: Tiling
    values: Tiling
    parts: int = 1  # workgroups that split the keys, where few queries would leave the GPU idle

    @property
    def floats(self) -> int:
        """Of the memory that stages and row reductions use in turn."""
        values = 2 * tiles.stage_size(self.values.width, self.values.depth, False)
        return max(self.scores.floats((True, True)), values, self.scores.across * (self.scores.height + QUAD))


def choose(target: gr.Target, heads: Any, rows: Any, keys: Any, width: Any) -> Plan:
    """The tallest block of queries that still occupies the GPU. `width` is that of a value."""
    is_bounded = isinstance(rows, int)
    guesses = zip((heads, rows, keys, width), (16, 256, 2048, 64), strict=True)
    heads, rows, keys, width = (size if isinstance(size, int) else guess for size, guess in guesses)
    across, plans = 8 if width <= 32 else 16, []
    for height in (64, 32, 16):
        if height == 16 or (rows > height // 2 and heads * gl.cdiv(rows, height) >= target.compute_units):
            each = max(QUAD, height * across // 128)
            for depth in (16, 8):
                scores = Tiling(height // each, across, each, _KEYS // across, depth)
                plans.append(Plan(scores, Tiling(height // each, across, each, 8 if width > 64 else 4, depth)))
    plan = next(plan for plan in plans if 4 * (plan.floats + plan.scores.height * _PITCH) <= memory_limit(target))
    parts = min(2 * target.compute_units // max(1, heads * gl.cdiv(rows, plan.scores.height)), keys // (2 * _KEYS))
    return plan._replace(parts=parts) if is_bounded and parts >= 4 else plan


def attend(
    q: Any,
    k: Any,
    v: Any,
    scale: Any,
    bias: Any,
    keep: Any,
    causal: bool,
    zero_nan: bool,
    target: gr.Target,
) -> Any:
    """Heads are written side by side, as the projection that follows reads them."""
    batch, heads, group, queries, _ = q.shape
    plan, width = choose(target, batch * heads, group * queries, *v.shape[2:]), v.shape[3]
    arguments = q, k, v, scale, bias, keep, causal, zero_nan, plan
    if plan.parts == 1:
        y = attention(*arguments, P=1, W=width, U=q.dtype)
    else:
        parts = attention(*arguments, P=plan.parts, W=width + QUAD, U=f32).reshape(-1, plan.parts, width + QUAD)
        y = merge(parts, zero_nan, E=width, U=q.dtype)
    return y.reshape(batch, queries, heads, group, width).transpose(0, 2, 3, 1, 4)


@gr.kernel
def attention(
    q: Strided[T, B, H, G, S, D],
    k: Strided[T, B, H, L, D],
    v: Strided[T, B, H, L, E],
    scale: f32,
    bias: Strided[T, B, H, G, S, L] | None,
    keep: Strided[boolean, B, H, G, S, L] | None,
    causal: bool,
    zero_nan: bool,
    plan: Plan,
    y: Out[U, B, S, H, G, P, W],
) -> None:
    """With several parts, a row of `y` holds weighted sums of values, then its peak score and its total weight."""
    tiling, height = plan.scores, plan.scores.height
    memory, weights = gl.shared(f32, plan.floats), gl.shared(f32, height, _PITCH)
    blocks = gl.cdiv(S * G, height)  # the query heads that share keys are rows of one block
    share, panels = gl.cdiv(L, P * _KEYS) * _KEYS, gl.cdiv(E, plan.values.width)
    for b, h, block, part, panel in gl.grid(B, H, blocks, P, panels, threads=tiling.threads):
        top, first = max(blocks - 1 - block, 0) * height, panel * plan.values.width  # the longest go first, if causal
        down, across, _ = tiles.place(tiling)
        rows = [tiles.offset(tiling.down, down, row) for row in range(tiling.rows)]
        columns = [tiles.offset(tiling.across, across, column) for column in range(0, tiling.columns, QUAD)]
        queries = _queries(q[b, h])
        masks = [None if mask is None else mask[b, h] for mask in (bias, keep)]
        peaks, totals, sums = gl.full(tiling.rows, -math.inf), gl.full(tiling.rows, 0.0), tiles.zeros(plan.values)
        last = min(L, (top + height - 1) // G + 1) if causal else L
        for start in range(part * share, min(part * share + share, last), _KEYS):
            scores = tiles.accumulate(
                tiling, memory, queries, matrix(k[b, h], True), top, start, D, tiles.zeros(tiling)
            )
            scores = [
                [_masked(quad * scale, top + rows[i], start + columns[j], masks, causal) for j, quad in enumerate(line)]
                for i, line in enumerate(scores)
            ]
            highest = _across(tiling, memory, [_highest(line) for line in scores], _larger, peaks)
            base = _finite(highest)
            fading, peaks = gl.native_exp(peaks - base), highest
            scores = [[gl.native_exp(quad - base[i]) for quad in line] for i, line in enumerate(scores)]
            totals = totals * fading + gl.vector([gl.reduce_sum(sum(line[1:], line[0])) for line in scores])
            for row, line in zip(rows, scores, strict=True):
                for column, quad in zip(columns, line, strict=True):
                    gl.store(weights[row, column:], _weight(quad, zero_nan))
            gl.barrier()
            fading = _weight(fading, zero_nan)
            sums = [[quad * fading[i] for quad in line] for i, line in enumerate(sums)]
            sums = tiles.accumulate(plan.values, memory, _held(weights), _values(v[b, h], start), 0, first, _KEYS, sums)
        totals = _across(
            tiling, memory, [totals[i] for i in range(tiling.rows)], operator.add, gl.full(tiling.rows, 0.0)
        )
        if P == 1:
            factors = _normalizer(totals, zero_nan)
            sums = [[quad * factors[i] for quad in line] for i, line in enumerate(sums)]
        elif (across == 0) & (panel == 0):
            for i, row in enumerate(rows):
                _writer(y[b, :, h, :, part, E:], top, 0)(row, 0, gl.vector([peaks[i], totals[i], 0.0, 0.0]))
        tiles.each_quad(plan.values, sums, _writer(y[b, :, h, :, part, :E], top, first))


@gr.kernel
def merge(parts: Tensor[f32, S, P, W], zero_nan: bool, y: Out[U, S, E]) -> None:
    for row, column in gl.parallel(S, E):
        peak, total, value = -math.inf, 0.0, 0.0
        for part in range(P):
            peak = _larger(parts[row, part, E], peak)
        for part in range(P):
            fading = gl.native_exp(parts[row, part, E] - _finite(peak))
            total += fading * parts[row, part, E + 1]
            value += _weight(fading, zero_nan) * parts[row, part, column]
        y[row, column] = value * _normalizer(total, zero_nan)


def _finite(peak: Any) -> Any:
    """What to subtract from scores, even if all so far are masked."""
    return gl.where(peak == -math.inf, 0.0, peak)


def _weight(value: Any, zero_nan: bool) -> Any:
    """Only a row with a NaN has weights above 1. Its total records that; its sums must stay finite, to become 0."""
    return gl.where(value < 2, value, 0.0) if zero_nan else value


def _normalizer(total: Any, zero_nan: bool) -> Any:
    return gl.where(zero_nan & ~(total > 0), 0.0, 1 / total)


def _queries(q: Any) -> Operand:
    def read(row: Any, first: Any, lanes: int) -> tuple[Any, Any]:
        s, g = divmod(clamp(row, S * G), G)
        return run(q[g, s], first, lanes), True

    return Operand(read, along_depth=True)


def _held(weights: Any) -> Operand:
    return Operand(lambda row, key, lanes: (gl.load(weights[row, key:], lanes), True), along_depth=True, staged=False)


def _values(v: Any, start: Any) -> Operand:
    def read(first: Any, key: Any, lanes: int) -> tuple[Any, Any]:
        return run(v[clamp(start + key, L)], first, lanes), divides(_KEYS, L) or start + key < L

    return Operand(read, along_depth=False)


def _writer(y: Any, top: Any, first: Any) -> Callable[[Any, Any, Any], None]:
    def write(row: Any, column: Any, quad: Any) -> None:
        if (top + row < S * G) & (first + column < y.shape[2]):
            gl.store(y[(top + row) // G, (top + row) % G, first + column :], quad, masked=not divides(QUAD, y.shape[2]))

    return write


def _masked(scores: Any, row: Any, key: Any, masks: list[Any], causal: bool) -> Any:
    (s, g), (bias, keep), keys = divmod(clamp(row, S * G), G), masks, key + gl.iota(QUAD)
    counts = (divides(_KEYS, L) or keys < L) & (not causal or keys <= s)
    if keep is not None:
        counts &= run(keep[g, s], key, QUAD)
    return gl.where(counts, scores if bias is None else scores + f32(run(bias[g, s], key, QUAD)), -math.inf)


def _larger(a: Any, b: Any) -> Any:
    """It may pass over a NaN, which still reaches the result through its own weight."""
    return gl.where(a > b, a, b)


def _highest(quads: list[Any]) -> Any:
    found = quads[0][0]
    for lane in [quad[lane] for quad in quads for lane in range(QUAD)][1:]:
        found = _larger(lane, found)
    return found


def _across(tiling: Tiling, memory: Any, own: list[Any], combine: Callable[[Any, Any], Any], found: Any) -> Any:
    """Combine into `found` the values, one for each row, of all threads that share this one's rows."""
    down, across, _ = tiles.place(tiling)
    gl.store(memory[across * (tiling.height + QUAD) + down * tiling.rows :], gl.vector(own))
    gl.barrier()
    for other in range(tiling.across):
        found = combine(gl.load(memory[other * (tiling.height + QUAD) + down * tiling.rows :], tiling.rows), found)
    return found
