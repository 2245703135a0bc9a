"""Attention for CPUs, in one pass over the keys with an online softmax. Keys and values are read where they lie.

With many queries, each has a vector lane: the softmax then needs no sums across lanes, and only the queries and the
results are transposed. With few, as in decoding, the lanes run along the keys and the values instead.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import shares, tile
from graft_patterns.tile import Tiling
from iree_graft import Out, Strided, boolean, f32, i32, index, ops

F = TypeVar("F", bound=Any)
B, H, G, S, T, D, E, ROOMS, LINES, W = gr.dims("B H G S T D E ROOMS LINES W")

_KEYS = 96  # in a block; their scores stay in the first-level cache
_LOWEST = -3.4028234663852886e38  # the running maximum starts finite, so that -inf minus it is not NaN
_SPARE_LINES = 8  # one query's sums are padded to whole groups of vectors


@dataclass(frozen=True)
class Masking:
    causal: bool
    zero_nan: bool
    same_for_all_queries: bool


@dataclass(frozen=True, eq=False)
class _Head:
    """One head of keys, with the queries that read it. Row r of those is at position r // G, in head r % G."""

    q: Any
    k: Any
    v: Any
    bias: Any
    keep: Any
    y: Any
    scale: Any
    masking: Masking


def attend(
    q: ops.Array,
    k: ops.Array,
    v: ops.Array,
    scale: Any,
    bias: ops.Array | None,
    keep: ops.Array | None,
    causal: bool,
    zero_nan: bool,
    target: gr.Target,
) -> Any:
    """The result is [B, H, G, S, E], and lies in memory with the heads side by side, as the next layer reads it."""
    widths = [8, 16, 2 * target.lanes(f32)]  # narrow, since the last block of queries is padded
    tilings = [t for t in tile.fitting(target) if t.width in widths and _KEYS % t.rows == 0]
    tiling = min(tilings, key=lambda t: t.cost / (t.rows * t.vectors))
    lines = q.shape[-1] + v.shape[-1] + _SPARE_LINES
    fits = isinstance(lines, int) and ((lines + _KEYS) * tiling.width + _KEYS) * 4 < target.scratch_bytes - 256
    masking = Masking(causal, zero_nan, all(m is None or m.strides[2:4] == (0, 0) for m in (bias, keep)))
    rooms = {"ROOMS": 1, "LINES": 1} if fits else {"ROOMS": 128, "LINES": lines}
    y, _ = attention(q, k, v, scale, bias, keep, masking, tiling, W=tiling.width, **rooms)
    return y.transpose(0, 2, 3, 1, 4)


