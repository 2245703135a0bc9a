"""Reads an elementwise op on tensors as a short program on scalars, which a kernel can then repeat."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._constants import constant_value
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

    def renumbered(self, positions: Sequence[int]) -> "Step":
        return replace(self, operands=tuple(positions[operand] for operand in self.operands))

    def build(self, operands: Sequence[Any]) -> Any:
        """The step's value in a kernel, from scalars or vectors."""
        from iree_graft.language._values import cast, emit, widen

        if self.name == "constant":
            return cast(float.fromhex(self.detail) if self.dtype.is_float else self.detail, self.dtype)
        if self.name == "power":
            return operands[0] ** self.detail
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


@dataclass(frozen=True)
class Elementwise:
    """Operands and `yielded` number the inputs first, then the steps."""

    result: ir.Value
    inputs: list[tuple[ir.Value, tuple[int | None, ...]]]  # with the result's axis that each of its axes follows
    steps: list[Step]
    yielded: int


def input_axes(op: ir.Operation) -> list[tuple[int | None, ...]] | None:
    """For each input of a linalg op without reductions, the result's axis behind each of its own.

    None stands for an axis of size 1 that is broadcast.
    """
    if op.name == "linalg.transpose":
        permutation = list(op.attributes["permutation"])
        return [tuple(permutation.index(axis) for axis in range(len(permutation)))]
    if op.name == "linalg.fill":
        return [()]
    if op.name == "linalg.broadcast":
        return [tuple(axis for axis in range(op.results[0].type.rank) if axis not in op.attributes["dimensions"])]
    if op.name != "linalg.generic" or any("parallel" not in str(kind) for kind in op.attributes["iterator_types"]):
        return None
    *maps, output = (list(attribute.value.results) for attribute in op.attributes["indexing_maps"])
    if len(set(output)) != len(op.attributes["iterator_types"]) or not all(
        isinstance(e, ir.AffineDimExpr) for e in output
    ):
        return None
    found = []
    for value, expressions in zip(op.operands, maps, strict=False):
        for axis, expression in enumerate(expressions):
            broadcast = isinstance(expression, ir.AffineConstantExpr) and value.type.shape[axis] == 1
            if not broadcast and expression not in output:
                return None
        found.append(tuple(output.index(expression) if expression in output else None for expression in expressions))
    return found


def origin(tensor: ir.Value) -> tuple[ir.Value, tuple[int | None, ...]]:
    """What the tensor is a broadcast or transpose of, with the tensor's axis behind each axis of that value.

    None stands for an axis of size 1. The origin of a filled tensor is a scalar.
    """
    axes: tuple[int | None, ...] = tuple(range(len(getattr(tensor.type, "shape", ()))))
    while (op := _walk.producer(tensor)) is not None:
        if op.name in ("tensor.expand_shape", "tensor.collapse_shape"):
            inner = _without_unit_axes(op.operands[0], tensor)
        else:
            copy = read_elementwise(op)
            inner = copy.inputs[copy.yielded] if copy and not copy.steps else None
        if inner is None:
            break
        tensor, axes = inner[0], tuple(None if axis is None else axes[axis] for axis in inner[1])
    sizes = getattr(tensor.type, "shape", ())
    return tensor, tuple(None if size == 1 else axis for size, axis in zip(sizes, axes, strict=True))


def _without_unit_axes(source: ir.Value, result: ir.Value) -> tuple[ir.Value, tuple[int | None, ...]] | None:
    """A reshape's source and axes, if it only adds or drops axes of size 1."""
    before, after = source.type.shape, result.type.shape
    kept = [axis for axis, size in enumerate(after) if size != 1]
    if [size for size in before if size != 1] != [after[axis] for axis in kept]:
        return None
    return source, tuple(None if size == 1 else kept.pop(0) for size in before)


def read_elementwise(op: ir.Operation) -> Elementwise | None:
    """None unless each element of the op's one result is a function of single elements of its inputs."""
    if len(op.results) != 1 or not isinstance(op.results[0].type, ir.RankedTensorType):
        return None
    result, identity = op.results[0], tuple(range(op.results[0].type.rank))
    if dtype_of(result.type) is None or result.type.encoding is not None:
        return None
    if op.name.startswith(("arith.", "math.")):
        inputs = [(value, identity if isinstance(value.type, ir.ShapedType) else ()) for value in op.operands]
        step = _step(op, tuple(range(len(inputs))))
        return Elementwise(result, list(inputs), [step], len(inputs)) if step else None
    axes = [identity] * (len(op.operands) - 1) if op.name in _NAMED else input_axes(op)
    return None if axes is None else _read_body(op, list(zip(op.operands, axes, strict=False)))


# Named ops whose operands all have the result's shape. Their bodies say what they compute.
_NAMED = {
    f"linalg.{name}"
    for name in "map add sub mul div max min powf select exp log abs ceil floor negf sqrt rsqrt square tanh erf".split()
}


def _read_body(op: ir.Operation, inputs: list[tuple[ir.Value, tuple[int | None, ...]]]) -> Elementwise | None:
    block = op.regions[0].blocks[0]
    *body, terminator = (inner.operation for inner in block)
    arguments = list(block.arguments)
    made = {value for inner in body for value in inner.results}
    used = dict.fromkeys(value for inner in (*body, terminator) for value in inner.operands)
    if any(argument in used for argument in arguments[len(inputs) :]):  # it reads the old output
        return None
    constants = {inner.result: inner for inner in body if inner.name == "arith.constant"}
    captured = [value for value in used if (value not in made and value not in arguments) or value in constants]
    if any(isinstance(value.type, ir.ShapedType) for value in captured):
        return None
    positions = {value: position for position, value in enumerate(arguments[: len(inputs)] + captured)}
    inputs = [*inputs, *((value, ()) for value in captured)]
    steps: list[Step] = []
    for inner in body:
        if inner.name != "arith.constant":
            if len(inner.results) != 1 or (step := _step(inner, tuple(positions[v] for v in inner.operands))) is None:
                return None
            positions[inner.result] = len(inputs) + len(steps)
            steps.append(step)
    return Elementwise(op.results[0], inputs, steps, positions[terminator.operands[0]])


def _step(op: ir.Operation, operands: tuple[int, ...]) -> Step | None:
    dtype = dtype_of(op.results[0].type)
    if dtype is None or "roundingmode" in op.attributes or (dtype.name == "f64" and op.name.startswith("math.")):
        return None
    if op.name in ("arith.truncf", "math.fpowi"):  # torch's constants are f64 and i64, which a target may lack
        known = constant_value(op.operands[len(op.operands) - 1])
        if known is not None and known.size == 1 and op.name == "arith.truncf":
            return Step.constant(known.item(), dtype)
        if known is not None and known.size == 1 and abs(known.item()) <= 64:
            return Step("power", operands[:1], dtype, known.item())
    if op.name not in _OPS and op.name not in _CASTS:
        return None
    return Step(op.name, operands, dtype, tuple((name, op.attributes[name]) for name in op.attributes))
