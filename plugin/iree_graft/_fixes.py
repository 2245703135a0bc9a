"""The attributes by which a module asks for the steps of `_hooks` that some kernels need.

They stay in the module, so a compile that resumes from a saved one takes those steps too.
"""

from iree.compiler import ir

SHADERS = "graft.shaders"
LIBRARIES = "graft.libraries"  # holds the linker's arguments
WORDS = "graft.whole_words"
TIES = "graft.ties"
CHECKS = "graft.dynamic_sizes"
LOOPS = "graft.loops"
TARGETS = "graft.several_targets"
STAND_IN = "codegen.body"  # the op in the place of a body that is set aside
ONLY_FOR = "graft.only_for"  # on a kernel's function: the kind of target that it is built for


def request(module: ir.Operation, attribute: str) -> None:
    module.attributes[attribute] = ir.UnitAttr.get()


def children(op: ir.Operation, name: str) -> list[ir.Operation]:
    return [child.operation for child in op.regions[0].blocks[0] if child.operation.name == name]
