"""The first few items of long rows. They stay at the front of a tile, and the row streams through the rest of it."""

from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import sort_network as network
from graft_patterns.sort_kernels import read_item, sort
from graft_patterns.sort_keys import Order
from graft_patterns.sort_network import Memory, Network, Rows, Words, bits_for
from graft_patterns.walk import for_each_group
from graft_patterns.walk_plan import is_static
from iree_graft import Out, Tensor, i32, ops

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
R, N, C, K = gr.dims("R N C K")

_BLOCK = 4  # vectors that a CPU passes over with one test
_CPU_CHUNK, _CPU_WORKGROUPS = 65536, 16
_GPU_WORKGROUPS = 1024


def top_k(x: Any, count: Any, largest: bool, index_type: Any, target: gr.Target) -> tuple[Any, Any]:
    (rows, length), order = x.shape, Order(largest, indexed=True)
    net = network.network_for(target, x.dtype, order)
    room = net.lanes << net.tile_bits
    if not is_static(count) or not 0 < 2 * count <= room:
        return sort(x, count, order, index_type, target)
    if not target.is_gpu:  # most of a row never enters the tile, so a small one is sorted less
        net = net.fitted(bits_for(gl.cdiv(count * 3 // 2, net.lanes) + _BLOCK))
    if is_static(length) and length <= (room if target.is_gpu else min(room, 2 * net.lanes << net.tile_bits)):
        return sort(x, count, order, index_type, target)
    if target.is_gpu:
        chunks = ops.min_size(gl.cdiv(length, room), _GPU_WORKGROUPS // ops.max_size(rows, 1), 4 * room // count)
    else:
        chunks = ops.min_size(length // _CPU_CHUNK, _CPU_WORKGROUPS // ops.max_size(rows, 1))
    chunks, places = ops.max_size(chunks, 1), None
    if not is_static(chunks) or chunks > 1:
        x, places = select(x, None, order, net, C=chunks, K=count, U=i32)
    return select(x, places, order, net, C=1, K=count, U=index_type)


@gr.kernel
def select(
    x: Tensor[T, R, N],
    places: Tensor[i32, R, N] | None,
    order: Order,
    net: Network,
    values: Out[T, R, C * K],
    indices: Out[U, R, C * K],
) -> None:
    """The first K items of each of C chunks. `places`, which rise among equal values, stand for the positions."""

    def run(group: Any) -> None:
        row, chunk = divmod(group, C)
        tile, at = network.new_tile(net)
        start = chunk * (N // C) + min(chunk, N % C)
        stop = start + N // C + gl.where(chunk < N % C, 1, 0)
        (_stream if gl.target().is_gpu else _filter)(net, order, x[row], start, stop, tile, at)
        for k in range(gl.thread_id(), K, net.threads):
            found = at(k // net.lanes, 1)[k % net.lanes]
            values[row, chunk * K + k] = x[row, found]
            indices[row, chunk * K + k] = found if places is None else places[row, found]

    for_each_group(R * C, N // C * 8, net.threads, run)


def _sort(net: Network, tile: Memory, bits: Any) -> None:
    wanted = max(bits_for(gl.cdiv(K, net.lanes)), net.radix)
    network.sort_tile(net, tile, Rows(1, bits, 1 << bits), wanted)


def _stream(net: Network, order: Order, line: Any, position: Any, stop: Any, tile: Memory, _: Words) -> None:
    # A dynamic row may turn out to be far shorter than the tile.
    bits = net.tile_bits if is_static(N) else net.bits_used(stop - position)
    size, kept = 1 << bits, 0
    while position < stop:
        for place in range(kept + gl.thread_id(), size, net.threads):
            tile.put(place, read_item(net, order, line, position + place - kept, stop))
        _sort(net, tile, bits)
        position, kept = position + size - kept, K


def _filter(net: Network, order: Order, line: Any, position: Any, stop: Any, tile: Memory, at: Words) -> None:
    """A first pass finds a bar that at least K items reach, and seldom many more. Only those enter the tile."""
    size, (_, nowhere) = 1 << net.tile_bits, net.padding()
    for place in range(size):
        tile.put(place, net.padding())
    for turn in range((stop - position) // (size * net.lanes)):
        for place in range(size):
            keys = order.encode(gl.load(line[position + (turn * size + place) * net.lanes :], net.lanes))
            gl.store(at(place, 0), min(gl.load(at(place, 0), net.lanes), keys))
    is_first, goes_on = True, position < stop
    while goes_on:  # so that the sort's code is there once
        _sort(net, tile, net.tile_bits)
        bar, found = [at((K - 1) // net.lanes, word)[(K - 1) % net.lanes] for word in (0, 1)]
        if is_first:
            for place in range(size):
                tile.put(place, (gl.full(net.lanes, bar), nowhere))
        is_first, goes_on = False, position < stop
        # A later item that only ties with a real one loses.
        position = _sift(net, order, line, position, stop, at, gl.where(found == nowhere[0], bar, min(bar - 1, bar)))


def _sift(net: Network, order: Order, line: Any, position: Any, stop: Any, at: Words, bar: Any) -> Any:
    """Put the items that reach the bar after the K-th, until the tile is full. Returns how far it read."""
    lanes, block, count = net.lanes, _BLOCK * net.lanes, K

    def least(first: Any) -> Any:
        return min([order.encode(gl.load(line[first + k * lanes :], lanes)) for k in range(_BLOCK)])

    while position < stop and count + block <= lanes << net.tile_bits:
        while position + block <= stop and gl.reduce_min(least(position) > bar):
            position += block
        for first in range(position, position + block, lanes):
            keys = read_item(net, order, line, first, stop)[0]
            if not gl.reduce_min(keys > bar):
                for lane in gl.unroll(lanes):  # without a branch: a loser is overwritten, or is harmless
                    at(count // lanes, 0)[count % lanes] = keys[lane]
                    at(count // lanes, 1)[count % lanes] = first + lane
                    count += gl.where(keys[lane] > bar, 0, 1)
        position += block
    return position
