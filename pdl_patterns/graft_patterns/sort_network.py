"""A bitonic sorting network, for both targets: a thread loads a group of vectors, and runs several stages on them.

Every comparator puts the larger item at the higher place. So padding at a row's end never moves, need not exist, and
costs nothing, whatever the row's length. Places and sizes count vectors, which have one lane on a GPU.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns.sort_keys import Order, key_type, largest_key
from graft_patterns.walk import permute
from iree_graft import ops

Item = tuple[Any, ...]  # a vector of keys, and perhaps one of positions
Words = Callable[[Any, int], Any]  # from a place and a word of the item, to the array of that vector's lanes

_CPU_TILE_BYTES = 16384  # half of a first-level cache
_GPU_TILE = 4096
_BANKS = 32


class Memory(NamedTuple):
    get: Callable[[Any], Item]
    put: Callable[[Any, Item], None]


class Network(NamedTuple):
    dtype: Any  # of a key
    words: int  # in an item
    lanes: int
    radix: int  # stages for each load; a group has 2**radix vectors
    tile_bits: int  # a workgroup sorts 2**tile_bits vectors in its own memory
    threads: int

    def padding(self) -> Item:
        return (gl.full(self.lanes, largest_key(self.dtype), self.dtype),) * self.words

    def bits_used(self, vectors: Any) -> Any:
        """A row of that many vectors takes 2**bits places of a tile."""
        return min(max(bits_for(vectors), self.radix), self.tile_bits)

    def fitted(self, bits: int) -> "Network":
        """With a tile of at most 2**bits vectors."""
        bits = min(bits, self.tile_bits)
        radix = min(self.radix, bits)
        return self._replace(radix=radix, tile_bits=bits, threads=min(self.threads, 1 << bits - radix))


def network_for(target: gr.Target, dtype: gr.DType, order: Order) -> Network:
    key, words = key_type(dtype), 1 + order.indexed
    if target.is_gpu:
        room = target.workgroup_memory_bytes * _BANKS // (_BANKS + 1) // (words * key.bytes)
        threads = 1 << min(256, target.max_threads).bit_length() - 1
        return Network(key, words, 1, 3, min(room, _GPU_TILE).bit_length() - 1, threads)
    room = min(_CPU_TILE_BYTES, target.scratch_bytes // 2) // (words * target.vector_bytes)
    radix = min((target.vector_registers // 2 // words).bit_length() - 1, 3)
    return Network(key, words, target.lanes(key), radix, room.bit_length() - 1, 1)


def bits_for(size: Any) -> Any:
    """The least b for which 2**b is at least `size`."""
    rest, bits = ops.max_size(size - 1, 0), 0
    for step in (16, 8, 4, 2, 1):  # a bisection, in the few operators that a replacement's sizes have
        is_above = ops.min_size(rest // (1 << step), 1)
        rest, bits = rest // (is_above * ((1 << step) - 1) + 1), bits + is_above * step
    return bits + rest


def new_tile(net: Network) -> tuple[Memory, Words]:
    """A workgroup's memory."""
    size, is_gpu = 1 << net.tile_bits, gl.target().is_gpu
    # The gaps keep a GPU's threads in different banks where each has adjacent items.
    cells = gl.shared(net.dtype, *((net.words, size + size // _BANKS) if is_gpu else (size, net.words)), net.lanes)

    def at(place: Any, word: int) -> Any:
        return cells[word, place + (place >> 5)] if is_gpu else cells[place, word]

    return memory_at(net, at), at


def memory_at(net: Network, at: Words) -> Memory:
    def put(place: Any, item: Item) -> None:
        for word, vector in enumerate(item):
            gl.store(at(place, word), vector)

    return Memory(lambda place: tuple([gl.load(at(place, word), net.lanes) for word in range(net.words)]), put)


def _follows(a: Item, b: Item) -> Any:
    return (a[0] > b[0]) | (a[0] == b[0]) & (a[1] > b[1])


def _ordered(a: Item, b: Item) -> tuple[Item, Item]:
    low, high = min(a[0], b[0]), max(a[0], b[0])
    if len(a) == 1:
        return (low,), (high,)
    swap = _follows(a, b)
    return (low, gl.where(swap, b[1], a[1])), (high, gl.where(swap, a[1], b[1]))


def _crossed(item: Item, mask: int) -> Item:
    return tuple([permute(vector, [lane ^ mask for lane in range(vector.width)]) for vector in item]) if mask else item


def _lane_stage(item: Item, mask: int) -> Item:
    """Lane i meets lane i ^ mask."""
    other, is_upper = _crossed(item, mask), gl.iota(item[0].width) & 1 << mask.bit_length() - 1 != 0
    if len(item) == 1:
        return (gl.where(is_upper, max(item[0], other[0]), min(item[0], other[0])),)
    takes = _follows(item, other) ^ is_upper
    return tuple([gl.where(takes, theirs, own) for own, theirs in zip(item, other, strict=True)])


def _clean_lanes(items: list[Item], size: int) -> list[Item]:
    """Sort each bitonic run of `size` lanes. Stages go across the items, since each must wait for its shuffle."""
    lanes, part = items[0][0].width, min(items[0][0].width, 128 // items[0][0].dtype.bits)
    if size == 1:
        return items
    if size < lanes or len(items) == 1:
        return _clean_lanes([_lane_stage(item, size // 2) for item in items], size // 2)
    # Two vectors trade lanes so that partners face each other, and no comparison is made twice. Shuffles within a
    # register's 128-bit parts are the cheapest: `zips` brings each bit of the lane's number to the front in turn.
    distances = [lanes >> bit for bit in range(1, (lanes // part).bit_length())]
    trades = [[[i & ~d | d * k | lanes * (i & d > 0) for i in range(lanes)] for k in (0, 1)] for d in distances]
    zips = [[i // part * part + (k * part + i % part) // 2 + i % 2 * lanes for i in range(lanes)] for k in (0, 1)]
    pairs = list(zip(items[::2], items[1::2], strict=True))
    for picks in trades + [zips] * (part.bit_length() - 1):
        pairs = [_ordered(*pair) for pair in [_picked(pair, picks) for pair in pairs]]
    for picks in [zips, *trades[::-1]]:
        pairs = [_picked(pair, picks) for pair in pairs]
    return [item for pair in pairs for item in pair]


def _picked(pair: tuple[Item, ...], picks: list[list[int]]) -> Any:
    return tuple([tuple([gl.pick(a, b, lanes) for a, b in zip(*pair, strict=True)]) for lanes in picks])


def _stages(items: list[Item], flip: bool) -> list[Item]:
    """Sort a bitonic group's vectors, lane by lane. With `flip`, it is two sorted halves instead."""
    half = len(items) // 2
    if not half:
        return items
    # The upper half may stay reversed, since it need only be bitonic.
    upper = [_crossed(item, item[0].width - 1) for item in items[: half - 1 : -1]] if flip else items[half:]
    pairs = [_ordered(a, b) for a, b in zip(items[:half], upper, strict=True)]
    return _stages([low for low, _ in pairs], False) + _stages([high for _, high in pairs], False)


def _sort_group(items: list[Item]) -> list[Item]:
    lanes = items[0][0].width
    for bits in gl.unroll(lanes.bit_length() - 1):
        items = _clean_lanes([_lane_stage(item, (2 << bits) - 1) for item in items], 1 << bits)
    for size in [2 << bits for bits in range(len(items).bit_length() - 1)]:
        merged = [_stages(items[first : first + size], True) for first in range(0, len(items), size)]
        items = _clean_lanes([item for run in merged for item in run], lanes)
    return items


def _update(memory: Memory, places: list[Any], change: Callable[[list[Item]], list[Item]]) -> None:
    for place, item in zip(places, change([memory.get(place) for place in places]), strict=True):
        memory.put(place, item)


def flip_group(net: Network, memory: Memory, first: Any, second: Any, offset: Any, shift: Any) -> None:
    """Begin to merge the runs at `first` and `second`, leaving bitonic parts of 2**shift vectors."""
    half, stride = 1 << net.radix - 1, 1 << shift
    places = [start + j * stride for start in (first + offset, second + stride - 1 - offset) for j in range(half)]
    _update(memory, places, lambda items: _stages(items, True))


def clean_group(net: Network, memory: Memory, first: Any, shift: Any) -> None:
    """Go on with a merge, leaving bitonic parts of 2**shift vectors."""
    _update(memory, [first + (j << shift) for j in range(1 << net.radix)], lambda items: _stages(items, False))


def group_start(net: Network, group: Any, shift: Any) -> Any:
    """The first place of a group whose vectors are 2**shift apart."""
    return (group >> shift << shift + net.radix) + (group & (1 << shift) - 1)


class Rows(NamedTuple):
    """What a tile holds: `count` rows that are 2**bits vectors apart, with only padding after the first `used`."""

    count: Any
    bits: Any
    used: Any


def _sweep(net: Network, rows: Rows, level: Any, size: Any, visit: Callable[[Any, Any], None]) -> None:
    """`visit(run, group)` for each group in the first 2**size vectors of each run of 2**level."""
    each = size - net.radix
    for group in range(gl.thread_id(), rows.count << rows.bits - level + each, net.threads):
        run = group >> each << level
        if run & (1 << rows.bits) - 1 < rows.used:
            visit(run, group & (1 << each) - 1)
    gl.barrier()


def clean_tile(net: Network, tile: Memory, rows: Rows, level: Any, size: Any, parts: Any) -> None:
    """Sort the bitonic parts, of 2**parts vectors each, in the first 2**size vectors of each run of 2**level."""
    for turn in range(1, (parts + net.radix - 1) // net.radix):
        shift = parts - turn * net.radix
        _sweep(net, rows, level, size, lambda run, g, s=shift: clean_group(net, tile, run + group_start(net, g, s), s))  # type: ignore[misc]

    def finish(run: Any, group: Any) -> None:  # it may repeat stages, which changes nothing
        places = [run + (group << net.radix) + j for j in range(1 << net.radix)]
        _update(tile, places, lambda items: _clean_lanes(_stages(items, False), net.lanes))

    _sweep(net, rows, level, size, finish)


def sort_tile(net: Network, tile: Memory, rows: Rows, wanted: Any) -> None:
    """Put each row's least items, in order, in its first 2**wanted vectors. `wanted` is at least the radix."""

    def begin(run: Any, _: Any) -> None:
        _update(tile, [run + j for j in range(1 << net.radix)], _sort_group)

    def merge(level: Any) -> None:
        size = min(level, wanted + 1)
        shift = size - net.radix
        _sweep(net, rows, level, size, lambda run, g: flip_group(net, tile, run, run + (1 << level - 1), g, shift))
        clean_tile(net, tile, rows, level, min(level, wanted), shift)

    gl.barrier()
    _sweep(net, rows, net.radix, net.radix, begin)
    if rows.bits > net.radix:
        for level in range(net.radix + 1, rows.bits + 1):
            merge(level)
