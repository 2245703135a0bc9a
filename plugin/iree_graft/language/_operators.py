"""Python's operators on run-time values, with Python's meaning: `//` and `%` round down."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from iree.compiler import ir

from iree_graft._types import boolean, f32, i32, i64, index
from iree_graft.language import _context
from iree_graft.language._context import Mistake
from iree_graft.language._values import Value, cast, common_type, convert, emit, is_natural, unify, widen


def _is(operand: Any, number: int) -> bool:
    return type(operand) is int and operand == number


def _arithmetic(stem: str, a: Any, b: Any) -> Value:
    x, y = unify(a, b, at_least=i32)
    result = emit(f"arith.{stem}{'f' if x.dtype.is_float else 'i'}", [x, y])
    result.natural = stem != "sub" and x.dtype is index and is_natural(a) and is_natural(b)
    return result


def _keeps_steps(result: Value, run: Any, other: Any, combine: Callable[[Any, Any], Any]) -> Value:
    """Consecutive indices stay consecutive when a scalar is added, which lets a load be one vector load."""
    if isinstance(run, Value) and run.first is not None and result.dtype is index and not getattr(other, "width", None):
        result.first = combine(run.first, other)
    return result


def _is_index(operand: Any) -> bool:
    return isinstance(operand, Value) and operand.dtype is index


def add(a: Any, b: Any) -> Value:
    for one, other in ((a, b), (b, a)):
        if _is(other, 0) and _is_index(one):
            return one
    return _keeps_steps(_keeps_steps(_arithmetic("add", a, b), a, b, operator.add), b, a, operator.add)


def subtract(a: Any, b: Any) -> Value:
    return a if _is(b, 0) and _is_index(a) else _keeps_steps(_arithmetic("sub", a, b), a, b, operator.sub)


def multiply(a: Any, b: Any) -> Value:
    for one, other in ((a, b), (b, a)):
        if _is(other, 1) and _is_index(one):
            return one
    return _arithmetic("mul", a, b)


def divide(a: Any, b: Any) -> Value:
    return emit("arith.divf", unify(a, b, at_least=f32))


def select(condition: Any, a: Any, b: Any) -> Value:
    dtype, width = common_type([a, b])
    condition = cast(condition, boolean)
    width = width or condition.width
    operands = [widen(condition, width), convert(a, dtype, width), convert(b, dtype, width)]
    result = emit("arith.select", operands, dtype)
    result.natural = dtype is index and is_natural(a) and is_natural(b)
    return result


def _may_be_in_addresses(value: Value) -> bool:
    """Whether it is an index in a CPU's kernel."""
    context = _context.active()
    on_cpu = context is not None and not context.target.is_gpu
    return on_cpu and value.dtype is index and value.width is None


def _opaque(value: Value) -> Value:
    """The same index, through an empty instruction.

    LLVM will not hoist a division by a run-time value out of a loop once it has rewritten the loop's addresses. It
    would compute each address that depends on one anew in every iteration, which halves a matmul's speed.
    """
    word = cast(value, i64 if _context.current().target.index_bits == 64 else i32)
    text = {"asm_string": ir.StringAttr.get(""), "constraints": ir.StringAttr.get("=r,0")}
    return cast(emit("llvm.inline_asm", [word], word.dtype, text), index)


def _divide_down(want_remainder: bool, a: Any, b: Any) -> Value:
    x, y = unify(a, b, at_least=i32)
    if x.dtype.is_float:
        rest = select((abs(y) == math.inf) & (abs(x) < math.inf), x, emit("arith.remf", [x, y]))
        low = (rest != 0) & ((rest < 0) != (y < 0))
        if want_remainder:
            return select(low, rest + y, rest)
        return select(y == 0, x / y, emit("math.floor", [(x - rest) / y + 0.5]) - low)
    if not isinstance(b, Value) and b == 0:
        raise Mistake("division by zero")
    natural = is_natural(a) and is_natural(b)
    signed = x.dtype.is_signed and not natural
    # Dividing by 0, or the lowest integer by -1, would trap. NumPy gives 0 and wraps, and so do we.
    risky = isinstance(b, Value) or b == -1
    divisor = select((y == 0) | (y == -1) if signed else y == 0, 1, y) if risky else y
    quotient = emit("arith.divsi" if signed else "arith.divui", [x, divisor])
    hidden = isinstance(b, Value) and _may_be_in_addresses(quotient)
    quotient = _opaque(quotient) if hidden else quotient
    remainder = x - quotient * divisor if signed or hidden else emit("arith.remui", [x, divisor])
    if signed:
        low = (remainder != 0) & ((remainder < 0) != (divisor < 0))
        quotient, remainder = select(low, quotient - 1, quotient), select(low, remainder + divisor, remainder)
    if risky:
        quotient = select(y == 0, 0, select(y == -1, 0 - x, quotient) if signed else quotient)
    result = remainder if want_remainder else quotient
    result.natural = x.dtype is index and (natural or (want_remainder and is_natural(b)))
    return result


