"""The elementwise functions: each one's name in NumPy and in MLIR."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Function(NamedTuple):
    numpy: Callable[..., Any]
    on_floats: str | None
    on_integers: str | None = None


def _math(name: str, numpy: Callable[..., Any] | None = None) -> tuple[str, Function]:
    return name, Function(numpy or getattr(np, name), f"math.{name}")


def _erf(x: Any) -> Any:
    return np.vectorize(math.erf, otypes=[np.float64])(np.asarray(x, np.float64))


FUNCTIONS = dict(
    [
        ("add", Function(np.add, "arith.addf", "arith.addi")),
        ("subtract", Function(np.subtract, "arith.subf", "arith.subi")),
        ("multiply", Function(np.multiply, "arith.mulf", "arith.muli")),
        ("divide", Function(np.divide, "arith.divf")),
        ("negative", Function(np.negative, "arith.negf")),
        ("power", Function(np.power, "math.powf", "math.ipowi")),
        ("maximum", Function(np.maximum, "arith.maximumf", "arith.maxsi")),
        ("minimum", Function(np.minimum, "arith.minimumf", "arith.minsi")),
        ("fmax", Function(np.fmax, "arith.maxnumf")),
        ("fmin", Function(np.fmin, "arith.minnumf")),
        ("abs", Function(np.abs, "math.absf", "math.absi")),
        ("and", Function(np.bitwise_and, None, "arith.andi")),
        ("or", Function(np.bitwise_or, None, "arith.ori")),
        ("xor", Function(np.bitwise_xor, None, "arith.xori")),
        ("where", Function(np.where, "arith.select", "arith.select")),
        ("rint", Function(np.rint, "math.roundeven")),
        *map(_math, "exp exp2 expm1 log log2 log1p sqrt sin cos tanh floor ceil".split()),
        _math("atan", np.arctan),
        _math("rsqrt", lambda x: 1 / np.sqrt(x)),
        _math("erf", _erf),
    ]
)
COMMUTATIVE = {"add", "multiply", "maximum", "minimum", "fmax", "fmin", "and", "or", "xor", "==", "!="}

# With the predicate's number in arith.cmpf and in arith.cmpi. The others are these, swapped or negated.
COMPARISONS = {"<": (np.less, 4, 2), "<=": (np.less_equal, 5, 3), "==": (np.equal, 1, 0), "!=": (np.not_equal, 13, 1)}

NAME_OF = {op: name for name, function in FUNCTIONS.items() for op in function[1:] if op} | {"math.fpowi": "power"}


def compute(name: str, *operands: Any) -> Any:
    with np.errstate(all="ignore"):
        if name == "not":
            return np.logical_not(*operands)
        return (COMPARISONS[name] if name in COMPARISONS else FUNCTIONS[name])[0](*operands)


def is_computable(name: str) -> bool:
    return name == "not" or name in COMPARISONS or name in FUNCTIONS


def identity(combiner: str, dtype: Any) -> Any:
    """What a reduction starts from."""
    if combiner in ("add", "multiply", "or", "xor", "and"):
        return {"multiply": 1, "and": 1 if dtype.kind == "bool" else -1}.get(combiner, 0)
    low, high = (-math.inf, math.inf) if dtype.is_float else (-(2 ** (dtype.bits - 1)), 2 ** (dtype.bits - 1) - 1)
    return high if "min" in combiner else low
