"""Sorting the rows of a matrix. Rows that fit in a tile take one dispatch; longer ones are merged through memory."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import iree_graft as gr
import iree_graft.language as gl
from graft_patterns import sort_network as network
from graft_patterns.sort_keys import Order
from graft_patterns.sort_network import Item, Memory, Network, Rows, bits_for
from graft_patterns.walk import for_each_group
from graft_patterns.walk_plan import is_static
from iree_graft import InOut, Out, Tensor, index, ops

T = TypeVar("T", bound=Any)
U = TypeVar("U", bound=Any)
Key = TypeVar("Key", bound=Any)
R, N, K, IR, IK, V, W, L = gr.dims("R N K IR IK V W L")

_CPU_GROUPS = 64  # in one unit of a pass through memory
_VECTOR_COST = 256  # in multiply-adds, for each dispatch


def sort(x: Any, count: Any, order: Order, index_type: Any, target: gr.Target) -> tuple[Any, Any]:
    """Each row's first `count` values in that order, and their positions if the order is indexed."""
    rows, length = x.shape
    net = network.network_for(target, x.dtype, order)
    vectors = gl.cdiv(length, net.lanes)
    bits = bits_for(vectors)
    results = {"K": count, "U": index_type} | ({"IR": rows, "IK": count} if order.indexed else {"IR": 1, "IK": 1})
    if is_static(bits) and bits <= net.tile_bits:
        net = net._replace(radix=min(net.radix, bits))
        return sort_short(x, order, net.fitted(bits + bits_for(rows)) if is_static(rows) else net, **results)
    # A pass through memory has no lanes to shuffle, so it has room for more stages.
    wide = net._replace(radix=4 if target.is_gpu else 3)

    def merge(level: Any, work: Any) -> Any:
        passes = (level - net.tile_bits + wide.radix - 1) // wide.radix
        work = merge_apart(work, level - wide.radix, wide, True)
        work = ops.loop(2, passes + 1, lambda k, work: merge_apart(work, level - k * wide.radix, wide, False), work)
        return merge_within(work, level - passes * wide.radix, net)

    work = sort_tiles(x, order, net, Key=net.dtype, V=vectors, W=net.words, L=net.lanes)
    return write_sorted(x, ops.loop(net.tile_bits + 1, bits + 1, merge, work), order, net, **results)


class _Share(NamedTuple):
    """A workgroup's tile: several whole rows, or a part of one."""

    row: Any
    column: Any  # in vectors
    rows: Rows

    def each(self, net: Network, bits: Any, visit: Callable[[Any, Any, Any], None]) -> None:
        """`visit(place, row, column)` for the first 2**bits vectors of each row."""
        for number in range(gl.thread_id(), self.rows.count << bits, net.threads):
            row, column = number >> bits, number & (1 << bits) - 1
            visit((row << self.rows.bits) + column, self.row + row, self.column + column)


def _for_each_tile(net: Network, length: Any, visit: Callable[[_Share], None], bits: Any = None) -> None:
    vectors = gl.cdiv(length, net.lanes)
    bits = bits or net.bits_used(vectors)
    together = 1 << net.tile_bits - bits
    parts = gl.cdiv(vectors, 1 << net.tile_bits)

    def run(group: Any) -> None:
        row, column = group // parts * together, group % parts * (1 << net.tile_bits)
        visit(_Share(row, column, Rows(min(together, R - row), bits, vectors - column)))

    for_each_group(gl.cdiv(R, together) * parts, _VECTOR_COST << net.tile_bits, net.threads, run)


def read_item(net: Network, order: Order, line: Any, first: Any, stop: Any) -> Item:
    """The items of `line` from `first` on, and padding from `stop` on."""
    first, padding = max(first, 0), net.padding()  # `max` spares the slice a test for a negative start
    positions = gl.cast(first, net.dtype) + gl.iota(net.lanes, net.dtype)
    item = padding
    if first + net.lanes <= stop:
        item = (order.encode(gl.load(line[first:], net.lanes)), positions)[: net.words]
    elif net.lanes > 1 and first < stop:
        found = (order.encode(gl.load(line[first:], net.lanes, masked=True)), positions)
        item = tuple(
            [gl.where(positions < gl.cast(stop, net.dtype), a, b) for a, b in zip(found, padding, strict=False)]
        )
    return item


