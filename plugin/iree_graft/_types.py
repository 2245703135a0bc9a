"""Element types."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

import numpy as np
from iree.compiler import ir


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. In a kernel, calling it casts: `f32(x)`."""

    name: str
    kind: Literal["float", "int", "uint", "bool", "index"]
    bits: int

    def __repr__(self) -> str:
        return self.name

    def __call__(self, value: Any) -> Any:
        from iree_graft.language._values import cast

        return cast(value, self)

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_signed(self) -> bool:
        return self.kind in ("int", "index")

    @property
    def bytes(self) -> int:
        return max(1, self.bits // 8)

    @property
    def carrier(self) -> "DType":
        """The type that holds this one in a kernel's registers. See `language._narrow`."""
        return DTYPES["f32" if self.is_float else f"{self.name[0]}32"] if self.bits in (8, 16) else self

    @property
    def mlir(self) -> ir.Type:
        if self.is_float:
            return {"f16": ir.F16Type, "bf16": ir.BF16Type, "f32": ir.F32Type, "f64": ir.F64Type}[self.name].get()
        return ir.IndexType.get() if self.kind == "index" else ir.IntegerType.get_signless(self.bits)

    @property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bf16":
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype({"bool": "bool", "index": "int64"}.get(self.kind, f"{self.kind}{self.bits}"))

    @property
    def limits(self) -> Any:
        """`np.finfo` of a float type."""
        if self.name == "bf16":
            import ml_dtypes  # it takes longer to import than all of the plugin

            return ml_dtypes.finfo(self.numpy)
        return np.finfo(self.numpy)


DTYPES = {
    dtype.name: dtype
    for dtype in (
        *(DType(f"f{bits}", "float", bits) for bits in (16, 32, 64)),
        DType("bf16", "float", 16),
        *(DType(f"i{bits}", "int", bits) for bits in (8, 16, 32, 64)),
        *(DType(f"u{bits}", "uint", bits) for bits in (8, 16, 32, 64)),
        DType("bool", "bool", 1),
        DType("index", "index", 64),
    )
}

if TYPE_CHECKING:  # they stand in annotations, so a type checker must take them for types
    f16: TypeAlias = Any
    bf16: TypeAlias = Any
    f32: TypeAlias = Any
    f64: TypeAlias = Any
    i8: TypeAlias = Any
    i16: TypeAlias = Any
    i32: TypeAlias = Any
    i64: TypeAlias = Any
    u8: TypeAlias = Any
    u16: TypeAlias = Any
    u32: TypeAlias = Any
    u64: TypeAlias = Any
    boolean: TypeAlias = Any
    index: TypeAlias = Any
else:
    f16, f32, f64, bf16, i8, i16, i32, i64, u8, u16, u32, u64, boolean, index = DTYPES.values()


def holds(wide: DType, narrow: DType | None) -> bool:
    """Whether every value of one type is a value of the other, and of its kind."""
    return wide is narrow or (narrow is not None and wide.kind == narrow.kind and wide.bits > narrow.bits)


def dtype_named(text: str) -> DType | None:
    """The element type that MLIR prints as `text`. Its signless integers count as signed."""
    return DTYPES.get("bool" if text == "i1" else text.replace("ui", "u").replace("si", "i"))


def dtype_of(type_: ir.Type) -> DType | None:
    """The element type of a scalar or tensor type; None if kernels do not have it."""
    element = type_.element_type if isinstance(type_, ir.ShapedType) else type_
    return DTYPES["f32"] if type(element) is ir.F32Type else dtype_named(str(element))  # printing is slow


def dtype_for(dtype: np.dtype[Any]) -> DType:
    """The element type of NumPy's arrays of that dtype."""
    name = dtype.name.replace("bfloat", "bf").replace("float", "f").replace("uint", "u").replace("int", "i")
    if name not in DTYPES or not dtype.isnative:
        raise TypeError(f"there are no tensors of {dtype}")
    return DTYPES[name]


def with_sign(variable: TypeVar, dtype: DType) -> DType:
    """What a type variable stands for, given elements of that type: it may allow only the other sign."""
    alike = [choice for choice in variable.__constraints__ if choice.mlir == dtype.mlir]
    return dtype if dtype in alike or not alike else alike[0]
