"""How the GPU kernels read the matrices that they multiply, whatever lies behind them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import iree_graft.language as gl

QUAD = 4  # lanes of a GPU's widest access to f32


class Operand(NamedTuple):
    """A matrix with an outer axis (the result's rows or columns) and a depth, which is summed over.

    `read(outer, k, lanes)` gives a vector from there on, along the depth or else along the outer axis, and which of
    its lanes count; the others stand for zeros. Past the matrix's end it may give anything.
    """

    read: Callable[[Any, Any, int], tuple[Any, Any]]
    along_depth: bool
    staged: bool = True  # in workgroup memory; or else each thread reads for itself


def matrix(array: Any, along_depth: bool) -> Operand:
    """An array of shape (outer, depth) if `along_depth`, else (depth, outer)."""

    def read(outer: Any, k: Any, lanes: int) -> tuple[Any, Any]:
        line, first = (outer, k) if along_depth else (k, outer)
        return run(array[clamp(line, len(array))], first, lanes), True

    return Operand(read, along_depth)


def clamp(position: Any, size: Any, lanes: int = 1) -> Any:
    return min(position, max(size - lanes, 0))


def divides(lanes: int, size: Any) -> bool:
    return isinstance(size, int) and size % lanes == 0


def run(line: Any, first: Any, lanes: int) -> Any:
    """Lanes from a multiple of their number on. Addresses are clamped, since a branch would delay the next load."""
    if divides(lanes, len(line)):
        return gl.load(line[clamp(first, len(line), lanes) :], lanes)
    return gl.vector([line[clamp(first + lane, len(line))] for lane in range(lanes)])


def request(operand: Operand, outer: Any, k: Any, lanes: int, depth: Any, step: int) -> tuple[Any, Any]:
    """Start a read. `step` divides the first k of a whole tile, which is why a depth of whole steps needs no mask."""
    values, counts = operand.read(outer, k, lanes)
    if divides(step, depth):
        return values, counts
    whole = divides(lanes, depth) or not operand.along_depth
    return values, counts & ((k if whole else k + gl.iota(lanes)) < depth)


def receive(requested: tuple[Any, Any]) -> Any:
    """The first use of a load waits for it, so this comes as late as it can."""
    values, counts = requested
    return gl.where(counts, values, 0)
