"""Elementwise functions. On Python numbers they give Python numbers."""

import functools
import math
from collections.abc import Callable
from typing import Any

from iree_graft._types import f32, i32, index
from iree_graft.language._operators import select, single_precision
from iree_graft.language._values import Value, cast, emit, in_lanes, is_natural, unify, widen

_IN_HARDWARE = ("sqrt", "rsqrt", "floor", "ceil", "roundeven")
# erf(x) / x as a ratio of polynomials in x * x, fitted up to 3.92. By 4.25 it has passed 1 by more than rounding.
_ERF = (
    (1.9924235e-08, -1.9578351e-06, 0.00014185051, 0.0037016126, 0.05057334, 0.19992459, 1.1283791),
    (0.0009560397, 0.014353211, 0.114998445, 0.5105102, 1.0),
)


def _is_static(*operands: Any) -> bool:
    return not any(isinstance(operand, Value) for operand in operands)


def _float_function(name: str, on_numbers: Callable[[float], Any]) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        if _is_static(x):
            return on_numbers(x)
        operands = unify(x, at_least=f32)
        return emit(f"math.{name}", operands if name in _IN_HARDWARE else single_precision(name, operands))

    function.__name__ = name
    return function


exp = _float_function("exp", math.exp)
exp2 = _float_function("exp2", math.exp2)
expm1 = _float_function("expm1", math.expm1)
log = _float_function("log", math.log)
log2 = _float_function("log2", math.log2)
log1p = _float_function("log1p", math.log1p)
sqrt = _float_function("sqrt", math.sqrt)
rsqrt = _float_function("rsqrt", lambda x: 1 / math.sqrt(x))
sin = _float_function("sin", math.sin)
cos = _float_function("cos", math.cos)
atan = _float_function("atan", math.atan)
tanh = _float_function("tanh", math.tanh)
floor = _float_function("floor", math.floor)
ceil = _float_function("ceil", math.ceil)
rint = _float_function("roundeven", round)


def erf(x: Any) -> Any:
    """Within 4e-7 of its value, in a third of the instructions of IREE's."""
    if _is_static(x):
        return math.erf(x)

    def clamp(value: Any, limit: float) -> Any:
        value = where(value > limit, limit, value)
        return where(value < -limit, -limit, value)

    operands = single_precision("erf", unify(x, at_least=f32))
    near = clamp(cast(operands[0], f32), 4.25)
    square = near * near
    above, below = (functools.reduce(lambda total, term: fma(total, square, term), terms) for terms in _ERF)
    return cast(clamp(near * above / below, 1.0), operands[0].dtype)


def native_exp(x: Any) -> Any:
    """`exp` by the GPU's own instruction, whose error may grow to 3 + 2|x| units in the last place. `exp` on a CPU."""
    if _is_static(x) or not in_lanes():
        return exp(x)
    return emit("spirv.GL.Exp", single_precision("native_exp", unify(x, at_least=f32)))


def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds, else `b`, lane by lane. Both are computed."""
    return (a if condition else b) if _is_static(condition) else select(condition, a, b)


def isnan(x: Any) -> Any:
    return x != x


def isinf(x: Any) -> Any:
    return abs(x) == math.inf


def isfinite(x: Any) -> Any:
    return abs(x) < math.inf


def _extreme(stem: str, a: Any, b: Any) -> Any:
    if _is_static(a, b):
        return math.nan if isnan(a) or isnan(b) else (min if stem == "min" else max)(a, b)
    x, y = unify(a, b)
    result = emit(f"arith.{stem}{'imumf' if x.dtype.is_float else 'si' if x.dtype.is_signed else 'ui'}", [x, y])
    result.natural = x.dtype is index and (all if stem == "min" else any)(map(is_natural, (a, b)))
    return result


def minimum(a: Any, *others: Any) -> Any:
    """The smallest, or NaN if any is NaN."""
    return functools.reduce(functools.partial(_extreme, "min"), others, a)


def maximum(a: Any, *others: Any) -> Any:
    """The largest, or NaN if any is NaN."""
    return functools.reduce(functools.partial(_extreme, "max"), others, a)


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c`, in one instruction where the target has one."""
    if _is_static(a, b, c):
        return a * b + c
    x, y, z = unify(a, b, c, at_least=i32)
    if not x.dtype.is_float:
        return x * y + z
    if in_lanes():
        return emit("math.fma", [x, y, z])
    # math.fma would call into libm on a CPU without the instruction; vector.fma does not.
    result = emit("vector.fma", [widen(operand, x.width or 1) for operand in (x, y, z)])
    return result if x.width else result.lane(0)
