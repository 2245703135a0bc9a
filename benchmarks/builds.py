"""Compiles the benchmark's programs with `iree-compile`, and keeps each module with what it cost."""

import hashlib
import json
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

from cases import RECIPES, Case
from commands import PLUGIN
from models import FOLDER

import graft_patterns
import graft_transforms
import iree_graft as gr

BUILT = FOLDER / "built"
CPU = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)

# `iree-import-onnx`, but to bytecode: parsing the weights as text would hide the rest of the compile time.
_IMPORT = """import sys
from iree.compiler import ir
from iree_graft._onnx import import_onnx
with ir.Context() as context, open(sys.argv[2], "wb") as file:
    import_onnx(sys.argv[1], context).operation.write_bytecode(file)
"""
_IN_PYTHON = "import sys, iree_graft; iree_graft.compile(sys.argv[1], cache=False).save(sys.argv[2])"
# A small process starts the compiler, whose peak memory would otherwise start at that of this one.
_METER = """import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def module_path(case: Case, engine: str) -> Path:
    """`engine` is a stock recipe, "fast" for the plugin flag, or "python" for `iree_graft.compile`."""
    return BUILT / f"{case.program}.{engine}.vmfb"


def _source(case: Case) -> Path:
    if case.torch:
        return case.torch()
    if not (path := BUILT / f"{case.program}.mlirbc").exists():
        subprocess.run(
            [sys.executable, "-c", _IMPORT, case.onnx(), partial := path.with_suffix(".partial")], check=True
        )
        partial.rename(path)
    return path


def _version(engine: str) -> str:
    """Changes whenever the module would."""
    digest = hashlib.sha256(repr((metadata.version("iree-base-compiler"), RECIPES.get(engine))).encode())
    for package in (gr, graft_patterns, graft_transforms) if engine not in RECIPES else ():
        for path in sorted(Path(package.__file__).parent.rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()


def cost(case: Case, engine: str) -> dict | None:
    """The compile's processor `seconds` and peak `megabytes`, and its `error` if it failed; None before it."""
    path = module_path(case, engine).with_suffix(".json")
    return json.loads(path.read_text()) if path.exists() else None


def build(case: Case, engine: str) -> dict:
    """Compile, unless that was done for this version. Returns the cost."""
    version, output = _version(engine), module_path(case, engine)
    if (found := cost(case, engine)) and found["version"] == version:
        return found
    BUILT.mkdir(parents=True, exist_ok=True)
    if engine == "python":
        command = [sys.executable, "-c", _IN_PYTHON, _source(case), output]
    else:
        compiler = Path(sysconfig.get_path("scripts"), "iree-compile")
        command = [compiler, _source(case), *CPU, *RECIPES.get(engine, PLUGIN), "-o", output]
    done = subprocess.run([sys.executable, "-c", _METER, *command], capture_output=True, text=True, check=True)
    status, seconds, megabytes = map(float, done.stdout.split()[-3:])
    found = {"version": version, "seconds": seconds, "megabytes": megabytes}
    if status:
        found["error"] = done.stderr[:1000] or f"exit status {status:.0f}"
    output.with_suffix(".json").write_text(json.dumps(found))
    return found
