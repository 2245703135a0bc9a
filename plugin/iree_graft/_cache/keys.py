"""What a compiled module depends on, as a digest. Each function gives None where that cannot be known.

The built-in rules depend on our source alone, so a compile with no others is keyed before it starts. Any other rule
is arbitrary Python, which no key can cover: it always runs, and the key is the IR that it leaves.
"""

import functools
import hashlib
import importlib.metadata
import importlib.util
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from iree.compiler import ir

from iree_graft import _fixes, _iree_compiler, _lazy, _reads, _tunable
from iree_graft._driver import Plan
from iree_graft._iree_compiler import Session
from iree_graft._onnx import is_onnx
from iree_graft._scope import Scope
from iree_graft._target import find_devices

_PACKAGES = ("iree_graft", "graft_transforms", "graft_patterns")
# A flag that takes text may name a file to read or write, unless it is one of these.
_PLAIN_TEXT = re.compile(
    r"iree-(.*opt-level|input-type|execution-model|vulkan-.*|llvmcpu-(target-.*|enable-.*ukernels)"
    r"|hal-(target-device|default-device|target-backends|local-.*-backends))"
)
_HAS_EFFECTS = re.compile(r"print|dump|keep|list|warning|link-static")
_OBJECT = re.compile(r'#hal\.executable\.object<\{path = "([^"]*)"(, data)?')


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def of_file(path: Path) -> str | None:
    if not _reads.stamp(path):  # a pipe can be read only once
        return None
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def of_setting(session: Session, flags: Sequence[str], plan: Plan) -> str | None:
    """All but the model and the rules: our code, IREE, the flags, and the processor that they name."""
    has_tools = any(name.startswith("IREE_") for name in os.environ)  # they name plugins and linkers
    if has_tools or not _iree_compiler.revision() or not all(map(_is_plain, flags)):
        return None
    source = [(str(file), of_file(file)) for file in _source()]
    if not is_source_unchanged():
        return None
    with session.context, ir.Location.unknown():
        devices = find_devices(session, ir.Module.create().operation)
    versions = _iree_compiler.revision(), sys.version, np.__version__
    return digest(source, versions, list(flags), devices, replace(plan, steps=()), _tunable.current())


def _is_plain(flag: str) -> bool:
    name = flag.lstrip("-").partition("=")[0]
    if _PLAIN_TEXT.fullmatch(name):
        return True
    return not _HAS_EFFECTS.search(name) and name in _switches_and_numbers()


@functools.cache
def _switches_and_numbers() -> frozenset[str]:
    found = (re.fullmatch(r"--(.*)=(true|false|-?\d+)", flag) for flag in _iree_compiler.default_flags())
    return frozenset(match[1] for match in found if match)


def _source() -> list[Path]:
    """Our Python files, and one that an upgrade replaces in each of two packages that are slow to import."""
    ours = (file for name in _PACKAGES for folder in _folders(name) for file in Path(folder).rglob("*.py"))
    return sorted(
        [*ours, *(Path(folder, "__init__.py") for name in ("onnx", "ml_dtypes") for folder in _folders(name))]
    )


def _folders(package: str) -> Sequence[str]:
    spec = importlib.util.find_spec(package)
    return (spec and spec.submodule_search_locations) or ()


def is_source_unchanged() -> bool:
    """Whether the files are still what this process may have imported."""
    return all(max(_reads.stamp(file)[2:], default=0) < _lazy.IMPORTED_AT for file in _source())


def of_model(model: object, plan: Plan, sizes: object) -> str | None:
    """Before the compile, if it has built-in rules only. Files that the model names are checked apart."""
    pack = getattr(sys.modules.get("graft_patterns"), "FAST", ())
    if not all(step in pack for step in plan.steps):
        return None
    if isinstance(model, bytes):
        content: object = hashlib.sha256(model).hexdigest()
    elif isinstance(model, Path) and (found := of_file(model)):
        content = found, str(model), str(model.absolute())  # its name is in the module's debug information
    else:
        return None
    onnx = importlib.metadata.version("onnx") if is_onnx(model) and _folders("onnx") else None
    return digest(content, sizes, onnx, [pack.index(step) for step in plan.steps])


def is_closed(module: ir.Operation) -> bool:
    """Whether the IR names no file that may change. The objects of C kernels are named after their content."""
    from iree_graft._outside.tools import is_kept

    text = module.get_asm(large_elements_limit=0, large_resource_limit=0, assume_verified=True)
    files = [path for path, data in _OBJECT.findall(text) if not data]
    return _fixes.LIBRARIES not in module.attributes and all(map(is_kept, files))


def of_ir(scope: Scope, beside: object) -> str:
    """After the last rule."""
    content = hashlib.sha256()
    scope.module.write_bytecode(SimpleNamespace(write=content.update))
    return digest(content.hexdigest(), scope.phase, sorted(scope.executables), len(scope.callbacks), beside)
