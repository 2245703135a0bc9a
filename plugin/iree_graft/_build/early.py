"""Functions of constants: NumPy computes them at compile time; of external parameters, the module when it loads."""

import hashlib
import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from iree.compiler import ir
from numpy.typing import NDArray

from iree_graft import _constants, _scope
from iree_graft.ops._array import Array, nodes
from iree_graft.ops._extent import Sym
from iree_graft.ops._numpy import Evaluation

_MOST_GROWTH = 64  # beyond this a constant is mostly a broadcast, which is better left to run time


def _inputs(array: Array) -> list[Array]:
    return [node for node in nodes(array) if node.kind == "input"]


def is_constant(array: Array) -> bool:
    steps = nodes(array)
    is_static = not any(isinstance(size, Sym) for node in steps for size in (*node.shape, node.detail))
    return is_static and all(_constants.is_constant(node.detail) for node in steps if node.kind == "input")


def known_value(array: Array) -> NDArray[Any] | None:
    if not is_constant(array):
        return None
    values = {node: _constants.constant_value(node.detail) for node in _inputs(array)}
    return None if any(value is None for value in values.values()) else Evaluation(values)(array)


def computed_early(array: Array, build: Callable[[Array, dict[ir.Value, ir.Value]], ir.Value]) -> ir.Value | None:
    """The array as a constant or a global. `build` makes its ops, with other values for its inputs."""
    if not is_constant(array):
        return None
    sources = sum(math.prod(node.shape) for node in nodes(array) if node.kind in ("input", "data"))
    if math.prod(array.shape) > _MOST_GROWTH * sources + 4096:  # type: ignore[operator]
        return None
    scope = _scope.current("building an Array")
    key = "early", _key(array)
    if key not in scope.step_cache:
        if (known := known_value(array)) is not None:
            scope.step_cache[key] = _constants.to_attribute(np.require(known, requirements="C"))
        else:
            values = list(dict.fromkeys(node.detail for node in _inputs(array)))
            scope.step_cache[key] = _constants.Initialized(scope, values, lambda copies: build(array, copies))
    made = scope.step_cache[key]
    return made.load() if isinstance(made, _constants.Initialized) else _constants.materialize(made)


def _key(array: Array) -> Hashable:
    steps = nodes(array)
    numbers = {node: number for number, node in enumerate(steps)}

    def detail(node: Array) -> Hashable:
        if node.kind == "input":
            return _constants.attribute_of(node.detail)
        return hashlib.sha256(node.detail.tobytes()).digest() if node.kind == "data" else repr(node.detail)

    return tuple((n.kind, detail(n), n.shape, n.dtype, *(numbers[operand] for operand in n.operands)) for n in steps)