@gr.kernel
def attention(
    q: Strided[F, B, H, G, S, D],
    k: Strided[F, B, H, T, D],
    v: Strided[F, B, H, T, E],
    scale: f32,
    bias: Strided[F, B, H, G, S, T] | None,
    keep: Strided[boolean, B, H, G, S, T] | None,
    masking: Masking,
    tiling: Tiling,
    y: Out[F, B, S, H, G, E],
    rooms: Out[f32, ROOMS, LINES, W],  # one for each workgroup, if heads are too wide for scratch memory
) -> None:
    few = S * G <= W * 3 // 8
    each = gl.where(few, S * G, gl.cdiv(S * G, W))
    units = B * H * each
    workgroups = shares.count(units, max(T, 8) * (D + E) * gl.where(few, 4, W))
    workgroups = workgroups if ROOMS == 1 else min(workgroups, ROOMS)
    scores = gl.scratch(f32, _KEYS, W)
    for workgroup in gl.grid(workgroups):
        room = gl.scratch(f32, D + E + _SPARE_LINES, W) if ROOMS == 1 else rooms[workgroup]
        begin, end = shares.bounds(workgroup, workgroups, units)
        for unit in range(begin, end):
            b, h = divmod(unit // each, H)
            masks = [None if mask is None else mask[b, h] for mask in (bias, keep)]
            head = _Head(q[b, h], k[b, h], v[b, h], masks[0], masks[1], y[b, :, h], scale, masking)
            if few:
                _one_query(head, unit % each, scores, room, tiling.lanes)
            else:  # under a causal mask the last queries take longest, so they go first
                _many_queries(head, (each - 1 - unit % each) * W, scores, room, tiling)


def _mask(head: _Head, row: Any, t: Any, width: int, masked: bool = False) -> Any:
    """What to add to a row's scores from key t on: the bias, and -inf for the keys not to keep."""
    s, g = divmod(row, G)
    term = 0.0 if head.bias is None else f32(gl.load(head.bias[g, s, t:], width, masked=masked))
    if head.keep is None:
        return term
    return gl.where(gl.load(head.keep[g, s, t:], width, masked=masked), term, -math.inf)


def _visible_keys(head: _Head, top: Any, bottom: Any, lanes: int) -> Any:
    """How many keys these rows read. A mask hides the rest from them all, as padding and causal masks do."""
    if head.masking.causal:
        return min((bottom - 1) // G + 1, T)
    if (head.bias is None and head.keep is None) or (isinstance(T, int) and lanes >= T):
        return T
    keys, hidden = T, True
    while keys > lanes and hidden:
        shown = gl.full(lanes, False)
        for row in range(top, top + 1 if head.masking.same_for_all_queries else bottom):
            shown |= ~(_mask(head, row, max(keys - lanes, 0), lanes) <= _LOWEST)
        hidden = not gl.reduce_max(shown)
        keys = gl.where(hidden, keys - lanes, keys)
    return keys


def _first_key() -> Any:
    """A run-time 0 if there are several blocks, or the `while` over them would unroll."""
    return 0 if isinstance(T, int) and T <= _KEYS else index(0)


def _keys_needed(head: _Head, keys: Any, highest: Any) -> Any:
    """A row whose every bias is the lowest finite number hides nothing: it weighs all keys alike."""
    return keys if head.bias is None else gl.where(highest < _LOWEST / 2, T, keys)


def _add_mask(head: _Head, scores: Any, term: Any) -> Any:
    """A key that is not kept does not count, even if its score is NaN."""
    return scores + term if head.keep is None else gl.where(term == -math.inf, term, scores + term)


def _larger(a: Any, b: Any) -> Any:
    """One instruction. It drops a NaN in `a`, which reaches the result through its exponential."""
    return gl.where(a > b, a, b)


def _normalized(head: _Head, sums: Any, inverse: Any) -> Any:
    """The weights of a row are all NaN if their total is 0 or NaN, and the program may put zeros in their place."""
    return gl.where((inverse < math.inf) | (not head.masking.zero_nan and T != 0), sums * inverse, 0.0)


def _rows(top: Any, lanes: int) -> list[Any]:
    """The row in each lane. Lanes past the last row repeat it."""
    whole = isinstance(S * G, int) and S * G % W == 0
    return [top + lane if whole else min(top + lane, S * G - 1) for lane in range(lanes)]


def _many_queries(head: _Head, top: Any, scores: Any, room: Any, tiling: Tiling) -> None:
    """The W rows from `top` on."""
    lanes, vectors = tiling.lanes, tiling.vectors
    queries, results = room[:D], room[D:]
    for j in range(0, W, lanes):
        lines = [head.q[row % G, row // G] for row in _rows(top + j, lanes)]
        tile.copy_transposed(lines, D, queries[:, j:], head.scale)
    for e in range(E):
        gl.store(results[e], gl.full(W, 0.0))
    highest = [gl.full(lanes, _LOWEST) for _ in range(vectors)]
    totals = [gl.full(lanes, 0.0) for _ in range(vectors)]
    start, keys = _first_key(), _visible_keys(head, top, min(top + W, S * G), lanes)
    while start < keys:
        start = max(start, 0)
        count = min(keys - start, _KEYS)
        _score(head.k[start:], head.v[start:], count, queries, scores, tiling)
        _mask_block(head, top, start, count, scores, lanes)
        before = list(highest)
        for t in range(count):
            highest = [_larger(gl.load(scores[t, i * lanes :], lanes), old) for i, old in enumerate(highest)]
        fades = [tile.exp_nonpositive(old - new) for old, new in zip(before, highest, strict=True)]
        totals = [total * fade for total, fade in zip(totals, fades, strict=True)]
        for t in range(count):
            for i in gl.unroll(vectors):
                weight = tile.exp_nonpositive(gl.load(scores[t, i * lanes :], lanes) - highest[i])
                gl.store(scores[t, i * lanes :], weight)
                totals[i] += weight
        _weigh(head.v[start:], count, scores, fades, results, tiling)
        start, keys = start + count, _keys_needed(head, keys, gl.reduce_min(gl.minimum(*highest)))
    tile.store(scores, [[1 / total for total in totals]], lanes)
    for j in range(0, W, lanes):
        _put(head, _rows(top + j, lanes), results[:, j:], gl.load(scores[0, j:], lanes))


def _mask_block(head: _Head, top: Any, start: Any, count: Any, scores: Any, lanes: int) -> None:
    def add(place: Any, term: Any, width: int) -> None:
        gl.store(place, _add_mask(head, gl.load(place, width), term))

    def add_transposed(j: Any, rows: list[Any]) -> None:
        def read(lane: int, t: Any, width: int) -> Any:
            return _mask(head, rows[lane], start + t, width)

        tile.by_columns(read, lambda t, term: add(scores[t, j:], term, lanes), count, lanes)

    if not head.masking.same_for_all_queries:
        for j in range(0, W, lanes):
            add_transposed(j, _rows(top + j, lanes))
    elif head.bias is not None or head.keep is not None:
        for t in range(count):
            add(scores[t], _mask(head, 0, start + t, 1)[0], W)
    if head.masking.causal:
        for t in range(max(top // G + 1 - start, 0), count):
            is_early = gl.iota(W) < i32((start + t) * G - top)
            gl.store(scores[t], gl.where(is_early, -math.inf, gl.load(scores[t], W)))


def _put(head: _Head, rows: list[Any], results: Any, inverse: Any) -> None:
    lanes, lines = len(rows), [head.y[row // G, row % G] for row in rows]
    if not isinstance(E, int) or lanes <= E:
        for block in range(E // lanes):
            columns = [_normalized(head, gl.load(results[block * lanes + e], lanes), inverse) for e in range(lanes)]
            for line, values in zip(lines, tile.transpose(columns), strict=True):
                gl.store(line[block * lanes :], values)
    if E % lanes != 0:
        for e in range(E // lanes * lanes, E):
            column = _normalized(head, gl.load(results[e], lanes), inverse)
            for lane, line in enumerate(lines):
                line[e] = column[lane]


def _score(keys: Any, values: Any, count: Any, queries: Any, scores: Any, tiling: Tiling) -> None:
    def multiply(first: Any, lines: list[Any]) -> None:
        sums = tile.zeros(len(lines), tiling.vectors, tiling.lanes)
        for d in range(D):
            # The next keys, and these ones' values: rows that lie far apart hide from the processor's prefetcher.
            row, column = first + d % 8, d // 8 * 8
            gl.prefetch(keys[row + height, column:], level=2)
            gl.prefetch(values[row, column:], level=2)
            tile.step(sums, lines, queries, d, tiling.lanes)
        tile.store(scores[first:], sums, tiling.lanes)

    height = tiling.rows
    whole = count // height * height
    for first in range(0, whole, height):
        multiply(first, [keys[first + r] for r in range(height)])
    if whole < count:
        multiply(whole, [keys[min(whole + r, count - 1)] for r in range(height - 1)])


def _weigh(values: Any, count: Any, weights: Any, fades: list[Any], results: Any, tiling: Tiling) -> None:
    """`results = results * fades + values.T @ weights`."""

    def multiply(first: Any, height: int) -> None:
        sums = tile.load(results[first:], height, tiling.vectors, tiling.lanes)
        sums = [[total * fade for total, fade in zip(line, fades, strict=True)] for line in sums]
        tile.accumulate(sums, [values[:, first + r] for r in range(height)], weights, count, tiling.lanes)
        tile.store(results[first:], sums, tiling.lanes)

    first = 0
    for height, tiles in _cover(E, tiling.rows):
        for number in range(tiles):
            multiply(first + number * height, height)
        first += height * tiles


def _cover(size: Any, most: int) -> list[tuple[int, Any]]:
    """Heights of tiles, and how many of each, that add up to the size."""
    if not isinstance(size, int):
        return [(most, size // most), (1, size % most)]
    tiles = gl.cdiv(size, most)
    height, taller = divmod(size, tiles)
    return [(h, n) for h, n in [(height + 1, taller), (height, tiles - taller)] if n]


def _one_query(head: _Head, row: Any, scores: Any, room: Any, lanes: int) -> None:
    s, g = divmod(row, G)
    vectors = gl.cdiv(gl.cdiv(E, lanes), gl.cdiv(E, 8 * lanes)) if isinstance(E, int) else 4
    chunks = gl.cdiv(E, vectors * lanes)
    ragged = not isinstance(E, int) or E % (vectors * lanes) != 0
    for i in range(chunks * vectors):
        gl.store(room[i], gl.full(lanes, 0.0))
    highest, total = f32(_LOWEST), gl.full(lanes, 0.0)
    start, keys = _first_key(), _visible_keys(head, row, row + 1, lanes)
    while start < keys:
        start = max(start, 0)
        count = min(keys - start, _KEYS)
        largest = gl.full(lanes, highest)
        for i in range(gl.cdiv(count, lanes)):
            t = start + i * lanes
            (sums,) = tile.dots([head.q[g, s]], [head.k[min(t + r, keys - 1)] for r in range(lanes)], D, lanes)
            found = tile.sum_each(sums) * head.scale
            if head.bias is not None or head.keep is not None:
                found = _add_mask(head, found, _mask(head, row, t, lanes, masked=True))
            found = gl.where(gl.iota(lanes) < i32(count - i * lanes), found, -math.inf)
            gl.store(scores[i], found)
            largest = _larger(found, largest)
        before, highest = highest, gl.reduce_max(largest)
        fade = tile.exp_nonpositive(gl.full(lanes, before - highest))
        total *= fade
        weights = gl.scratch(f32, _KEYS)
        for i in range(gl.cdiv(count, lanes)):
            weight = tile.exp_nonpositive(gl.load(scores[i], lanes) - highest)
            gl.store(weights[i * lanes :], weight)
            total += weight
        for chunk in range(chunks):
            sums = [gl.load(room[chunk * vectors + i], lanes) * fade for i in range(vectors)]
            for t in range(count):
                line = head.v[start + t, chunk * vectors * lanes :]
                values = [f32(gl.load(line[i * lanes :], lanes, masked=ragged)) for i in range(vectors)]
                sums = [gl.fma(weights[t], value, old) for value, old in zip(values, sums, strict=True)]
            for i, found in enumerate(sums):
                gl.store(room[chunk * vectors + i], found)
        start, keys = start + count, _keys_needed(head, keys, highest)
    inverse = 1 / gl.reduce_sum(total)
    for i in range(gl.cdiv(E, lanes)):
        gl.store(head.y[s, g, i * lanes :], _normalized(head, gl.load(room[i], lanes), inverse), masked=ragged)
