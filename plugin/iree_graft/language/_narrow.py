"""Types of 8 and 16 bits. Registers hold them in 32 bits, rounded or wrapped after each operation.

IREE's own emulation differs from target to target: it skips roundings and wraps, and on Vulkan's
default target it reads f16 as bf16. So only loads and stores ever see a narrow type.
"""

from collections.abc import Sequence

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._target import Target
from iree_graft._types import DTYPES, DType, bf16, boolean, f16, f32, i8, i16, i32, index, u32
from iree_graft.language import _context
from iree_graft.language._context import Mistake
from iree_graft.language._operators import select
from iree_graft.language._values import Value, cast, create, emit, stored_types


def storage_type(dtype: DType, target: Target | None) -> DType:
    """The type of a tensor's elements in memory. IREE stores a bool in a byte."""
    if dtype is bf16 or (dtype is f16 and not _converts_f16(target)):
        return i16
    return i8 if dtype is boolean else dtype


def _converts_f16(target: Target | None) -> bool:
    if target is None:
        return False
    return target.arch == "aarch64" or "f16c" in target.features or {"fp16", "b16"} <= target.features


def _target() -> Target | None:
    context = _context.active()
    return context.target if context else None


def _raw(name: str, parts: Sequence[ir.Value], dtype: DType, width: int | None) -> list[ir.Value]:
    """A conversion to exactly that IR type."""
    return [create(name, stored_types(dtype, width)[0], [part]) for part in parts]


def _as(value: Value, dtype: DType) -> Value:
    return Value(value.parts, dtype, value.width)


def from_storage(parts: Sequence[ir.Value], width: int | None, stored: DType, dtype: DType) -> Value:
    """The value of a `dtype` that was loaded as `stored`."""
    if stored.bits >= 32 or stored is boolean:
        wide = Value(parts, stored, width)
        return wide != 0 if dtype is boolean and stored is not boolean else _as(wide, dtype)
    if stored.is_float:
        return Value(_raw("arith.extf", parts, f32, width), dtype, width)
    # Not extui: merged into a later cast, it loses its mask where SPIR-V emulates the type.
    wide = Value(_raw("arith.extsi", parts, i32, width), u32, width)
    wide = wide if dtype.is_signed else wide & (1 << stored.bits) - 1
    return wide != 0 if dtype is boolean else _decode(wide, dtype) if dtype.is_float else _as(wide, dtype)


def to_storage(value: Value, stored: DType) -> Sequence[ir.Value]:
    if value.dtype is boolean:
        value = cast(value, i32)
    if stored.bits >= 32:
        return value.parts
    if stored.is_float:
        type_ = stored_types(stored, value.width)[0]
        return [_truncated(part, type_) for part in value.parts]
    bits = _encode(_as(value, f32), value.dtype) if value.dtype.is_float else value
    return _raw("arith.trunci", bits.parts, stored, value.width)


def _truncated(part: ir.Value, type_: ir.Type) -> ir.Value:
    """A copy, masked or not, needs no conversion. IREE would keep both, and so wait for a load that is ahead."""
    op = _walk.producer(part)
    if _is_extended(part, type_):
        return part.owner.operands[0]
    if op is not None and op.name == "arith.select" and _is_extended(op.operands[1], type_):
        condition, first, second = op.operands
        return create(
            "arith.select", type_, [condition, first.owner.operands[0], create("arith.truncf", type_, [second])]
        )
    return create("arith.truncf", type_, [part])


def _is_extended(part: ir.Value, type_: ir.Type) -> bool:
    op = _walk.producer(part)
    return op is not None and op.name == "arith.extf" and op.operands[0].type == type_


def narrow(value: Value, dtype: DType) -> Value:
    """Round or wrap a value of the type's carrier to the type."""
    spare = 32 - dtype.bits
    if not dtype.is_float:
        return _as(value << spare >> spare if dtype.is_signed else value & (1 << dtype.bits) - 1, dtype)
    if storage_type(dtype, _target()).is_float:
        return from_storage(to_storage(value, dtype), value.width, dtype, dtype)
    return _decode(_encode(value, dtype), dtype)


def _decode(bits: Value, dtype: DType) -> Value:
    if dtype is bf16:
        return _as(bitcast(bits << 16, f32), dtype)
    magnitude = bits & 0x7FFF
    rebiased = (magnitude << 13) + select(magnitude >= 0x7C00, cast(224 << 23, u32), 112 << 23)
    subnormal = bitcast(cast(_as(magnitude, i32), f32) * 2.0**-24, u32)
    return _as(bitcast(select(magnitude < 0x400, subnormal, rebiased) | (bits & 0x8000) << 16, f32), dtype)


def _encode(value: Value, dtype: DType) -> Value:
    """The 16 bits of the nearest `dtype` to an f32, ties to even."""
    bits = bitcast(value, u32)
    magnitude = bits & 0x7FFFFFFF
    if dtype is bf16:
        rounded, nan = (magnitude + 0x7FFF + (magnitude >> 16 & 1)) >> 16, 0x7FC0
    else:
        normal = (magnitude - (112 << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13
        subnormal = bitcast(abs(value) + 0.5, u32) - (126 << 23)  # the addition does the rounding
        rounded, nan = select(magnitude < 113 << 23, subnormal, select(magnitude < 143 << 23, normal, 0x7C00)), 0x7E00
    return select(magnitude > 0x7F800000, nan, rounded) | bits >> 16 & 0x8000


def bitcast(x: Value, dtype: DType) -> Value:
    """The same bits, as another type of the same size."""
    if (
        not isinstance(x, Value)
        or not isinstance(dtype, DType)
        or x.dtype.bits != dtype.bits
        or index in (x.dtype, dtype)
    ):
        raise Mistake(f"cannot take the bits of {x} as {dtype}")
    if not x.dtype.is_float and not dtype.is_float:
        return cast(x, dtype)
    if dtype.bits >= 32:
        return x if x.dtype is dtype else emit("arith.bitcast", [x], dtype)
    bits = _encode(_as(x, f32), x.dtype) if x.dtype.is_float else _as(cast(x, DTYPES["u16"]), u32)
    return _decode(bits, dtype) if dtype.is_float else cast(bits, dtype)
