"""From a torch module to MLIR, through `torch.export` and iree-turbine."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from iree.compiler import ir

from iree_graft import _terminal
from iree_graft._onnx import name_inputs
from iree_graft.errors import UsageError

_Inputs = torch.export.graph_signature.InputKind
_Outputs = torch.export.graph_signature.OutputKind


def trace(module: Any, example: Any, dynamic_shapes: Any = None) -> Any:
    """An ExportedProgram. `example` is a tensor or array, a tuple of those, or a mapping from parameters to them."""
    if example is None:
        raise UsageError("a torch module needs its inputs, as in compile(model, example=(x,))")
    _terminal.announce("torch.export")
    tensors = torch.utils._pytree.tree_map(lambda x: torch.as_tensor(x) if hasattr(x, "__array__") else x, example)
    named = dict(tensors) if isinstance(tensors, Mapping) else {}
    positional = () if named else tuple(tensors) if isinstance(tensors, tuple | list) else (tensors,)
    try:
        with torch.no_grad():
            return torch.export.export(module, positional, named, dynamic_shapes=dynamic_shapes, strict=False)
    except Exception as error:  # the model's own code runs here
        raise UsageError(f"torch.export cannot trace {type(module).__name__}: {error}") from error


def changed_inputs(program: Any) -> list[str]:
    """The arguments that a program from `simplify` writes to."""
    return [spec.target for spec in program.graph_signature.output_specs if spec.kind == _Outputs.USER_INPUT_MUTATION]


def simplify(program: Any) -> Any:
    """The program with no in-place ops, and with those ops decomposed that IREE lacks."""
    try:
        from iree.turbine import aot
    except ModuleNotFoundError:
        raise UsageError("torch models need iree-turbine, which is in iree-graft's 'torch' extra") from None
    table = aot.current_aot_decompositions()
    with ir.Context() as context, warnings.catch_warnings(action="ignore"):
        context.load_all_available_dialects()
        more = _decompositions(program, context)
        while True:
            table |= more
            program = program.run_decompositions(table)
            if not (more := _decompositions(program, context)).keys() - table.keys():
                return program


def _decompositions(program: Any, context: ir.Context) -> dict[Any, Any]:
    ops = {node.target for node in program.graph.nodes if isinstance(node.target, torch._ops.OpOverload)}
    lacking = [op for op in ops if not context.is_registered_operation(f"torch.{op}".removesuffix(".default"))]
    if not lacking:
        return {}
    known = torch._decomp.decomposition_table | torch.export.default_decompositions().materialize()
    return {op: known[op] for op in lacking if op in known}


def to_mlir(program: Any, *, is_simple: bool = False) -> ir.Operation:
    """A module with one function, `main`, from the program's tensors to its flattened results."""
    _terminal.announce("importing from torch")
    try:
        program = program if is_simple else simplify(program)
        if names := changed_inputs(program):
            raise UsageError(f"the model writes to its argument '{names[0]}', and a module never does; clone it first")
        from iree.turbine import aot

        with warnings.catch_warnings(action="ignore"):
            module = aot.export(program).mlir_module
    except UsageError:
        raise
    except Exception as error:  # torch, turbine and the importer each have kinds of their own
        raise UsageError(f"cannot import the torch model: {type(error).__name__}: {error}") from error
    inputs = [spec.arg for spec in program.graph_signature.input_specs if spec.kind == _Inputs.USER_INPUT]
    name_inputs(
        module, [arg.name for arg in inputs if not isinstance(arg, torch.export.graph_signature.ConstantArgument)]
    )
    return module