def single_precision(name: str, operands: list[Value]) -> list[Value]:
    if operands[0].dtype.bits > 32:
        raise Mistake(f"IREE computes {name} to f32's precision only; cast the f64 to f32 first")
    return operands


def power(a: Any, b: Any) -> Value:
    if isinstance(a, Value) and not isinstance(b, Value) and float(b).is_integer() and abs(b) <= 64:
        base, exponent = unify(a, b, at_least=f32 if b < 0 else i32)[0], abs(int(b))
        result = base if exponent else convert(1, base.dtype, base.width)
        for bit in bin(exponent)[3:]:
            result = result * result * base if bit == "1" else result * result
        return 1 / result if b < 0 else result
    if not common_type([a, b])[0].is_float:
        raise Mistake("an integer's exponent must be a compile-time int up to 64; cast it to a float otherwise")
    x, y = single_precision("**", unify(a, b, at_least=f32))
    # IREE computes exp(y * log(x)), which is NaN for a negative base and for 0 ** 0.
    magnitude, halved = emit("math.powf", [abs(x), y]), y * 0.5
    negative = select(emit("math.floor", [halved]) == halved, magnitude, -magnitude)
    negative = select(emit("math.floor", [y]) == y, negative, math.nan)
    return select((y == 0) | (x == 1), 1, select(x < 0, negative, magnitude))


def _bitwise(symbol: str, name: str, a: Any, b: Any) -> Value:
    x, y = unify(a, b, at_least=i32 if symbol in ("<<", ">>") else boolean)
    if x.dtype.is_float:
        raise Mistake(f"{symbol} needs integers, not {x.dtype}")
    return emit(f"arith.{name}{('si' if x.dtype.is_signed else 'ui') if symbol == '>>' else 'i'}", [x, y])


# The predicates of arith.cmpf, and of arith.cmpi on signed and on unsigned integers.
_PREDICATES = {"==": (1, 0, 0), "!=": (13, 1, 1), "<": (4, 2, 6), "<=": (5, 3, 7), ">": (2, 4, 8), ">=": (3, 5, 9)}


def _compare(symbol: str, a: Any, b: Any) -> Value:
    x, y = unify(a, b, at_least=boolean if symbol in ("==", "!=") else i32)
    predicate = _PREDICATES[symbol][0 if x.dtype.is_float else 1 if x.dtype.is_signed else 2]
    name = "arith.cmpf" if x.dtype.is_float else "arith.cmpi"
    return emit(name, [x, y], boolean, {"predicate": ir.IntegerAttr.get(i64.mlir, predicate)})


def _invert(a: Value) -> Value:
    return a ^ (True if a.dtype is boolean else -1 if a.dtype.is_signed else (1 << a.dtype.bits) - 1)


def _absolute(a: Value) -> Value:
    return emit("math.absf", [a]) if a.dtype.is_float else select(a < 0, 0 - a, a) if a.dtype.is_signed else a


OPERATORS: dict[str, Callable[..., Value]] = {
    "+": add,
    "-": subtract,
    "*": multiply,
    "/": divide,
    "//": functools.partial(_divide_down, False),
    "%": functools.partial(_divide_down, True),
    "**": power,
    **{
        symbol: functools.partial(_bitwise, symbol, name)
        for symbol, name in {"&": "and", "|": "or", "^": "xor", "<<": "shl", ">>": "shr"}.items()
    },
    **{symbol: functools.partial(_compare, symbol) for symbol in _PREDICATES},
    "neg": lambda a: emit("arith.negf", [a]) if a.dtype.is_float else 0 - a,
    "pos": lambda a: a,
    "~": _invert,
    "abs": _absolute,
}
