"""Cross-compiles `fast` for 64-bit Arm, runs it under qemu-user, and compares it with ONNX Runtime.

On Debian it needs qemu-user and libstdc++6-arm64-cross. It fetches IREE's runtime wheel for Arm.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

import onnxruntime
import single_ops as ops
from commands import relative_error, run_module

import iree_graft as gr

FLAGS = ("--iree-llvmcpu-target-triple=aarch64-linux-gnu", "--iree-llvmcpu-target-cpu=cortex-a76")
CASES = [
    ops.matmul(67, 131, 259, constant=True),
    ops.matmul(3, 1001, 299, constant=False),
    ops.matmul(50, 205, 107, constant=False, transposed=True),
    ops.attention(2, 3, 111, 201, 40),
    ops.attention(1, 7, 1, 301, 80),
    ops.conv(35, 45, 31, 3, 1),
    ops.conv(3, 17, 39, 7, 2),
    ops.softmax(37, 333),
    ops.layer_norm(99, 1111),
    ops.top_k(3, 7001, 7),
    ops.top_k(2, 9001, 9001),
    ops.cumsum(3, 3001),
]


def runner(folder: Path) -> Path:
    wanted = f"iree-base-runtime=={metadata.version('iree-base-runtime')}"
    download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "--platform=manylinux_2_28_aarch64"]
    subprocess.run([sys.executable, "-m", "pip", *download, wanted], cwd=folder, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        path = Path(wheel.extract("iree/_runtime_libs/iree-run-module", folder))
    path.chmod(0o755)
    return path


def main(folder: Path) -> None:
    if not (qemu := shutil.which("qemu-aarch64")):
        raise SystemExit(__doc__)
    tool = [qemu, "-L", "/usr/aarch64-linux-gnu", str(runner(folder))]
    for op in CASES:
        model, inputs = op.model(), dict(zip(op.arguments, op.inputs(), strict=True))
        module = gr.compile(model, flags=FLAGS)
        module.save(folder / "m.vmfb")
        result = run_module("m.vmfb", "main", "local-task", list(inputs.values()), folder, tool=tool)
        (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
        kernels = ", ".join(dict.fromkeys(kernel.name for kernel in module.report.kernels))
        print(f"{op.title} ({kernels}): error {relative_error(result, expected):.1e}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
