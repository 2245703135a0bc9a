"""The lazy tensor that patterns and replacements compute with."""

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from iree.compiler import ir

from iree_graft._dims import Size
from iree_graft._types import DType, boolean, dtype_for, f32, i32
from iree_graft.ops._bound import element
from iree_graft.ops._extent import Extent, Sym, extent, ratio, total
from iree_graft.ops._scalars import COMPARISONS, FUNCTIONS

_OURS = f"{Path(__file__).parents[1]}/"
VIEWS = ("axes", "reshape", "slice")


def _operator(name: str, reflected: bool = False) -> Callable[..., "Array"]:
    return lambda *operands: elementwise(name, *(operands[::-1] if reflected else operands))


class Array:
    """One step of an expression. `dtype` is None for a number, which takes the type of what it meets.

    | kind | detail |
    | input | a pattern's parameter name, or an IR value |
    | number, capture | its value or size; a scalar parameter's name |
    | data | a NumPy array |
    | map | the function's name |
    | cast | "cast" or "widen" |
    | axes | the result's axis for each of the operand's; None for one of size 1 |
    | slice | the start and step for each axis |
    | reduce | the combiner, each operand's labels, and the result's; operands are multiplied |
    | window | a `Window` for each trailing axis, and the fill; the result ends in positions, then offsets |
    | pad | the same with windows of 1, and no offsets |
    | order | the name, and the axis that it runs along |
    | concatenate | the axis |
    | reshape, arange, either | nothing |
    """

    __array_ufunc__ = None  # so that NumPy leaves arithmetic with an Array to it

    def __init__(
        self, kind: str, operands: Sequence["Array"], detail: Any, shape: Sequence[Extent], dtype: Any
    ) -> None:
        self.kind = kind
        self.operands = tuple(operands)
        self.detail = detail
        self.shape = tuple(shape)
        self.dtype = dtype
        frame: Any = sys._getframe(1)
        while frame.f_back and frame.f_code.co_filename.startswith(_OURS):
            frame = frame.f_back
        self.line = f"{frame.f_code.co_filename}:{frame.f_lineno}"

    def __repr__(self) -> str:
        return f"Array[{', '.join(str(part).lstrip('~') for part in (self.dtype or 'number', *self.shape))}]"

    def __bool__(self) -> bool:
        raise TypeError("an Array has no truth value; use ops.where")

    def __iter__(self) -> Iterator["Array"]:
        raise TypeError("an Array cannot be iterated")

    __hash__ = object.__hash__
    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", True)
    __pow__, __rpow__ = _operator("power"), _operator("power", True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lt__, __le__, __gt__, __ge__ = _operator("<"), _operator("<="), _operator("<", True), _operator("<=", True)
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __neg__, __abs__, __invert__ = _operator("negative"), _operator("abs"), _operator("not")

    def __matmul__(self, other: Any) -> "Array":
        from iree_graft.ops._reductions import matmul

        return matmul(self, other)

    def __rmatmul__(self, other: Any) -> "Array":
        return array(other, self.dtype) @ self

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def T(self) -> "Array":
        return self.transpose()

    @property
    def mT(self) -> "Array":
        return self.swapaxes(-1, -2)

    def astype(self, dtype: Any) -> "Array":
        if not isinstance(dtype, DType | TypeVar):
            raise TypeError(f"expected an element type such as f32, not {dtype!r}")
        dtype = element(dtype)
        if self.dtype is None:
            return array(self, dtype)
        return self if dtype is self.dtype else Array("cast", [self], "cast", self.shape, dtype)

    def transpose(self, *order: Any) -> "Array":
        axes = [self.axis(axis) for axis in flat(order) or reversed(range(self.ndim))]
        if sorted(axes) != list(range(self.ndim)):
            raise ValueError(f"{flat(order)} is not an order of the axes of {self}")
        return self.placed([axes.index(axis) for axis in range(self.ndim)], [self.shape[axis] for axis in axes])

    def swapaxes(self, first: int, second: int) -> "Array":
        swap = {self.axis(first): second, self.axis(second): first}
        return self.transpose([swap.get(axis, axis) for axis in range(self.ndim)])

    def reshape(self, *shape: Any) -> "Array":
        sizes = [extent(size) for size in flat(shape)]
        if sizes.count(-1) == 1:
            sizes[sizes.index(-1)] = total(self.shape) // -total(sizes)
        before, after = total(self.shape), total(sizes)
        if any(isinstance(size, int) and size < 0 for size in sizes) or ratio(before, after) not in (1, None):
            raise ValueError(f"cannot reshape {self} to {tuple(sizes)}")
        if isinstance(before, int) and isinstance(after, int) and before != after:
            raise ValueError(f"cannot reshape {self} to {tuple(sizes)}")
        source = self.operands[0] if self.kind == "reshape" else self
        return source if source.shape == tuple(sizes) else Array("reshape", [source], None, sizes, self.dtype)

    def placed(self, axes: Sequence[int | None], shape: Sequence[Extent]) -> "Array":
        """A transpose and a broadcast in one: `axes` gives the result's axis for each of this array's."""
        if list(axes) == list(range(len(shape))) and self.shape == tuple(shape):
            return self
        axes = [None if size == 1 else axis for axis, size in zip(axes, self.shape, strict=True)]
        return Array("axes", [self], tuple(axes), shape, self.dtype)

    def __getitem__(self, key: Any) -> "Array":
        keys = list(key) if isinstance(key, tuple) else [key]
        rest = [slice(None)] * (self.ndim - sum(item is not None and item is not ... for item in keys))
        dots = next((at for at, item in enumerate(keys) if item is ...), len(keys))
        keys[dots : dots + 1] = rest
        if sum(item is not None for item in keys) != self.ndim:
            raise IndexError(f"too many indices for {self}")
        cuts = [_cut(*pair) for pair in zip((item for item in keys if item is not None), self.shape, strict=True)]
        sizes = [size for _, _, size in cuts]
        whole = tuple(sizes) == self.shape
        cut = self if whole else Array("slice", [self], tuple(cut[:2] for cut in cuts), sizes, self.dtype)
        kept = [(item, 1 if item is None else sizes.pop(0)) for item in keys]
        return cut.reshape([size for item, size in kept if item is None or isinstance(item, slice)])

    def axis(self, number: int) -> int:
        if not -self.ndim <= number < self.ndim:
            raise ValueError(f"{self} has no axis {number}")
        return number % self.ndim

    # Questions that only a replacement can ask.

    @property
    def is_constant(self) -> bool:
        """Whether it is the same in every call: known now, or when the module loads."""
        from iree_graft._build.early import is_constant

        return is_constant(self)

    @property
    def value(self) -> Any:
        """Its elements as a NumPy array, or None unless they are known at compile time."""
        from iree_graft._build.early import known_value

        return known_value(self)

    @property
    def strides(self) -> tuple[Extent | None, ...]:
        """How many elements apart it lies in memory along each axis; None where that is uneven. 0 for a size of 1."""
        from iree_graft._build.layouts import strides

        return strides(self)

    @property
    def is_contiguous(self) -> bool:
        """Whether a kernel's `Tensor` parameter gets it without a copy."""
        from iree_graft._build.layouts import is_contiguous

        return is_contiguous(self)


def _cut(item: Any, size: Extent) -> tuple[Extent, int, Extent]:
    """The start, step and length that an index selects."""

    def position(given: Any, default: Extent) -> Extent:
        at = default if given is None else extent(given)
        return at + size if isinstance(at, int) and at < 0 else at

    if not isinstance(item, slice):
        if isinstance(at := position(item, 0), int) and isinstance(size, int) and not 0 <= at < size:
            raise IndexError(f"index {item} is out of range for an axis of {size}")
        return at, 1, 1
    step = 1 if item.step is None else item.step
    if not isinstance(step, int) or step < 1:
        raise IndexError(f"a slice's step is a positive int, not {step!r}")
    start, stop = position(item.start, 0), position(item.stop, size)
    if isinstance(size, int) and isinstance(start, int) and isinstance(stop, int):
        start = min(max(start, 0), size)
        stop = min(max(stop, start), size)
    return start, step, (stop - start + (step - 1)) // step


def flat(arguments: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], Sequence) else arguments)


