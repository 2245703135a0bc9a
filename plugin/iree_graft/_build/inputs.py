"""A program's tensors as Arrays, with the views that lead to them, and the arithmetic on constants, undone."""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._constants import is_constant
from iree_graft._types import DTYPES, DType, dtype_of
from iree_graft._view import shapes
from iree_graft._view.algebra import number_of
from iree_graft._view.index import Axis, Index, axes_of
from iree_graft._view.program import Program
from iree_graft._view.terms import Read, Term, resolve, tensor_reads
from iree_graft.ops._array import Array, array, elementwise
from iree_graft.ops._extent import Extent
from iree_graft.ops._functions import arange
from iree_graft.ops._scalars import is_computable

_DEEPEST = 8  # ops between a constant and what is computed from it
_LARGEST = 1 << 18  # elements of such a value, unless it is only a part of the constant


@dataclass(frozen=True)
class Entry:
    """A read of every element of a tensor."""

    program: Program
    read: Read

    @property
    def value(self) -> ir.Value:
        return self.read.value

    @property
    def index(self) -> tuple[Index, ...]:
        return self.read.index

    @property
    def shape(self) -> list[Extent]:
        return [self.program.sizes.normal(size) for size in self.program.shape(self.value)]

    def axes(self) -> list[Axis]:
        """In the order of the tensor's memory."""
        return [axis for index in self.index for axis, _ in self.program.sizes.steps(index)]

    def over(self, axes: Sequence[Axis], dtype: DType | None = None) -> Array:
        """As an Array with an axis for each of `axes`. IR integers have no sign, so `dtype` may give one."""
        source = _from_constants(self, _DEEPEST)
        source = wrap(self.value, self.shape) if source is None else source
        return _spread(self.program, source.astype(dtype or source.dtype), self.axes(), axes)


def wrap(value: ir.Value, shape: Sequence[Extent] | None = None) -> Array:
    dtype = dtype_of(value.type)
    if dtype is None or getattr(value.type, "encoding", None) is not None:
        raise TypeError(f"there are no Arrays of {value.type}")
    return Array("input", (), value, shapes.shape(value) if shape is None else shape, dtype)


def entry_of(program: Program, read: Read, besides: Container[ir.Value] = ()) -> Entry | None:
    """The earliest tensor that the read is a whole view of."""
    for inner in reversed(tensor_reads(read)):
        runs = list(map(program.sizes.run, inner.index, program.shape(inner.value)))
        axes = axes_of(inner.index)
        if None not in runs and len(set(axes)) == len(axes) and inner.value not in besides:
            return Entry(program, inner)
    return None


def _spread(program: Program, source: Array, own: Sequence[Axis], axes: Sequence[Axis]) -> Array:
    sizes = {axis: program.sizes.normal(axis.size) for axis in axes}
    return source.reshape([sizes[axis] for axis in own]).placed([axes.index(axis) for axis in own], [*sizes.values()])


def _from_constants(entry: Entry, depth: int) -> Array | None:
    """The entry's tensor as an expression of constants, if it is computed from nothing else."""
    op, sizes = _walk.producer(entry.value), entry.value.type.shape
    if op is None or not depth or min(sizes, default=1) <= 0:
        return None
    program = Program()
    if op.name == "tensor.extract_slice" and (found := shapes.slice_of(op)) and op.operands[0].type.has_static_shape:
        source = _raised(program, read := program.whole(op.operands[0]), read.index, depth - 1)
        if source is not None and all(isinstance(number, int) for row in found[0] for number in row):
            cuts = tuple(slice(at, at + (size - 1) * step + 1, step) for at, size, step in zip(*found[0], strict=True))
            return source.reshape(op.operands[0].type.shape)[cuts].reshape(sizes)
    if math.prod(sizes) > _LARGEST or entry.read.resolve()[1].kind != "map" or dtype_of(entry.value.type) is DTYPES["index"]:
        return None
    read = program.whole(entry.value)
    result = _raised(program, read.resolve()[1], read.index, depth - 1) if len(read.resolve()[0]) == 1 else None
    return result if result is None else result.reshape(sizes)


def _raised(program: Program, term: Term, index: Sequence[Index], depth: int) -> Array | None:
    """The term as an Array with an axis for each of `index`, if it reads only constants."""
    shape = [math.prod(axis.size for axis, _ in at.terms) for at in index]

    def over(source: Array, own: Sequence[Axis]) -> Array:
        return _spread(program, source, own, axes_of(index)).reshape(shape)

    if (number := number_of(term)) is not None:
        return over(array(number, resolve(term)[1].dtype), [])
    if isinstance(term, Read):
        if (entry := entry_of(program, term)) is None:
            return None
        source = wrap(entry.value) if is_constant(entry.value) else _from_constants(entry, depth)
        return None if source is None else over(source, entry.axes())
    if term.kind == "position" and (own := program.sizes.run(term.detail)) is not None:
        return over(arange(math.prod(axis.size for axis in own), term.dtype), own)
    if term.kind != "map" or not (is_computable(term.name) or term.name == "cast"):
        return None
    if term.name == "power" and not term.dtype.is_float:  # NumPy refuses negative exponents
        return None
    operands = []
    for operand in term.operands:
        if (raised := _raised(program, operand, index, depth)) is None:
            return None
        operands.append(raised)
    if term.name in ("cast", "power"):
        operands[-1] = operands[-1].astype(term.dtype)
    return operands[0] if term.name == "cast" else elementwise(term.name, *operands)
