"""Elementwise consumers of a result, taken into the kernel that computes it."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._constants import constant_value
from iree_graft._elementwise import Elementwise, Step, origin, read_elementwise
from iree_graft._types import DType, dtype_of

if TYPE_CHECKING:
    from iree_graft._rewriter import Rewriter
    from iree_graft._target import Target

MAX_OPS = 32
MAX_TENSORS = 6  # with a kernel's own, within the bindings that Vulkan devices offer


@dataclass(frozen=True)
class _Input:
    """Another tensor that the consumers read: it varies along the result's `rows` axes, and its last if `columns`."""

    tensor: ir.Value
    rows: range
    columns: bool


@dataclass(eq=False)
class Epilogue:
    """A function of a result's elements. Pass it to a kernel parameter annotated `Epilogue`.

    The kernel calls it as `epilogue(value, row, column)`, where `row` counts through all axes but the
    last, and `value` is one element or a vector of them from `column` on (see `BoundEpilogue`).
    `last` is the value that the kernel's result stands for, and `dtype` its element type.
    """

    source: ir.Value
    _shape: Sequence[Any] = ()
    _inputs: list[_Input] = field(default_factory=list)
    _steps: list[Step] = field(default_factory=list)  # an operand of -1 is the source's element
    _positions: dict[ir.Value, int] = field(default_factory=dict)  # of each absorbed tensor's element in _steps

    def __post_init__(self) -> None:
        self._positions[self.source] = -1

    @property
    def last(self) -> ir.Value:
        return next(reversed(self._positions))

    @property
    def dtype(self) -> DType | None:
        return dtype_of(self.last.type)

    @classmethod
    def absorb(
        cls, rw: "Rewriter", source: ir.Value, shape: Sequence[Any], addend: ir.Value | None = None
    ) -> "Epilogue":
        """Take as many consumers of `source` as can go without an intermediate being needed elsewhere.

        `shape` gives the source's sizes, as `iree_graft.shape_of` does. `addend`, of that shape, is
        added before the consumers: it is for the `outs` operand that a contraction accumulates into.
        """
        chain, whole = cls(source, shape), cls(source, shape)
        if addend is not None and not _is_zero(addend):
            rw.require(chain._add(addend) and whole._add(addend), "the value accumulated into cannot be read in place")
        taken: list[Elementwise] = []
        pending = set(rw.users(source))
        block = _walk.producer(source).block  # type: ignore[union-attr]
        while pending and len(taken) < MAX_OPS and all(op.operation.block == block for op in pending):
            first = next(iter(pending))
            for op in pending:
                first = op if op.is_before_in_block(first) else first
            consumer = read_elementwise(first.operation)
            if consumer is None or not chain._take(consumer) or not chain._fits(rw.target):
                break
            taken.append(consumer)
            pending.remove(first)
            if not pending:  # only this op's result is needed from here on
                for consumer in taken[len(whole._positions) - 1 :]:
                    whole._take(consumer)
            pending |= set(rw.users(first.results[0]))
        return whole

    def replace(self, rw: "Rewriter", result: ir.Value) -> None:
        """Replace the source's op and the absorbed ones by the kernel's result."""
        *earlier, last = self._positions
        for value in earlier:
            rw.erase(value.owner)
        rw.replace(last.owner, result)

    def _fits(self, target: "Target") -> bool:
        return all(target.has(self._steps[at].dtype) for at in _needed(self._steps, self._positions[self.last]))

    def _add(self, addend: ir.Value) -> bool:
        position, dtype = self._input(addend, tuple(range(addend.type.rank))), dtype_of(addend.type)
        if position is None or dtype is None:
            return False
        self._steps.append(Step("arith.addf" if dtype.is_float else "arith.addi", (-1, position), dtype, ()))
        self._positions[self.source] = len(self._steps) - 1
        return True

    def _take(self, op: Elementwise) -> bool:
        if op.result.type.shape != self.source.type.shape:
            return False
        positions = []
        for tensor, axes in op.inputs:
            if (position := self._input(tensor, axes)) is None:
                return False
            positions.append(position)
        for step in op.steps:
            self._steps.append(step.renumbered(positions))
            positions.append(len(self._steps) - 1)
        self._positions[op.result] = positions[op.yielded]
        return True

    def _input(self, tensor: ir.Value, axes: tuple[int | None, ...]) -> int | None:
        """The position of the step that gives the operand's element; None if we cannot address it."""
        static = self.source.type.shape
        dtype = dtype_of(tensor.type)
        if tensor in self._positions:
            same = all(axis == own or static[own] == 1 for own, axis in enumerate(axes))
            return self._positions[tensor] if same else None
        inner, inner_axes = origin(tensor)
        if inner != tensor:
            through = tuple(None if axis is None else axes[axis] for axis in inner_axes)
            if inner not in self._positions and (position := self._input(inner, through)) is not None:
                return position
        varying = [axis for axis in axes if axis is not None and static[axis] != 1]
        if dtype is None:
            return None
        if (known := constant_value(tensor)) is not None and known.size and (known.size == 1 or not any(known.strides)):
            self._steps.append(Step.constant(known.flat[0], dtype))
            return len(self._steps) - 1
        leading = [axis for axis in varying if axis < len(static) - 1]
        rows = range(leading[0], leading[-1] + 1) if leading else range(0)
        if varying != sorted(set(varying)) or leading != [axis for axis in rows if static[axis] != 1]:
            return None
        wanted = _Input(tensor, rows, len(static) - 1 in varying)
        if wanted not in self._inputs:
            if len(self._inputs) == MAX_TENSORS:
                return None
            self._inputs.append(wanted)
        self._steps.append(Step("input", (), dtype, self._inputs.index(wanted)))
        return len(self._steps) - 1

    @property
    def key(self) -> Hashable:
        """Equal for epilogues that generate the same code, given operands of the same types."""
        inner = tuple(size if isinstance(size, int) else None for size in self._inner_sizes())
        wraps = tuple((bool(item.rows), self._wraps(item), item.columns) for item in self._inputs)
        return tuple(self._steps), self._positions[self.last], inner, wraps, dtype_of(self.source.type)

    def _wraps(self, item: _Input) -> bool:
        return bool(item.rows) and any(size != 1 for size in self.source.type.shape[: item.rows.start])

    def _inner_sizes(self) -> list[Any]:
        """For each input, how many consecutive rows of the result share one of its rows."""
        return [math.prod(self._shape[item.rows.stop : -1]) if item.rows else 1 for item in self._inputs]

    def operands(self) -> list[Any]:
        """What the dispatch must pass for it."""
        from iree_graft._operands import Buffer, scalar_value
        from iree_graft.language._values import Value

        operands: list[Any] = []
        for item, inner in zip(self._inputs, self._inner_sizes(), strict=True):
            dtype: Any = dtype_of(item.tensor.type)
            shape = (math.prod(self._shape[axis] for axis in item.rows), self._shape[-1] if item.columns else 1)
            if not isinstance(item.tensor.type, ir.ShapedType):
                operands.append(scalar_value(item.tensor, dtype))
            else:
                operands += [Buffer(dtype, shape, item.tensor), *[inner] * isinstance(inner, Value)]
        return operands

    def bind(self, operands: Iterator[Any]) -> "BoundEpilogue":
        """Takes from `operands` what the kernel's body got for `self.operands()`."""
        sources = []
        for item, inner in zip(self._inputs, self._inner_sizes(), strict=True):
            source = next(operands)
            sources.append((item, source, inner if isinstance(inner, int) else next(operands), self._wraps(item)))
        return BoundEpilogue(dtype_of(self.source.type), self._steps, self._positions[self.last], sources)

    def __call__(self, value: Any, row: Any, column: Any, *, masked: bool = False) -> Any:
        raise TypeError("only the kernel that an epilogue is passed to can call it")


