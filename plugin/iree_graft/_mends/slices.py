"""Vectors that start in the middle of one of their buffer's own.

IREE makes a buffer one of vectors if the length of its rows allows that, and rounds each index down to fit. So a
dispatch that reads a slice, or writes into a padded or joined result, is off by up to a vector.
"""

from typing import TYPE_CHECKING

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._mends import shaders

if TYPE_CHECKING:
    from iree_graft._hooks import Job

# Where the whole tensor is among the operands.
_SLICING = {
    "iree_tensor_ext.dispatch.tensor.load": 0,
    "iree_tensor_ext.dispatch.tensor.store": 1,
    "tensor.extract_slice": 0,
    "tensor.insert_slice": 1,
}


def mend(job: "Job") -> None:
    for executable in shaders.executables(job.module):
        for function in shaders.functions(executable):
            is_vectorized = shaders.pipeline(function) != shaders.DISTRIBUTE
            if is_vectorized and any(map(_is_askew, _walk.nested(function))) and shaders.use_loops(function):
                name = function.attributes["sym_name"].value
                shaders.note(job, "slice", function, f"{name} had vectors at an odd offset; it has scalar loops")


def _is_askew(op: ir.Operation) -> bool:
    if op.name not in _SLICING or not len(op.attributes["static_offsets"]):
        return False
    offset, length = (list(op.attributes[name])[-1] for name in ("static_offsets", "static_sizes"))
    # The bindings do not wrap a binding's type.
    row, element = str(op.operands[_SLICING[op.name]].type).rpartition("<")[2].rstrip(">").split("x")[-2:]
    bits = "".join(filter(str.isdigit, element))
    if not (row.isdigit() and bits):
        return False
    widths = [lanes for lanes in (2, 4, 8, 16) if 32 <= lanes * int(bits) <= 128]
    return any(int(row) % lanes == length % lanes == 0 and (offset < 0 or offset % lanes) for lanes in widths)
