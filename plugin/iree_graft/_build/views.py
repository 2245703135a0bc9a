"""An Array that a kernel reads in place, through its strides."""

import math
from collections.abc import Hashable, Iterator
from typing import Any

from iree_graft._build.builder import Builder
from iree_graft._build.layouts import layouts
from iree_graft._operands import Buffer
from iree_graft._types import DType
from iree_graft.language._arrays import Array as KernelArray
from iree_graft.language._values import Value
from iree_graft.ops._array import Array
from iree_graft.ops._extent import total


class View:
    """Its last axis is contiguous or broadcast. If `even`, each of the others has one stride too."""

    def __init__(self, builder: Builder, array: Array, dtype: DType, even: bool = True) -> None:
        found = layouts(array)
        suits = (
            layout
            for layout in found
            if all(stride in (0, 1) for stride in layout.strides[-1:]) and not (even and None in layout.strides)
        )
        layout = next(suits)
        if layout.base is array and any(stride == 0 != size - 1 for stride, size in zip(found[0].strides, array.shape, strict=True)):
            # It must be copied, but its broadcasts need not be.
            compact = array[tuple(slice(1 if stride == 0 else None) for stride in found[0].strides)]
            copy = Array("input", (), builder.value(compact), compact.shape, array.dtype)
            layout = layouts(copy.placed(range(array.ndim), array.shape))[-2]
        self._buffer = Buffer(dtype, (builder.size(total(layout.base.shape)),), builder.value(layout.base))
        runs = [runs or [(1, 0)] for runs in layout.runs]
        if runs and array.shape[-1] == 1:
            runs[-1] = [(1, 1)]
        self._counts = tuple(map(len, runs))
        self._numbers = builder.shape([layout.offset, *(n for several in runs for run in several for n in run)])

    @property
    def key(self) -> Hashable:
        return self._counts, tuple(None if isinstance(number, Value) else number for number in self._numbers)

    def operands(self) -> list[Any]:
        return [self._buffer, *(number for number in self._numbers if isinstance(number, Value))]

    def bind_runs(self, operands: Iterator[Any]) -> tuple[Any, Any, list[list[tuple[Any, Any]]]]:
        """The flat array, the offset, and each axis's sizes and strides, from what the body got for `operands()`."""
        flat = next(operands)
        numbers = iter([Value.size(next(operands).scalar) if isinstance(n, Value) else n for n in self._numbers])
        return flat, next(numbers), [[(next(numbers), next(numbers)) for _ in range(count)] for count in self._counts]

    def bind(self, operands: Iterator[Any]) -> KernelArray:
        flat, offset, runs = self.bind_runs(operands)
        return KernelArray.strided(flat, offset, [size for ((size, _),) in runs], [stride for ((_, stride),) in runs])


def position(runs: list[tuple[Any, Any]], at: Any) -> Any:
    """How far into memory index `at` of an axis lies."""
    offset = 0
    for number, (size, stride) in enumerate(runs):
        if not isinstance(stride, int) or stride:
            part = at // math.prod(inner for inner, _ in runs[number + 1 :]) if runs[number + 1 :] else at
            offset = offset + (part % size if number else part) * stride
    return offset
