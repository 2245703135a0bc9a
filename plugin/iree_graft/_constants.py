"""Constant tensors: reading them and making them."""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from iree.compiler import ir
from numpy.typing import NDArray

from iree_graft import _scope, _walk
from iree_graft._iree_compiler import raw_elements
from iree_graft._scope import Scope
from iree_graft._types import dtype_for, dtype_of

_CONSTANTS = ("arith.constant", "flow.tensor.constant")


def _global(scope: Scope, load: ir.Operation) -> ir.Operation | None:
    if "globals" not in scope.step_cache:
        ops = (op.operation for op in scope.module.regions[0].blocks[0])
        scope.step_cache["globals"] = {op.attributes["sym_name"].value: op for op in ops if op.name == "util.global"}
    return scope.step_cache["globals"].get(load.attributes["global"].value)


def _fixed_global(scope: Scope, op: ir.Operation | None) -> ir.Operation | None:
    """The global that `op` loads, if it has its final value from the start."""
    source = _global(scope, op) if op is not None and op.name == "util.global.load" else None
    fixed = source is not None and "is_mutable" not in source.attributes and "initial_value" in source.attributes
    return source if fixed else None


def attribute_of(value: ir.Value) -> ir.Attribute | None:
    op = _walk.producer(value)
    if op is not None and op.name in _CONSTANTS:
        return op.attributes["value"]
    if op is None or op.name != "util.global.load":
        return None
    source = _fixed_global(_scope.current("reading a constant"), op)
    return None if source is None else source.attributes["initial_value"]


def constant_value(value: ir.Value) -> NDArray[Any] | None:
    """The value as a read-only array, or None unless it is known at compile time."""
    attribute, dtype = attribute_of(value), dtype_of(value.type)
    if dtype is None:
        return None
    if isinstance(attribute, ir.FloatAttr | ir.IntegerAttr | ir.BoolAttr):
        return np.array(attribute.value).astype(dtype.numpy)
    if isinstance(attribute, ir.DenseElementsAttr):
        shape, count = attribute.type.shape, 1 if attribute.is_splat else math.prod(attribute.type.shape)
        if dtype.kind == "bool":
            return np.broadcast_to(np.array(attribute), shape)
        flat = np.frombuffer(raw_elements(attribute, count * dtype.bytes) if count else b"", dtype.numpy)
        return np.broadcast_to(flat[0] if attribute.is_splat else flat.reshape(shape), shape)
    try:  # the bindings do not downcast to this kind by themselves
        return None if attribute is None else _resource(ir.DenseResourceElementsAttr(attribute), dtype.numpy)
    except ValueError:
        return None


def uniform_value(value: ir.Value) -> Any:
    """The number that a constant scalar is, or that all of a constant tensor's elements are; else None."""
    if (attribute := attribute_of(value)) is None:
        return None
    count = math.prod(getattr(value.type, "shape", ()))
    is_splat = count == 1 or (count and isinstance(attribute, ir.DenseElementsAttr) and attribute.is_splat)
    known = constant_value(value) if is_splat else None
    return None if known is None else known.flat[0].item()


def _resource(attribute: ir.DenseResourceElementsAttr, dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """The bindings cannot read a resource, but they can write one as bytecode, where it is a piece of its own."""
    holder = ir.Operation.create("arith.constant", [attribute.type], attributes={"value": attribute}, ip=False)
    pieces: list[bytes] = []
    holder.write_bytecode(SimpleNamespace(write=pieces.append))
    data = pieces[-5]  # two sections follow it, each a header and its contents
    shape = attribute.type.shape
    # A resource that was left out has no piece, and another small one may have its length.
    if len(data) != math.prod(shape) * dtype.itemsize or (len(data) < 4096 and data.hex().upper() not in str(holder)):
        return None
    return np.frombuffer(data, dtype).reshape(shape)


def constant(array: Any) -> ir.Value:
    """A constant tensor with a copy of the array, at the insertion point."""
    return materialize(to_attribute(np.array(array, order="C")))


def to_attribute(array: NDArray[Any]) -> ir.Attribute:
    dtype = dtype_for(array.dtype)
    if dtype.kind == "bool":
        return ir.DenseElementsAttr.get(array, signless=True)
    type_, bits = ir.RankedTensorType.get(array.shape, dtype.mlir), array.view(f"u{dtype.bytes}")
    if array.nbytes <= 4096:  # small ones stay where folders can see them
        return ir.DenseElementsAttr.get(bits, type=type_)
    return ir.DenseResourceElementsAttr.get_from_buffer(bits, "graft", type_, alignment=dtype.bytes)


def materialize(attribute: ir.Attribute) -> ir.Value:
    return ir.Operation.create("arith.constant", [attribute.type], attributes={"value": attribute}).result


def is_constant(value: ir.Value) -> bool:
    """Whether the value is the same in every call: a constant, or a parameter that is loaded with the module."""
    return attribute_of(value) is not None


class Initialized:
    """A global that an initializer computes from copies of constant values."""

    def __init__(
        self, scope: Scope, values: Sequence[ir.Value], compute: Callable[[dict[ir.Value, ir.Value]], ir.Value]
    ) -> None:
        from iree.compiler.dialects import util

        self._scope = scope
        self._symbol = scope.fresh_symbol("graft_precomputed")
        self._after = None
        for source in filter(None, (_fixed_global(scope, value.owner.operation) for value in values)):
            self._after = source if self._after is None or self._after.is_before_in_block(source) else self._after
        initializer = util.InitializerOp(ir.TypeAttr.get(ir.FunctionType.get([], [])), ip=False)
        with scope.deferring() as self._actions, ir.InsertionPoint(initializer.body.blocks.append()):
            result = compute({value: value.owner.operation.clone().result for value in values})
            util.GlobalStoreOp(result, self._symbol)
            util.ReturnOp([])
        self._type = result.type
        variable = util.GlobalOp(self._symbol, ir.TypeAttr.get(self._type), sym_visibility="private", ip=False)
        self._ops = [variable, initializer]

    def load(self) -> ir.Value:
        from iree.compiler.dialects import util

        self._scope.on_commit(self._insert)
        return util.GlobalLoadOp(self._type, self._symbol, is_immutable=True).result

    def _insert(self) -> None:
        # Straight after its sources, so before any initializer that could need it.
        body = self._scope.module.regions[0].blocks[0]
        while self._ops:
            point = ir.InsertionPoint.after(self._after) if self._after else ir.InsertionPoint.at_block_begin(body)
            point.insert(self._ops.pop())
        while self._actions:
            self._actions.pop(0)()


def is_run_time(scope: Scope, value: ir.Value) -> bool:
    """Whether the tensor surely depends on an entry point's argument, so that IREE cannot evaluate it early."""
    seen, pending = {value}, [value]
    while pending and len(seen) < 256:  # giving up costs only a barrier
        current = pending.pop()
        op = _walk.producer(current)
        if op is None:
            function = current.owner.owner.operation
            visibility = function.attributes["sym_visibility"].value if "sym_visibility" in function.attributes else ""
            if function.name in ("util.func", "func.func") and visibility in ("", "public"):
                return True
        elif op.name == "flow.dispatch" and op.attributes["entry_points"][0].value[0].startswith("graft_"):
            return True  # it was checked in its turn
        else:
            # A tensor's sizes may be known before its contents.
            operands = op.operands if op.name not in ("tensor.dim", "tensor.empty") else ()
            fresh = [operand for operand in operands if operand not in seen]
            seen.update(fresh)
            pending += reversed(fresh)
    return False