def array(thing: Any, dtype: Any = None) -> Array:
    """An Array for a number, a size, a NumPy array or an IR value. One that has no type yet takes `dtype`."""
    if isinstance(thing, np.ndarray) and thing.ndim:
        return Array("data", (), thing, thing.shape, dtype_for(thing.dtype))
    if isinstance(thing, ir.Value):
        from iree_graft._build.inputs import wrap

        return wrap(thing)
    if isinstance(thing, Size | Sym):
        return Array("number", (), extent(thing), (), dtype)
    if isinstance(thing, int | float | np.generic | np.ndarray):
        return Array("number", (), np.asarray(thing).item(), (), dtype)
    if not isinstance(thing, Array):
        raise TypeError(f"expected an Array or a number, not {thing!r}")
    if thing.dtype is not None or dtype is None:
        return thing
    typed = Array(thing.kind, [array(operand, dtype) for operand in thing.operands], thing.detail, thing.shape, dtype)
    typed.line = thing.line
    return typed


def common_type(things: Sequence[Any]) -> list[Array]:
    arrays = [array(thing) for thing in things]
    types = list(dict.fromkeys(item.dtype for item in arrays if item.dtype is not None))
    if len(types) > 1:
        raise TypeError(f"{' and '.join(map(repr, arrays))} differ in type; convert one with .astype")
    return [array(item, types[0] if types else None) for item in arrays]


