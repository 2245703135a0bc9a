"""Links a module's CPU code as a system library, when a kernel in it needs libm or another shared library.

IREE's default, the embedded ELF, can import nothing from the system.
"""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from iree.compiler import ir

from iree_graft._fixes import LIBRARIES, children
from iree_graft._outside import tools

_LINKER = "IREE_LLVM_SYSTEM_LINKER_PATH"  # the flag of that name is read before any rule has run
_environment = threading.Lock()


def require(module: ir.Operation, arguments: Sequence[str]) -> None:
    """Note the linker's arguments on the module, where a compile that resumes later finds them too."""
    merged = dict.fromkeys([*_arguments(module), *arguments])
    module.attributes[LIBRARIES] = ir.ArrayAttr.get([ir.StringAttr.get(argument) for argument in merged])


def _arguments(module: ir.Operation) -> list[str]:
    return [item.value for item in module.attributes[LIBRARIES]] if LIBRARIES in module.attributes else []


def retarget(module: ir.Operation) -> None:
    """Change every embedded variant, since IREE links them into one library."""
    executables = children(module, "hal.executable")
    for variant in (op for executable in executables for op in children(executable, "hal.executable.variant")):
        text = str(variant.attributes["target"])
        if '"embedded-elf-' in text:  # the bindings have no accessors for HAL attributes
            text = text.replace('"embedded-elf-', '"system-elf-').replace(", {", ", {link_embedded = false, ", 1)
            text = re.sub(r'(target_triple = "\w+)-[^"]*', r"\1-unknown-linux-gnu", text)
            variant.attributes["target"] = ir.Attribute.parse(text)


@contextmanager
def linking(module: ir.Operation) -> Iterator[None]:
    """Have IREE link with the module's libraries. They come first, since its own arguments include -static."""
    script = tools.script([*tools.linker(), "-z", "now", *_arguments(module)])
    with _environment:
        before = os.environ.get(_LINKER)
        os.environ[_LINKER] = str(script)
        try:
            yield
        finally:
            if before is None:
                del os.environ[_LINKER]
            else:
                os.environ[_LINKER] = before