def _write_item(order: Order, item: Item, x: Any, row: Any, column: Any, values: Any, indices: Any) -> None:
    lanes = item[0].width
    first = max(column * lanes, 0)

    def write(masked: bool) -> None:
        value = order.decode(item[0], x.dtype)
        gl.store(values[row, first:], value, masked=masked)
        if order.indexed:
            gl.store(indices[row, first:], item[1], masked=masked)
            if x.dtype.is_float and gl.reduce_max(~(abs(value) > 0)):  # a key forgets a zero's sign and a NaN's bits
                for at in range(first, min(first + lanes, K)):
                    values[row, at] = x[row, indices[row, at]]

    if (not is_static(K) or lanes <= K) and first + lanes <= K:
        write(False)
    elif lanes > 1 and first < K:
        write(True)


def _fill(net: Network, order: Order, x: Any, tile: Memory, share: _Share) -> None:
    def read(place: Any, row: Any, column: Any) -> None:
        tile.put(place, read_item(net, order, x[row], column * net.lanes, N))

    share.each(net, share.rows.bits, read)


def _in_memory(net: Network, work: Any, row: Any) -> Memory:
    """A row of `work`, with padding past its end."""
    inner = network.memory_at(net, lambda place, word: work[row, place, word])

    def put(place: Any, item: Item) -> None:
        if place < V:
            inner.put(place, item)

    return Memory(lambda place: inner.get(place) if place < V else net.padding(), put)


def _spill(net: Network, tile: Memory, share: _Share, work: Any) -> None:
    share.each(net, share.rows.bits, lambda place, row, at: _in_memory(net, work, row).put(at, tile.get(place)))


@gr.kernel
def sort_short(x: Tensor[T, R, N], order: Order, net: Network, values: Out[T, R, K], indices: Out[U, IR, IK]) -> None:
    def visit(share: _Share) -> None:
        tile, _ = network.new_tile(net)
        wanted = bits_for(gl.cdiv(K, net.lanes))
        _fill(net, order, x, tile, share)
        network.sort_tile(net, tile, share.rows, max(wanted, net.radix))
        share.each(net, wanted, lambda place, row, at: _write_item(order, tile.get(place), x, row, at, values, indices))

    _for_each_tile(net, N, visit)


@gr.kernel
def sort_tiles(x: Tensor[T, R, N], order: Order, net: Network, work: Out[Key, R, V, W, L]) -> None:
    def visit(share: _Share) -> None:
        tile, _ = network.new_tile(net)
        _fill(net, order, x, tile, share)
        network.sort_tile(net, tile, share.rows, net.tile_bits)
        _spill(net, tile, share, work)

    _for_each_tile(net, N, visit)


@gr.kernel
def merge_apart(work: InOut[Key, R, V, W, L], shift: index, net: Network, flip: bool) -> None:
    """The stages of a merge whose comparators reach further than a tile."""
    each, size = net.threads if gl.target().is_gpu else _CPU_GROUPS, 1 << shift + net.radix
    groups = (V >> shift + net.radix << shift) + min(V & size - 1, 1 << shift)  # those that are not all padding
    blocks = gl.cdiv(groups, each)

    def run(number: Any) -> None:
        row, block = divmod(number, blocks)
        memory = _in_memory(net, work, row)
        for group in range(block * each + gl.thread_id(), min(block * each + each, groups), net.threads):
            if flip:
                first = group >> shift << shift + net.radix
                network.flip_group(net, memory, first, first + (size >> 1), group & (1 << shift) - 1, shift)
            else:
                network.clean_group(net, memory, network.group_start(net, group, shift), shift)

    for_each_group(R * blocks, each * 64 << net.radix, net.threads, run)


@gr.kernel
def merge_within(work: InOut[Key, R, V, W, L], parts: index, net: Network) -> None:
    """The last stages of a merge, which sort bitonic parts of 2**parts vectors."""

    def visit(share: _Share) -> None:
        tile, _ = network.new_tile(net)
        share.each(net, net.tile_bits, lambda place, row, at: tile.put(place, _in_memory(net, work, row).get(at)))
        gl.barrier()
        network.clean_tile(net, tile, share.rows, net.tile_bits, net.tile_bits, parts)
        _spill(net, tile, share, work)

    _for_each_tile(net, V * L, visit, net.tile_bits)


@gr.kernel
def write_sorted(
    x: Tensor[T, R, N],
    work: Tensor[Key, R, V, W, L],
    order: Order,
    net: Network,
    values: Out[T, R, K],
    indices: Out[U, IR, IK],
) -> None:
    def write(_: Any, row: Any, column: Any) -> None:
        _write_item(order, _in_memory(net, work, row).get(column), x, row, column, values, indices)

    _for_each_tile(net, K, lambda share: share.each(net, share.rows.bits, write))