def _needed(steps: Sequence[Step], result: int) -> list[int]:
    """The positions of the steps that the result depends on, in order."""
    needed = {result}
    for position in reversed(range(len(steps))):
        if position in needed:
            needed.update(steps[position].operands)
    return sorted(needed - {-1})


def _is_zero(tensor: ir.Value) -> bool:
    known = constant_value(origin(tensor)[0])
    return known is not None and not known.any()


class BoundEpilogue:
    """An epilogue inside a kernel."""

    def __init__(
        self, dtype: Any, steps: list[Step], result: int, sources: list[tuple[_Input, Any, Any, bool]]
    ) -> None:
        self._dtype = dtype
        self._steps = steps
        self._result = result
        self._sources = sources

    def __call__(self, value: Any, row: Any, column: Any, *, masked: bool = False) -> Any:
        """With `masked`, a vector may reach past the last column."""
        from iree_graft.language._values import cast, widen

        values: dict[int, Any] = {-1: cast(value, self._dtype)}
        for position in _needed(self._steps, self._result):
            step = self._steps[position]
            if step.name == "input":
                values[position] = self._read(step.detail, row, column, values[-1].width, masked)
            else:
                values[position] = step.build([values[operand] for operand in step.operands])
        return widen(values[self._result], values[-1].width)

    def _read(self, number: int, row: Any, column: Any, width: int | None, masked: bool) -> Any:
        from iree_graft.language._arrays import Array
        from iree_graft.language._context import current
        from iree_graft.language._vectors import load

        item, source, inner, wraps = self._sources[number]
        if not isinstance(source, Array):
            return source
        row = row // inner if item.rows else 0
        line = source[row % source.shape[0] if wraps else row]
        if item.columns and width is not None and not current().spread:
            return load(line[column:], width, masked=masked, fill=1)  # a 1 is safe to divide by
        return line[column if item.columns else 0]
