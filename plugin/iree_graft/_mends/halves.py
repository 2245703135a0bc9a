"""Buffers of a float type that the target lacks. IREE reads and writes them as if they held f32.

For f16 the shader gets loops over 16-bit integers, and converts each element. For f64 the compile fails.
"""

from typing import TYPE_CHECKING

from iree.compiler import ir
from iree.compiler.dialects import arith

from iree_graft import _walk
from iree_graft._locations import describe
from iree_graft._mends import races, shaders
from iree_graft.errors import CompileError

if TYPE_CHECKING:
    from iree_graft._hooks import Job

_NEEDS = {"f16": {"fp16", "b16"}, "f64": {"fp64"}}


def mend(job: "Job") -> None:
    for executable in shaders.executables(job.module):
        faulty = [function for function in shaders.functions(executable) if _bindings(function, "f16")]
        for function in shaders.functions(executable):
            if _bindings(function, "f64"):
                raise _unsupported(function, "f64")
        if not faulty:
            continue
        for function in faulty:
            shaders.use_loops(function)
        races.mend_executable(job, executable)
        for function in shaders.functions(executable):
            if _bindings(function, "f16"):
                _convert(function)
                name = function.attributes["sym_name"].value
                shaders.note(job, "f16", function, f"{name}: the target has no f16, so it converts each element")


def _bindings(function: ir.Operation, element: str) -> list[ir.Value]:
    """Those of that type, if the target lacks it."""
    if _NEEDS[element] <= shaders.features(function):
        return []
    return [x for x in shaders.bindings(function) if any(f"{before}{element}" in str(x.type) for before in "x<")]


def _unsupported(function: ir.Operation, element: str) -> CompileError:
    advice = "give the flags that `graft devices` prints"
    return CompileError(f"{describe(function.location)}: the Vulkan target has no {element}; {advice}")


def _convert(function: ir.Operation) -> None:
    sizes = shaders.threads(function)
    if not shaders.passes(function, shaders.TO_LOOPS):
        raise _unsupported(function, "f16")
    shaders.configure(function, shaders.NO_PIPELINE, sizes)
    buffers = _bindings(function, "f16")
    while buffers:
        buffer = buffers.pop()
        buffer.set_type(ir.Type.parse(str(buffer.type).replace("f16", "i16")))
        for user in _walk.users(buffer):
            if user.name in ("memref.load", "memref.store"):
                with user.location:
                    _convert_access(user)
            elif user.name.startswith("memref.") and len(user.results) == 1:  # a view, or a size
                buffers += [user.result] * isinstance(user.result.type, ir.MemRefType)
            else:
                raise _unsupported(function, "f16")


def _convert_access(op: ir.Operation) -> None:
    from iree_graft._types import f16, i16
    from iree_graft.language._narrow import from_storage, to_storage
    from iree_graft.language._values import Value

    with ir.InsertionPoint(op):
        if op.name == "memref.store":
            wide = Value([arith.extf(ir.F32Type.get(), op.operands[0])], f16)
            op.operands[0] = to_storage(wide, i16)[0]
            return
        bits = op.clone()
        bits.result.set_type(i16.mlir)
        op.result.replace_all_uses_with(arith.truncf(f16.mlir, from_storage([bits.result], None, i16, f16).parts[0]))
    op.erase()
