"""Run-time values, and conversions between their types."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from iree.compiler import ir

from iree_graft._types import DTYPES, DType, boolean, f32, i32, i64, index
from iree_graft.language import _context
from iree_graft.language._context import Mistake

_NUMBERS = (int, float, np.number, np.bool_)


def _forward(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Value", *others: Any) -> Any:
        if not all(map(is_operand, others)):
            return NotImplemented
        return _operators()[name](*others, self) if reflected else _operators()[name](self, *others)

    return method


@functools.cache
def _operators() -> dict[str, Callable[..., "Value"]]:
    from iree_graft.language._operators import OPERATORS

    return OPERATORS


class Value:
    """A scalar, or a vector of `width` lanes, that is known only at run time.

    A vector is one MLIR vector on a CPU. SPIR-V has no wide vectors, so there it is one scalar for each lane.
    """

    __slots__ = ("dtype", "first", "natural", "parts", "width")
    __array_ufunc__ = None  # so that NumPy's scalars leave arithmetic with a Value to it

    def __init__(
        self, parts: Sequence[ir.Value], dtype: DType, width: int | None = None, natural: bool = False
    ) -> None:
        self.parts = tuple(parts)
        self.dtype = dtype
        self.width = width
        self.natural = natural  # an index that is known not to be negative
        self.first: Value | None = None  # lane 0, where each lane is known to be one more than the last

    @classmethod
    def size(cls, value: ir.Value) -> Self:
        return cls((value,), index, natural=True)

    @property
    def scalar(self) -> ir.Value:
        if self.width is not None:
            _context.forbid_spread()
            raise Mistake(f"expected a scalar, not a vector of {self.width} lanes")
        return self.parts[0]

    def __repr__(self) -> str:
        return f"a run-time {self.dtype}" + (f" vector of {self.width}" if self.width else "")

    def __bool__(self) -> bool:
        raise Mistake(f"Python cannot test {self} here; use it in an `if` of the kernel or of a helper function")

    def __index__(self) -> int:
        raise Mistake(f"this needs a compile-time number, not {self}; gl.unroll(n) counts at compile time")

    __int__ = __float__ = __index__

    def __getitem__(self, lane: int) -> "Value":
        _context.forbid_spread()
        if self.width is None:
            raise Mistake(f"{self} is a scalar and cannot be indexed")
        return self.lane(range(self.width)[lane])

    def lane(self, position: int) -> "Value":
        if in_lanes():
            return Value((self.parts[position],), self.dtype)
        at = {"static_position": ir.DenseI64ArrayAttr.get([position])}
        return Value((create("vector.extract", self.dtype.carrier.mlir, self.parts, at),), self.dtype)

    __add__, __radd__ = _forward("+"), _forward("+", True)
    __sub__, __rsub__ = _forward("-"), _forward("-", True)
    __mul__, __rmul__ = _forward("*"), _forward("*", True)
    __truediv__, __rtruediv__ = _forward("/"), _forward("/", True)
    __floordiv__, __rfloordiv__ = _forward("//"), _forward("//", True)
    __mod__, __rmod__ = _forward("%"), _forward("%", True)
    __pow__, __rpow__ = _forward("**"), _forward("**", True)
    __and__, __rand__ = _forward("&"), _forward("&", True)
    __or__, __ror__ = _forward("|"), _forward("|", True)
    __xor__, __rxor__ = _forward("^"), _forward("^", True)
    __lshift__, __rlshift__ = _forward("<<"), _forward("<<", True)
    __rshift__, __rrshift__ = _forward(">>"), _forward(">>", True)
    __lt__, __le__, __gt__, __ge__ = _forward("<"), _forward("<="), _forward(">"), _forward(">=")
    __eq__, __ne__ = _forward("=="), _forward("!=")
    __neg__, __pos__, __invert__, __abs__ = _forward("neg"), _forward("pos"), _forward("~"), _forward("abs")


def is_number(thing: object) -> bool:
    return isinstance(thing, _NUMBERS)


def is_operand(thing: object) -> bool:
    return isinstance(thing, Value) or is_number(thing)


def is_natural(thing: Any) -> bool:
    return thing.natural if isinstance(thing, Value) else isinstance(thing, int) and thing >= 0


def create(name: str, type_: ir.Type, operands: Sequence[ir.Value], attributes: Any = None) -> ir.Value:
    return ir.Operation.create(name, [type_], list(operands), attributes).result


def in_lanes() -> bool:
    """Whether vectors are kept as one scalar for each lane."""
    context = _context.active()
    return context is not None and context.target.is_gpu


def part_types(dtype: DType, width: int | None) -> list[ir.Type]:
    """The IR types of a value's parts."""
    context = _context.active()
    if context is not None and not context.target.has(dtype):
        raise Mistake(context.target.absent[dtype.name])
    return stored_types(dtype.carrier, width)