def same_size(a: Extent, b: Extent) -> Extent:
    """The size that two axes share. A program's run-time sizes are taken on trust; a pattern's dims are not."""
    declared = all(isinstance(size, int) or isinstance(size.factors[0], str) for size in (a, b))
    if a != b and declared:
        raise ValueError(f"the sizes {a} and {b} do not agree")
    return b if isinstance(b, int) else a


def broadcast(arrays: Sequence[Array], shape: Sequence[Extent] = ()) -> list[Array]:
    """The arrays at one shape, by NumPy's rules."""
    rank = max(len(shape), *(item.ndim for item in arrays))
    sizes: list[Extent] = [1] * rank
    for given in (shape, *(item.shape for item in arrays)):
        for axis, size in enumerate(given, rank - len(given)):
            sizes[axis] = size if sizes[axis] == 1 else sizes[axis] if size == 1 else same_size(sizes[axis], size)
    return [item.placed(range(rank - item.ndim, rank), sizes) for item in arrays]


def elementwise(name: str, *things: Any) -> Array:
    conditions = [array(things[0], boolean)] if name == "where" else []
    operands = common_type(things[len(conditions) :])
    if name in COMPARISONS and operands[0].dtype is None:
        is_position = any(node.kind == "arange" for node in nodes(*operands))
        operands = [array(item, i32 if is_position else f32) for item in operands]
    dtype = operands[0].dtype
    if any(item.dtype is not boolean for item in (operands if name == "not" else conditions)):
        raise TypeError(f"{name} takes a boolean condition, such as x > 0")
    if isinstance(dtype, DType) and name in FUNCTIONS and name != "negative":
        exists = FUNCTIONS[name].on_floats if dtype.is_float else FUNCTIONS[name].on_integers
        if not exists:
            raise TypeError(f"there is no {name} of {dtype}")
    if getattr(dtype, "kind", "") == "uint" and name in ("<", "<=", "maximum", "minimum", "abs", "power"):
        raise TypeError(f"there is no {name} of {dtype}; convert it to a signed type")
    operands = broadcast([*conditions, *operands])
    return Array("map", operands, name, operands[0].shape, boolean if name in COMPARISONS else dtype)


def nodes(*roots: Array) -> list[Array]:
    """Every step of the expressions, operands first."""
    seen: dict[Array, None] = {}

    def visit(node: Array) -> None:
        if node not in seen:
            for operand in node.operands:
                visit(operand)
            seen[node] = None

    for root in roots:
        visit(root)
    return list(seen)
