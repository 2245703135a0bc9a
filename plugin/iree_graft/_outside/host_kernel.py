"""`@host_kernel`: a NumPy function that the compiled module calls back, as an import of its VM module."""

import re
from collections.abc import Callable
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import hal, util

from iree_graft._operands import dynamic_sizes, shape_of, static_sizes
from iree_graft._outside.callbacks import MODULE, Callback, Slot
from iree_graft._outside.kernel import Call, OutsideKernel
from iree_graft._report import KernelReport
from iree_graft._scope import Scope
from iree_graft._types import f64, i64
from iree_graft.language._values import Value, cast

# Only types of 64 bits: the Python bindings overlook the padding that the VM puts after a shorter argument.
_CONVENTION = {"i64": "I", "f64": "F", "!hal.buffer_view": "r"}


class HostKernel(OutsideKernel):
    def emit(self, scope: Scope, call: Call) -> list[ir.Value]:
        view = ir.Type.parse("!hal.buffer_view")
        operands: list[ir.Value] = []
        slots, shapes = [], []
        for name, operand in call.operands.items():
            if isinstance(operand, Value):
                operands.append(cast(operand, f64 if operand.dtype.is_float else i64).scalar)
                slots.append(Slot(name, "scalar", operand.dtype.numpy))
                continue
            shape = operand.result_shape if operand.tensor is None else shape_of(operand.tensor)
            operands += [cast(size, i64).scalar for size in (*operand.shape, *shape)]
            if operand.tensor is not None:
                operands.append(
                    hal.TensorExportOp(view, operand.tensor, operand.tensor.type, dynamic_sizes(shape)).result
                )
            if operand.written:
                shapes.append((ir.RankedTensorType.get(static_sizes(shape), operand.dtype.mlir), dynamic_sizes(shape)))
            slots.append(
                Slot(name, self.signature.tensors[name].role, operand.dtype.numpy, len(operand.shape), len(shape))
            )

        types = [operand.type for operand in operands]
        key = ("host", self, tuple(slots), repr(call.constants))
        if key not in scope.cache:
            symbol = scope.fresh_symbol(MODULE + "." + re.sub(r"\W", "_", self.name, flags=re.ASCII))
            convention = f"0{''.join(_CONVENTION[str(type_)] for type_ in types)}_{'r' * len(shapes)}"
            callback = Callback(symbol.removeprefix(f"{MODULE}."), convention, self.function, slots, call.constants)
            scope.cache[key] = (
                callback,
                KernelReport(self.name, symbol, call.summary()),
            )
        callback, entry = scope.cache[key]

        def count_call() -> None:
            if not entry.calls:
                scope.report.kernels.append(entry)
                scope.callbacks.append(callback)
                type_ = ir.TypeAttr.get(ir.FunctionType.get(types, [view] * len(shapes)))
                start = ir.InsertionPoint.at_block_begin(scope.module.regions[0].blocks[0])
                util.FuncOp(entry.executable, type_, sym_visibility="private", ip=start)
            entry.calls += 1

        scope.on_commit(count_call)
        results = util.CallOp([view] * len(shapes), entry.executable, operands).results
        return [
            hal.TensorImportOp(type_, result, type_, sizes).result
            for result, (type_, sizes) in zip(results, shapes, strict=True)
        ]


def host_kernel(function: Callable[..., Any]) -> HostKernel:
    """Declare a kernel that runs in Python, on NumPy arrays. It fills its `Out` arrays in place."""
    return HostKernel(function)