def stored_types(dtype: DType, width: int | None) -> list[ir.Type]:
    if width is None or in_lanes():
        return [dtype.mlir] * (width or 1)
    return [ir.VectorType.get([width], dtype.mlir)]


def emit(name: str, operands: Sequence[Value], dtype: DType | None = None, attributes: Any = None) -> Value:
    """An elementwise op on values of one width."""
    if not operands[-1].dtype.bits:
        raise Mistake(f"{operands[-1]} takes no arithmetic; gl.matrix_store it, and work on the elements")
    dtype, width = dtype or operands[0].dtype, operands[0].width
    type_ = part_types(dtype, width)[0]
    lanes = zip(*(operand.parts for operand in operands), strict=True)
    parts = [create(name, type_, lane, attributes) for lane in lanes]
    return Value(parts, dtype, width) if name in _EXACT else _narrowed(Value(parts, dtype.carrier, width), dtype)


# Ops whose result is a value of a narrow type if their operands are.
_EXACT = {f"arith.{name}" for name in ("select", "negf", "maximumf", "minimumf", "andi", "ori", "xori")} | {"math.absf"}


def _narrowed(value: Value, dtype: DType) -> Value:
    if value.dtype is dtype:
        return value
    from iree_graft.language._narrow import narrow

    return narrow(value, dtype)


def _literal(number: Any, dtype: DType) -> Value:
    """A kernel makes each constant once, at its start: they would be a third of its ops."""
    if (context := _context.active()) is None:
        made = _constant(number, dtype)
    elif (made := context.constants.get(key := (dtype, repr(number)))) is None:
        with ir.InsertionPoint.at_block_begin(context.entry):
            made = context.constants[key] = _constant(number, dtype)
    return Value((made,), dtype, natural=dtype is index and number >= 0)


def _constant(number: Any, dtype: DType) -> ir.Value:
    if not dtype.bits:
        raise Mistake(f"a {dtype} cannot meet a number")
    (type_,) = part_types(dtype, None)
    if dtype.is_float:
        with np.errstate(over="ignore"):
            attribute = ir.FloatAttr.get(type_, float(dtype.numpy.type(number)))
    elif dtype is boolean:
        attribute = ir.BoolAttr.get(bool(number))
    else:
        context = _context.active()
        bits = context.target.index_bits if dtype is index and context else dtype.bits
        low = -(1 << bits - 1) if dtype.is_signed else 0
        if not math.isfinite(number) or not low <= int(number) < low + (1 << bits):
            raise Mistake(f"{number} does not fit in {dtype}" + (f", which has {bits} bits here" * (dtype is index)))
        number, bits = int(number), dtype.carrier.bits
        attribute = ir.IntegerAttr.get(type_, number - (1 << bits) if number >> bits - 1 > 0 else number)
    return create("arith.constant", type_, (), {"value": attribute})


def cast(value: Any, dtype: DType) -> Value:
    """The value as that type. Floats become integers by truncation; anything but zero is a true bool."""
    if not isinstance(dtype, DType):
        raise Mistake(f"expected an element type such as f32, not {dtype!r}")
    if not isinstance(value, Value):
        if not is_number(value):
            raise Mistake(f"expected a number, not {value!r}")
        return _literal(value, dtype)
    if value.dtype is dtype:
        return value
    if dtype is boolean:
        return value != 0
    return _narrowed(_cast_wide(Value(value.parts, value.dtype.carrier, value.width), dtype.carrier), dtype)


