"""Computes an expression with NumPy: a pattern's reference result, or a function of constants."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iree_graft.ops._array import Array
from iree_graft.ops._scalars import FUNCTIONS, compute, identity


class Evaluation:
    """`inputs` has an array for each input. With `precise`, floats stay in float64 from the inputs on."""

    def __init__(self, inputs: Mapping[Array, Any] | None = None, precise: bool = False) -> None:
        self._inputs, self._precise = inputs or {}, precise
        self._done: dict[Array, NDArray[Any]] = {}

    def __call__(self, node: Array) -> NDArray[Any]:
        if node not in self._done:
            with np.errstate(all="ignore"):
                result = np.asarray(getattr(self, f"_{node.kind}")(node, node.shape))
                if node.dtype is not None:
                    dtype = node.dtype
                    result = result.astype(np.float64 if self._precise and dtype.is_float else dtype.numpy, copy=False)
            self._done[node] = result
        return self._done[node]

    def _input(self, node: Array, shape: Any) -> Any:
        return self._inputs[node]

    def _data(self, node: Array, shape: Any) -> Any:
        return node.detail

    _number = _data

    def _arange(self, node: Array, shape: Any) -> Any:
        return np.arange(shape[0])

    def _map(self, node: Array, shape: Any) -> Any:
        return compute(node.detail, *map(self, node.operands))

    def _cast(self, node: Array, shape: Any) -> Any:
        return self(node.operands[0])

    _either = _cast

    def _axes(self, node: Array, shape: Any) -> Any:
        source, kept = self(node.operands[0]), [axis for axis in node.detail if axis is not None]
        source = source.reshape(
            [size for size, axis in zip(source.shape, node.detail, strict=True) if axis is not None]
        )
        spread = tuple(slice(None) if axis in kept else None for axis in range(len(shape)))
        return np.broadcast_to(source.transpose(np.argsort(kept).tolist())[spread], shape)

    def _reshape(self, node: Array, shape: Any) -> Any:
        return self(node.operands[0]).reshape(shape)

    def _slice(self, node: Array, shape: Any) -> Any:
        starts = self(node.operands[0])[tuple(slice(start, None, step) for start, step in node.detail)]
        return starts[tuple(map(slice, shape))]

    def _concatenate(self, node: Array, shape: Any) -> Any:
        return np.concatenate([self(operand) for operand in node.operands], node.detail)

    def _pad(self, node: Array, shape: Any) -> Any:
        source, (windows, fill) = self(node.operands[0]), node.detail
        sides = [(0, 0)] * (source.ndim - len(windows)) + [(w.low, w.high) for w in windows]
        return np.pad(source, sides, constant_values=fill) if np.any(sides) else source

    def _window(self, node: Array, shape: Any) -> Any:
        source, windows = self._pad(node, shape), node.detail[0]
        leading, spatial = source.strides[: -len(windows)], source.strides[-len(windows) :]
        steps = [window[which] * s for which in (0, 1) for window, s in zip(windows, spatial, strict=True)]
        return np.lib.stride_tricks.as_strided(source, shape, (*leading, *steps), writeable=False)

    def _reduce(self, node: Array, shape: Any) -> Any:
        combiner, labels, kept = node.detail
        operands, dtype = [self(operand) for operand in node.operands], node.operands[0].dtype
        if combiner == "add":
            if dtype.is_float and dtype.bits == 16 and not self._precise:
                operands = [operand.astype(np.float32) for operand in operands]
            numbers = {label: at for at, label in enumerate(dict.fromkeys(label for row in labels for label in row))}
            pairs = [item for x, row in zip(operands, labels, strict=True) for item in (x, [numbers[n] for n in row])]
            return np.einsum(*pairs, [numbers[label] for label in kept], optimize=len(operands) > 1)
        axes = tuple(at for at, label in enumerate(labels[0]) if label not in kept)
        start = identity(combiner, dtype)
        if combiner.startswith("arg"):
            values = np.where(operands[0] != operands[0], start, operands[0])
            return getattr(np, combiner)(values, *axes) if values.size else np.zeros(shape)
        return FUNCTIONS[combiner.replace("peak", "maximum")].numpy.reduce(operands[0], axes, initial=start)  # type: ignore[attr-defined]

    def _order(self, node: Array, shape: Any) -> Any:
        source, (name, axis) = self(node.operands[0]), node.detail
        if name == "cumsum":
            return np.cumsum(source, axis)
        if name.startswith("descending"):  # from the far end, so that equal elements keep their order
            order = source.shape[axis] - 1 - np.flip(np.argsort(np.flip(source, axis), axis, stable=True), axis)
        else:
            order = np.argsort(source, axis, stable=True)
        order = order.take(range(shape[axis]), axis) if math.prod(shape) else np.zeros(shape, int)
        return order if name.endswith("argsort") else np.take_along_axis(source, order, axis)
