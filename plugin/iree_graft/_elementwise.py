"""One scalar op of a program, in a form that a kernel can repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from iree_graft._constants import uniform_value
from iree_graft._types import DTYPES, DType, dtype_of

# The ops that a kernel can repeat. Integer division is not among them: it could trap in a lane that is discarded.
_CASTS = {f"arith.{name}" for name in "extf truncf sitofp uitofp fptosi fptoui extsi extui trunci".split()}
_OPS = {
    *(f"arith.{name}" for name in "addf subf mulf divf negf maximumf minimumf maxnumf minnumf cmpf select".split()),
    *(f"arith.{name}" for name in "addi subi muli andi ori xori maxsi minsi maxui minui cmpi".split()),
    *(f"math.{name}" for name in "absf ceil floor round roundeven sqrt rsqrt exp exp2 expm1 log log2 log1p".split()),
    *(f"math.{name}" for name in "sin cos atan tanh erf powf".split()),
}


@dataclass(frozen=True)
class Step:
    """One scalar op. `detail` is its attributes; or a constant's value, an exponent, or an input's number."""

    name: str
    operands: tuple[int, ...]
    dtype: DType
    detail: Any

    @classmethod
    def constant(cls, value: Any, dtype: DType) -> "Step":
        return cls("constant", (), dtype, float(value).hex() if dtype.is_float else int(value))  # -0.0 is not 0.0

    def build(self, operands: Sequence[Any]) -> Any:
        """The step's value in a kernel, from scalars or vectors."""
        from iree_graft.language._math import erf
        from iree_graft.language._values import cast, emit, widen

        if self.name == "constant":
            return cast(float.fromhex(self.detail) if self.dtype.is_float else self.detail, self.dtype)
        if self.name == "power":
            return operands[0] ** self.detail
        if self.name == "math.erf":
            return erf(operands[0])
        if self.name in _CASTS:
            return self._cast(operands[0])
        width = next((operand.width for operand in operands if operand.width), None)
        return emit(self.name, [widen(operand, width) for operand in operands], self.dtype, dict(self.detail))

    def _cast(self, value: Any) -> Any:
        """IR integers have no sign: the op's name says how to read them."""
        from iree_graft.language._values import cast

        if self.name in ("arith.uitofp", "arith.extui") and value.dtype.kind == "int":
            value = cast(value, DTYPES[f"u{value.dtype.bits}"])
        elif self.name in ("arith.sitofp", "arith.extsi") and value.dtype.kind == "bool":
            value = -value
        elif self.name in ("arith.fptoui", "arith.fptosi"):
            value = cast(value, DTYPES[f"{'u' if self.name.endswith('ui') else 'i'}{max(32, self.dtype.bits)}"])
        return cast(value & 1 if self.dtype.kind == "bool" else value, self.dtype)


def read_step(op: ir.Operation, operands: tuple[int, ...]) -> Step | None:
    dtype = dtype_of(op.results[0].type)
    if dtype is None or "roundingmode" in op.attributes or (dtype.name == "f64" and op.name.startswith("math.")):
        return None
    if op.name in ("arith.truncf", "math.fpowi"):  # torch's constants are f64 and i64, which a target may lack
        known = uniform_value(op.operands[len(op.operands) - 1])
        if known is not None and op.name == "arith.truncf":
            return Step.constant(known, dtype)
        if known is not None and abs(known) <= 64:
            return Step("power", operands[:1], dtype, known)
    if op.name not in _OPS and op.name not in _CASTS:
        return None
    return Step(op.name, operands, dtype, tuple((name, op.attributes[name]) for name in op.attributes))
