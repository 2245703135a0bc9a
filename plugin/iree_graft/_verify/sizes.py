"""Sizes that break kernels, among those at which a pattern makes sense."""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from iree_graft._pattern.declaration import Variant
from iree_graft.ops._array import Array, nodes
from iree_graft.ops._extent import Extent, evaluate, extent, unknowns

Sizes: TypeAlias = dict[str, int]

# Primes, and either side of the usual tiles, vectors and workgroups.
_TILES = (4, 8, 16, 24, 32, 48, 64, 128, 256)
EDGES = tuple(sorted({1, 2, 6, 11, 13, 37, 97, 521, 1031, 4099, *(t + side for t in _TILES for side in (-1, 0, 1))}))
_STEPS = (1, 1, 1, 2, 2, 3)  # strides and dilations
_PADS = (0, 0, 1, 1, 2, 3)
_WINDOWS = (1, 2, 3, 3, 5, 7)
_TRIES = 300


def shape_at(shape: Sequence[Extent], sizes: Sizes) -> list[int]:
    return [evaluate(size, sizes.__getitem__) for size in shape]


class Geometry:
    """What a variant's steps say about its dims. `fixed` must be static, and `pools` has the values for each."""

    def __init__(self, variant: Variant) -> None:
        self.variant = variant
        self.shapes = {name: tuple(map(extent, spec.shape)) for name, spec in variant.tensors.items()}
        self.reduced: set[str] = set()
        self.pools: dict[str, Sequence[int]] = {}
        self._work: set[tuple[Extent, ...]] = set(self.shapes.values())
        self._not_negative: set[Extent] = set()
        for node in nodes(*variant.outputs):
            self._read(node)
        self._not_negative |= {size for shape in self._work for size in shape}
        self.fixed = set(self.pools)
        given = [size for shape in self.shapes.values() for size in shape]
        results = {name for spec in variant.results for size in spec.shape for name in unknowns(extent(size))}
        used = {name for size in (*given, *self._not_negative) for name in unknowns(size)}
        for name in (dim.name for dim in variant.dims if dim.name in used or dim.name not in results):
            self.pools.setdefault(name, EDGES)
            if not any(repr(size) == name for size in given):  # no argument could tell it at run time
                self.fixed.add(name)

    def _read(self, node: Array) -> None:
        self._work.add(node.shape)
        if node.kind == "reduce":
            sizes = zip(node.detail[1], (operand.shape for operand in node.operands), strict=True)
            loops = {
                label: size for labels, shape in sizes for label, size in zip(labels, shape, strict=True) if size != 1
            }
            self._work.add(tuple(loops.values()))
            self.reduced |= {name for label in loops.keys() - node.detail[2] for name in unknowns(loops[label])}
        elif node.kind == "order":
            self.reduced |= set(unknowns(node.operands[0].shape[node.detail[1]]))
            self._not_negative.add(node.operands[0].shape[node.detail[1]] - node.shape[node.detail[1]])
        elif node.kind in ("window", "pad"):
            windows = node.detail[0]
            for window in windows:
                self._note((window.stride, window.dilation), _STEPS)
                self._note((window.low, window.high), _PADS)
                self._not_negative |= {window.stride - 1, window.dilation - 1}
            if node.kind == "window":
                self._note(node.shape[-len(windows) :], _WINDOWS)
                self._not_negative |= {size - 1 for size in node.shape[-2 * len(windows) :]}

    def _note(self, sizes: Sequence[Extent], pool: Sequence[int]) -> None:
        self.pools |= {name: pool for size in sizes for name in unknowns(size)}

    def dims_of(self, parameter: str) -> list[str]:
        return [name for size in self.shapes[parameter] for name in unknowns(size)]

    def weights(self) -> list[str]:
        """The tensors that a model would have as constants: those that are smaller than the first in some way."""
        first, *others = self.shapes
        kept = {name for size in self.variant.outputs[0].shape for name in unknowns(size)}
        rows = [name for name in self.dims_of(first) if name in kept]
        return [name for name in others if not set(rows) <= set(self.dims_of(name))]

    def is_valid(self, sizes: Sizes) -> bool:
        try:
            return min(shape_at(tuple(self._not_negative), sizes), default=0) >= 0
        except ZeroDivisionError:
            return False

    def work(self, sizes: Sizes) -> int:
        """The iterations of the largest step."""
        return max(math.prod(max(size, 1) for size in shape_at(shape, sizes)) for shape in self._work)

    def sample(
        self, generator: random.Random, pools: Mapping[str, Sequence[int]], most: int, accepts: Callable[[Sizes], bool]
    ) -> Sizes | None:
        """Random valid sizes. Dims that `pools` leaves open give way until there is at `most` so much work."""
        for _ in range(_TRIES):
            sizes = {name: generator.choice(pools.get(name, pool)) for name, pool in self.pools.items()}
            free = [name for name, pool in self.pools.items() if pool is EDGES and name not in pools]
            while self.work(sizes) > most and (large := [name for name in free if sizes[name] > 1]):
                (name,) = generator.choices(large, [sizes[name].bit_length() ** 2 for name in large])
                sizes[name] = generator.choice([size for size in EDGES if size < sizes[name]])
            if self.is_valid(sizes) and accepts(sizes):
                return sizes
        return None
