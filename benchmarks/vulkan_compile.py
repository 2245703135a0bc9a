"""The first half of the Vulkan benchmark: compiles each case, with stock IREE and with `fast`, into a small folder.

Take the folder to the machine with the GPU, and run `python vulkan_run.py` in it. No weights are stored.
"""

import argparse
import json
import shutil
import subprocess
import sysconfig
import tempfile
import warnings
from pathlib import Path

import torch
from iree.turbine import aot
from vulkan_cases import Case, cases
from vulkan_run import make_inputs, on_torch, sample

import iree_graft as gr

COMPILER = Path(sysconfig.get_path("scripts"), "iree-compile")
FAST = [f"--iree-load-plugin={gr.plugin_path()}", "--graft-rules=fast"]


def export(name: str, case: Case, small: bool, path: Path) -> dict:
    """Write the program, with its weights as named parameters, and return its entry for the second half."""
    model = case.make().eval().requires_grad_(False)
    weights = {key: list(weight.shape) for key, weight in model.state_dict().items()}
    entry = {"title": case.title, "small": small, "shapes": case.shapes, "dtype": case.dtype, "weights": weights}
    entry["expected"] = sample(on_torch(name, entry, "cpu")[1])
    m, k, n = torch.export.dims("m", "k", "n")
    dynamic = ({0: m, 1: k}, {0: k, 1: n}) if case.is_dynamic else None
    aot.externalize_module_parameters(model, external_scope="model")
    with warnings.catch_warnings(action="ignore"):
        aot.export(model, args=tuple(map(torch.from_numpy, make_inputs(entry))), dynamic_shapes=dynamic).save_mlir(path)
    return entry


def flags_for(target: str) -> list[str]:
    if target == "device":
        return list(next(device for device in gr.devices() if device.target == "vulkan").flags)
    return [target] if target.startswith("-") else ["--iree-hal-target-device=vulkan", f"--iree-vulkan-target={target}"]


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="the cases to compile anew; by default all")
    parser.add_argument("--small", action="store_true", help="sizes for lavapipe")
    parser.add_argument(
        "--target",
        default="device",
        help="for `fast`: this machine's device, an --iree-vulkan-target, or the flag that `graft devices` prints",
    )
    parser.add_argument(
        "--stock", action="append", help="a target for stock IREE, whose best counts; by default the same"
    )
    parser.add_argument("--limit", type=float, default=600, help="seconds for one compile")
    options = parser.parse_args()
    engines = {f"stock{n}": flags_for(target) for n, target in enumerate(options.stock or [options.target])}
    engines["fast"] = [*flags_for(options.target), *FAST]
    options.folder.mkdir(parents=True, exist_ok=True)
    for script in ("vulkan_run.py", "vulkan_cases.py"):
        shutil.copy(Path(__file__).with_name(script), options.folder)
    index, known = options.folder / "cases.json", cases(options.small)
    manifest = json.loads(index.read_text()) if options.names and index.exists() else {}
    for name in options.names or known:
        source = scratch / f"{name}.mlirbc"
        manifest[name] = export(name, known[name], options.small, source) | {"engines": list(engines)}
        for engine, flags in engines.items():
            output = options.folder / f"{name}.{engine}.vmfb"
            command = [COMPILER, source, *flags, "-o", output]
            try:
                subprocess.run(command, capture_output=True, text=True, check=True, timeout=options.limit)
                print(f"{output.name}: {output.stat().st_size // 1024} KB", flush=True)
            except subprocess.SubprocessError as error:
                output.unlink(missing_ok=True)
                print(
                    f"{output.name}: {str(getattr(error, 'stderr', None) or error).splitlines()[0][:200]}", flush=True
                )
        index.write_text(json.dumps(manifest))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
