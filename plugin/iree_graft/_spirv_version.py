"""Makes the shaders of a grafted module valid SPIR-V, as far as their headers go.

IREE writes each for its target's version, but then labels it with the lowest that its ops need. Drivers overlook that;
the validation layer does not. A module with no graft keeps the fault, since it must stay stock IREE's.
"""

import re

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._fixes import children
from iree_graft._mends import shaders

_TRIPLE = re.compile(r"#spirv\.vce<v1\.(\d)(.*)")
_NO_WRAP = ("no_signed_wrap", "no_unsigned_wrap")
# From here on an entry point lists its buffers, and no-wrap marks are built in. 1.6 would let the subgroup size vary.
_LISTS_BUFFERS = 4


def complete(module: ir.Operation) -> None:
    """After the executable-targets phase."""
    for executable in children(module, "hal.executable"):
        for variant in filter(shaders.is_vulkan, children(executable, "hal.executable.variant")):
            for inner in children(variant, "builtin.module"):
                for shader in children(inner, "spirv.module"):
                    _label(shader, str(variant.attributes["target"]))


def _label(shader: ir.Operation, target: str) -> None:
    triple, allowed = _TRIPLE.match(str(shader.attributes.get("vce_triple", ""))), re.search(r"spirv:v1\.(\d)", target)
    if triple is None or allowed is None or int(triple[1]) >= _LISTS_BUFFERS:
        return
    if int(allowed[1]) >= _LISTS_BUFFERS:
        shader.attributes["vce_triple"] = ir.Attribute.parse(f"#spirv.vce<v1.{_LISTS_BUFFERS}{triple[2]}")
        return
    for op in _walk.nested(shader):
        for mark in _NO_WRAP:
            if mark in op.attributes:
                del op.attributes[mark]
