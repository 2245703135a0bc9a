"""Asks stock `iree-compile`, in a process of its own, what only it knows about flags."""

import functools
import os
import re
import subprocess
from collections.abc import Sequence

from iree_graft.errors import UsageError

_DESCRIBES_A_TARGET = re.compile(r"--?iree-(llvmcpu|vulkan)-target[\w-]*=.*")
_PROGRAM = (
    "func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> { %y = math.absf %x : tensor<8xf32> return %y : tensor<8xf32> }"
)
_DEVICES = {
    "llvmcpu": ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"),
    "vulkan": ("--iree-hal-target-device=vulkan",),
}


def _run(*arguments: str, given: str = "") -> subprocess.CompletedProcess[str]:
    from iree.compiler.tools import binaries

    environment = {name: value for name, value in os.environ.items() if name != "IREE_LOAD_PLUGINS"}
    environment["LLVM_DISABLE_SYMBOLIZATION"] = "1"
    command = [binaries.find_tool("iree-compile"), *arguments]
    return subprocess.run(command, input=given, capture_output=True, text=True, errors="replace", env=environment)


@functools.cache
def flags_with_values() -> frozenset[str]:
    return frozenset(re.findall(r"^  --?([\w-]+)[= ]<", _run("--help-hidden").stdout, re.MULTILINE))


def check_targets(flags: Sequence[str]) -> None:
    """IREE ends the process on a processor, feature, triple or GPU that it does not know."""
    found = [match for match in map(_DESCRIBES_A_TARGET.fullmatch, flags) if match]
    for backend in _DEVICES:
        if own := tuple(match[0] for match in found if match[1] == backend):
            _try(backend, own)


@functools.cache
def _try(backend: str, flags: tuple[str, ...]) -> None:
    done = _run("-", "-o", os.devnull, *_DEVICES[backend], *flags, given=_PROGRAM)
    if done.returncode < 0 or "LLVM ERROR" in done.stderr:  # an ordinary error will come again, with its place
        said = re.split("Please report|Stack dump", done.stderr)[0].splitlines()
        lines = [f"IREE has no such target: {' '.join(flags)}", *list(dict.fromkeys(said))[:3]]
        raise UsageError("\n".join(lines))
