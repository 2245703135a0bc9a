"""`Kernel.run`: a program that does nothing but call one kernel."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import func

from iree_graft._api import compile
from iree_graft._kernel import Kernel
from iree_graft._rules import ir_pass
from iree_graft._types import DType, dtype_for
from iree_graft.errors import KernelError, RuleError


def run_kernel(
    kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any], target: str, flags: Sequence[str]
) -> Any:
    arrays = [argument for argument in (*args, *kwargs.values()) if isinstance(argument, np.ndarray)]

    @ir_pass(name=kernel.name, phase="start")
    def build(module: ir.OpView) -> None:
        types = [ir.RankedTensorType.get(array.shape, dtype_for(array.dtype).mlir) for array in arrays]
        with ir.InsertionPoint(module.regions[0].blocks[0]):
            main = func.FuncOp("main", (types, []))
        with ir.InsertionPoint(main.add_entry_block()):
            tensors = iter(main.arguments)

            def place(argument: Any) -> Any:
                return next(tensors) if isinstance(argument, np.ndarray) else argument

            results = kernel(*map(place, args), **{name: place(argument) for name, argument in kwargs.items()})
            values = list(results) if isinstance(results, tuple) else [results]
            func.ReturnOp(values)
        main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, [v.type for v in values]))

    try:
        results = compile(
            b"module {}", rules=build, target=target, flags=["--iree-input-demote-f64-to-f32=false", *flags]
        )(*arrays)
    except (KernelError, RuleError) as error:  # the pass is ours, so leave it out of the message
        raise (error.__cause__ or error) from None
    outputs = [spec.element for spec in kernel.signature.tensors.values() if spec.role != "Tensor"]
    # IR integers have no sign, so the results take theirs from the signature.
    signed = [
        result.view(element.numpy) if isinstance(element, DType) and element.kind == "uint" else result
        for result, element in zip(results if isinstance(results, tuple) else [results], outputs, strict=True)
    ]
    return tuple(signed) if len(signed) > 1 else signed[0]
