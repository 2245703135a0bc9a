"""What Python's own functions mean when they are given run-time values."""

import math
from collections.abc import Callable
from typing import Any

from iree_graft._types import boolean, f32, index
from iree_graft.language import _math
from iree_graft.language._arrays import Array
from iree_graft.language._context import Mistake, forbid_spread
from iree_graft.language._values import Value, cast


def _extreme(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*(operands if len(operands) > 1 else operands[0]))


def _length(thing: Any) -> Any:
    if isinstance(thing, Array) and thing.ndim:
        return thing.shape[0]
    if isinstance(thing, Value) and thing.width is not None:
        forbid_spread()
        return thing.width
    return len(thing)


def _to_int(value: Value) -> Value:
    return cast(value, index) if value.dtype.is_float or value.dtype is boolean else value


def _print(*_: Any, **__: Any) -> None:
    raise Mistake("a kernel cannot print run-time values; write them to a result")


_SAME = ("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "sin", "cos", "atan", "tanh", "erf")

REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    min: _extreme(_math.minimum),
    max: _extreme(_math.maximum),
    len: _length,
    int: _to_int,
    float: lambda value: value if value.dtype.is_float else cast(value, f32),
    bool: lambda value: cast(value, boolean),
    round: lambda value: _to_int(_math.rint(value)),
    divmod: lambda a, b: (a // b, a % b),
    any: lambda values: _math.maximum(False, *(cast(value, boolean) for value in values)),
    all: lambda values: _math.minimum(True, *(cast(value, boolean) for value in values)),
    print: _print,
    math.floor: lambda value: _to_int(_math.floor(value)),
    math.ceil: lambda value: _to_int(_math.ceil(value)),
    math.fabs: abs,
    math.pow: lambda a, b: (a * 1.0) ** b,
    **{getattr(math, name): getattr(_math, name) for name in (*_SAME, "isnan", "isinf", "isfinite")},
}
