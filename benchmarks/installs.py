"""Installs the last commit as a wheel, an sdist and a git URL into fresh environments, and compiles a model in each.

Usage: installs.py PYTHON...  Each interpreter gets an environment whose path has a space, and takes each form in turn.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MODEL = """func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %zeros = arith.constant dense<0.0> : tensor<2x2xf32>
  %y = linalg.matmul ins(%x, %w : tensor<2x2xf32>, tensor<2x2xf32>) outs(%zeros : tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}"""
FLAGS = ("--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu")


def run(*command: str | Path, folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr[:2000]}")
    return done.stdout.strip()


def check(tools: Path, folder: Path) -> None:
    (folder / "model.mlir").write_text(MODEL)
    plugin = run(tools / "graft", "plugin-path", folder=folder)
    ours = f"--iree-load-plugin={plugin}", "--graft-rules=fast", "--graft-require=linear"
    run(
        tools / "iree-compile",
        *ours,
        "model.mlir",
        "-o",
        "m.vmfb",
        *FLAGS,
        "--iree-llvmcpu-target-cpu=host",
        folder=folder,
    )
    call = "--module=m.vmfb", "--function=main", "--input=2x2xf32=1,0,1,1"
    if "[1 2][4 6]" not in (printed := run(tools / "iree-run-module", *call, folder=folder)):
        raise SystemExit(f"wrong result: {printed}")
    run(tools / "python", ROOT / "examples/c_kernel.py", folder=folder)
    (folder / "m.vmfb").unlink()


def main(pythons: list[str], folder: Path) -> None:
    run("git", "clone", ROOT, "clone", folder=folder)
    run(sys.executable, "-m", "build", "--outdir=dist", "clone", folder=folder)  # the wheel is built from the sdist
    forms = {
        "wheel": next(folder.glob("dist/*.whl")),
        "sdist": next(folder.glob("dist/*.tar.gz")),
        "git URL": f"git+{(folder / 'clone').as_uri()}",
    }
    for number, python in enumerate(pythons):
        tools = folder / f"environment {number}/bin"
        run(python, "-m", "venv", tools.parent, folder=folder)
        for form, source in forms.items():
            start = time.perf_counter()
            run(tools / "pip", "install", "--no-compile", source, folder=folder)
            check(tools, folder)
            run(tools / "pip", "uninstall", "--yes", "iree-graft", folder=folder)
            version = run(tools / "python", "--version", folder=folder)
            print(f"{version}, {form}: installs and works ({time.perf_counter() - start:.0f} s)", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1:] or [sys.executable], Path(scratch))
