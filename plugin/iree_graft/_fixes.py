"""Steps that some kernels need between IREE's later phases.

A module asks for one by an attribute, so a compile that resumes from a saved module takes it too.
"""

import importlib
from collections.abc import Callable, Iterator

from iree.compiler import ir

SHADERS = "graft.shaders"
LIBRARIES = "graft.libraries"  # holds the linker's arguments
HOST = "graft.host_kernels"
TIES = "graft.ties"
TARGETS = "graft.several_targets"
ONLY_FOR = "graft.only_for"  # on a kernel's function: the kind of target that it is built for

# The phase that it follows, the attribute, and the function, which is imported only if it is needed.
_FIXES = (
    ("flow", SHADERS, "_outside.shader_executable", "copy_slices"),
    ("flow", TIES, "_ties", "protect_ties"),
    ("stream", HOST, "_outside.host_kernel", "record_each_time"),
    ("executable-sources", TARGETS, "_placement", "empty_idle_variants"),
    ("executable-configurations", LIBRARIES, "_outside.system", "retarget"),
    ("executable-targets", TARGETS, "_placement", "keep_unlinked"),
    ("executable-targets", SHADERS, "_outside.shader_executable", "pad_variants"),
)


def request(module: ir.Operation, attribute: str) -> None:
    module.attributes[attribute] = ir.UnitAttr.get()


def after(phase: str, module: ir.Operation) -> Iterator[Callable[[ir.Operation], None]]:
    for when, attribute, home, name in _FIXES:
        if when == phase and attribute in module.attributes:
            yield getattr(importlib.import_module(f"iree_graft.{home}"), name)


def children(op: ir.Operation, name: str) -> list[ir.Operation]:
    return [child.operation for child in op.regions[0].blocks[0] if child.operation.name == name]