def _cast_wide(value: Value, dtype: DType) -> Value:
    source = value.dtype
    if source is dtype:
        return value
    if source is boolean:
        return emit("arith.select", [value, convert(1, dtype, value.width), convert(0, dtype, value.width)], dtype)
    if index in (source, dtype):
        if source.is_float or dtype.is_float:
            context = _context.active()
            is_wide = context is None or (context.target.index_bits == 64 and context.target.has(i64))
            return cast(cast(value, i64 if is_wide else i32), dtype)
        return emit("arith.index_cast" if source.is_signed else "arith.index_castui", [value], dtype)
    if source.is_float and dtype.is_float:
        return emit("arith.extf" if dtype.bits > source.bits else "arith.truncf", [value], dtype)
    if source.is_float:
        return emit("arith.fptosi" if dtype.is_signed else "arith.fptoui", [value], dtype)
    if dtype.is_float:
        return emit("arith.sitofp" if source.is_signed else "arith.uitofp", [value], dtype)
    if source.bits == dtype.bits:
        return Value(value.parts, dtype, value.width)
    extend = "arith.extsi" if source.is_signed else "arith.extui"
    return emit(extend if dtype.bits > source.bits else "arith.trunci", [value], dtype)


def widen(value: Value, width: int | None) -> Value:
    """A scalar in every lane of a vector of that width."""
    if value.width == width:
        return value
    if value.width is not None or width is None:
        raise Mistake(f"{value} does not fit with {f'a vector of {width}' if width else 'a scalar'}")
    if in_lanes():
        return Value(value.parts * width, value.dtype, width, value.natural)
    splat = create("vector.broadcast", part_types(value.dtype, width)[0], value.parts)
    return Value((splat,), value.dtype, width, value.natural)


def convert(operand: Any, dtype: DType, width: int | None) -> Value:
    return widen(cast(operand, dtype), width)


def _promote(a: DType, b: DType) -> DType:
    if a is b or b is boolean:
        return a
    if a is boolean:
        return b
    if not a.bits or not b.bits:
        raise Mistake(f"no type holds both {a} and {b}")
    if a.is_float or b.is_float:
        floats = sorted((dtype for dtype in (a, b) if dtype.is_float), key=lambda dtype: dtype.bits)
        return f32 if len(floats) == 2 and floats[1].bits == 16 else floats[-1]
    if index in (a, b):
        other = b if a is index else a
        if other.bits < 32 or other is i32:
            return index
        return _promote(i64, other)
    if a.kind == b.kind:
        return max(a, b, key=lambda dtype: dtype.bits)
    signed, unsigned = (a, b) if a.is_signed else (b, a)
    if unsigned.bits == 64:
        raise Mistake(f"no type holds both {a} and {b}; cast one of them")
    return DTYPES[f"i{max(signed.bits, 2 * unsigned.bits)}"]


def common_type(operands: Sequence[Any]) -> tuple[DType, int | None]:
    """The type and width that operands meet at. A Python number takes the type of a value of its kind."""
    dtype, width, numbers = boolean, None, []
    for operand in operands:
        if isinstance(operand, Value):
            dtype, width = _promote(dtype, operand.dtype), width or operand.width
        elif is_number(operand):
            numbers.append(operand)
        else:
            raise Mistake(f"expected a number, not {operand!r}")
    if not dtype.is_float and any(isinstance(number, float | np.floating) for number in numbers):
        return f32, width
    if dtype is boolean and any(not isinstance(number, bool | np.bool_) for number in numbers):
        return index, width
    return dtype, width


def unify(*operands: Any, at_least: DType = boolean) -> list[Value]:
    """The operands at one type and width. `at_least` is i32 for arithmetic, f32 for what only floats have."""
    dtype, width = common_type(operands)
    if dtype is boolean or (at_least.is_float and not dtype.is_float):
        dtype = at_least
    return [convert(operand, dtype, width) for operand in operands]
