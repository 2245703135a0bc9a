"""The first few items of long rows. They stay at the front of a tile, and the row streams through the rest of it."""

from collections.abc import Callable
from typing import Any, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import sort_network as network
from graft_patterns.sort_kernels import read_item, sort
from graft_patterns.sort_keys import Order
from graft_patterns.sort_network import Network, Rows, bits_for
from graft_patterns.walk import for_each_group
from graft_patterns.walk_plan import is_static
from iree_graft import Out, Tensor, i32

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
        chunks = gl.minimum(gl.cdiv(length, room), _GPU_WORKGROUPS // gl.maximum(rows, 1), 4 * room // count)
    else:
        chunks = gl.minimum(length // _CPU_CHUNK, _CPU_WORKGROUPS // gl.maximum(rows, 1))
    chunks, places = gl.maximum(chunks, 1), None
    if not is_static(chunks) or chunks > 1:
        x, places = select(x, None, order, net, C=chunks, K=count, U=i32)
    return select(x, places, order, net, C=1, K=count, U=index_type)  # type: ignore[no-any-return]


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
    size, wanted = 1 << net.tile_bits, max(bits_for(gl.cdiv(K, net.lanes)), net.radix)

    def run(group: Any) -> None:
        row, chunk = divmod(group, C)
        tile, at = network.new_tile(net)
        position = chunk * (N // C) + min(chunk, N % C)
        stop, kept = position + N // C + gl.where(chunk < N % C, 1, 0), 0
        while position < stop:
            if gl.target().is_gpu or kept == 0:
                for place in range(kept + gl.thread_id(), size, net.threads):
                    tile.put(place, read_item(net, order, x[row], position + (place - kept) * net.lanes, stop))
                position += (size - kept) * net.lanes
            else:
                position = _sift(net, order, x[row], position, stop, at)
            network.sort_tile(net, tile, Rows(1, net.tile_bits, size), wanted)
            kept = gl.cdiv(K, net.lanes)
        for k in range(gl.thread_id(), K, net.threads):
            found = at(k // net.lanes, 1)[k % net.lanes]
            values[row, chunk * K + k] = x[row, found]
            indices[row, chunk * K + k] = found if places is None else places[row, found]

    for_each_group(R * C, N // C * 8, net.threads, run)


def _sift(net: Network, order: Order, line: Any, position: Any, stop: Any, at: Callable[[Any, int], Any]) -> Any:
    """Put the items that beat the K-th after it, until the tile is full. Returns how far it read."""
    lanes, count = net.lanes, K
    block, bar = _BLOCK * lanes, at((K - 1) // lanes, 0)[(K - 1) % lanes]

    def keys_at(first: Any) -> list[Any]:
        return [order.encode(gl.load(line[max(first, 0) + k * lanes :], lanes)) for k in range(_BLOCK)]

    while position < stop and count + block <= lanes << net.tile_bits:
        while position + block <= stop and not gl.reduce_max(min(keys_at(position)) < bar):
            position += block
        for first in range(position, position + block, lanes):
            keys = read_item(net, order, line, first, stop)[0]
            if gl.reduce_max(keys < bar):
                for lane in gl.unroll(lanes):  # without a branch: a loser is overwritten, or left as padding
                    at(count // lanes, 0)[count % lanes] = keys[lane]
                    at(count // lanes, 1)[count % lanes] = first + lane
                    count += gl.where(keys[lane] < bar, 1, 0)
        position += block
    return position
