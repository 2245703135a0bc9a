"""Types of 8 and 16 bits on a target that has to emulate them in 32.

There IREE's vector loads and stores address the wrong elements, and its integers keep the bits that should wrap away.
"""

import re
from typing import TYPE_CHECKING

from iree.compiler import ir
from iree.compiler.dialects import arith

from iree_graft import _walk
from iree_graft._mends import shaders

if TYPE_CHECKING:
    from iree_graft._hooks import Job

_ELEMENT = re.compile(r"[<x](?:[su]?i|b?f)(1|8|16)(?:E\w+)?[,>]")
# The ops whose results depend on an operand's upper bits.
_SIGNED = {f"arith.{name}" for name in "cmpi maxsi minsi divsi remsi ceildivsi floordivsi shrsi".split()}
_UNSIGNED = {f"arith.{name}" for name in "maxui minui divui remui ceildivui shrui".split()}
_ULT = int(arith.CmpIPredicate.ult)  # the unsigned predicates come last


def mend(job: "Job") -> None:
    for executable in shaders.executables(job.module):
        for function in shaders.functions(executable):
            name, features = function.attributes["sym_name"].value, shaders.features(function)
            if {"b8", "b16", "int8", "int16"} <= features or shaders.pipeline(function) == shaders.NO_PIPELINE:
                continue
            found = (_ELEMENT.search(str(binding.type)) for binding in shaders.bindings(function))
            is_emulated = any(element and f"b{max(8, int(element[1]))}" not in features for element in found)
            if is_emulated and shaders.pipeline(function) != shaders.DISTRIBUTE and shaders.use_loops(function):
                shaders.note(
                    job, "narrow", function, f"{name} would misplace vectors of that type; it has scalar loops"
                )
            if exposed := [op for op in _walk.nested(function) if _sees_upper_bits(op, features)]:
                for op in exposed:
                    _widen(op)
                shaders.note(job, "narrow", function, f"{name} would not wrap its integers; it extends them first")


def _sees_upper_bits(op: ir.Operation, features: set[str]) -> bool:
    if op.name not in _SIGNED | _UNSIGNED:
        return False
    type_ = op.operands[0].type
    if not isinstance(type_, ir.IntegerType) or type_.width not in (8, 16) or f"int{type_.width}" in features:
        return False
    # What is loaded, and a constant, is extended by its sign.
    is_unsigned = op.name in _UNSIGNED or (op.name == "arith.cmpi" and op.attributes["predicate"].value >= _ULT)
    return is_unsigned or any(x is not None and len(x.operands) for x in map(_walk.producer, op.operands))


def _widen(op: ir.Operation) -> None:
    narrow, wide = op.operands[0].type, ir.IntegerType.get_signless(32)
    with ir.InsertionPoint(op), op.location:
        # Shifted to the top and back, since a bare extension would be folded away again.
        spare = arith.constant(wide, 32 - narrow.width)
        operands = [arith.shli(arith.extsi(wide, operand), spare) for operand in op.operands]
        if op.name == "arith.cmpi":
            op.operands[0], op.operands[1] = operands
            return
        operands = [(arith.shrui if op.name in _UNSIGNED else arith.shrsi)(operand, spare) for operand in operands]
        op.result.replace_all_uses_with(arith.trunci(narrow, ir.Operation.create(op.name, [wide], operands).result))
    op.erase()
