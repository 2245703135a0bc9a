"""all-MiniLM-L6-v2 through the plugin flag, as shipped and with static shapes, beside stock IREE and ONNX Runtime."""

import argparse
import functools
import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from commands import PLUGIN, relative_error, run, run_module
from huggingface_hub import hf_hub_download
from timing import in_turns

import iree_graft as gr

STATIC = (1, 128)
OTHER_SHAPES = [(1, 9), (3, 77), (8, 256)]  # for the model as shipped


def inputs(shape: tuple[int, int]) -> list[np.ndarray]:
    mask = np.ones(shape, np.int64)
    mask[:, shape[1] * 3 // 4 :] = 0
    return [np.random.default_rng(0).integers(0, 30_000, shape), mask, np.zeros(shape, np.int64)]


def measure(model: onnx.ModelProto, shapes: list[tuple[int, int]], device: gr.DeviceInfo, folder: Path) -> None:
    onnx.save(model, folder / "model.onnx")
    run("iree-import-onnx", "model.onnx", "--opset-version=17", "-o", "model.mlir", folder=folder)
    compile_ = functools.partial(run, "iree-compile", "model.mlir", *device.flags, folder=folder)
    seconds = compile_(*PLUGIN, "--graft-report=report.json", "-o", "graft.vmfb"), compile_("-o", "stock.vmfb")
    (rule,) = (rule for rule in json.loads((folder / "report.json").read_text())["rules"] if rule["name"] == "linear")
    print(f"  {rule['matches']} linear layers grafted; compiled in {seconds[0]:.1f} s, stock in {seconds[1]:.1f} s")

    grafted, stock = (gr.load(folder / name, device=device.uri) for name in ("graft.vmfb", "stock.vmfb"))
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    for shape in shapes:
        arrays = inputs(shape)
        feed = {spec.name: array for spec, array in zip(session.get_inputs(), arrays, strict=True)}
        result = run_module("graft.vmfb", model.graph.name, device.uri, arrays, folder)
        error = relative_error(result, session.run(None, feed)[0])
        engines = {"graft": functools.partial(grafted, *arrays), "stock": functools.partial(stock, *arrays)}
        engines["ONNX Runtime"] = functools.partial(session.run, None, feed)
        times = in_turns(engines, rounds=7 if device.target == "cpu" else 1)
        others = ", ".join(f"{name} {ms:.1f} ms ({ms / times['graft']:.2f}x)" for name, ms in list(times.items())[1:])
        print(f"  {shape[0]}x{shape[1]}: error {error:.1e}; {times['graft']:.1f} ms; {others}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=("cpu", "vulkan"), default="cpu")
    target = parser.parse_args().target
    device = next((device for device in gr.devices() if device.target == target), None)
    if device is None:
        raise SystemExit(f"there is no {target} device")
    model = onnx.load(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    with tempfile.TemporaryDirectory() as folder:
        print(f"On {device.name}\nAs shipped, with dynamic shapes")
        measure(model, [STATIC, *OTHER_SHAPES] if target == "cpu" else [STATIC], device, Path(folder))
        for value in (*model.graph.input, *model.graph.output):
            for dim, size in zip(value.type.tensor_type.shape.dim, STATIC, strict=False):
                dim.dim_value = size
        print("With static shapes")
        measure(model, [STATIC], device, Path(folder))


if __name__ == "__main__":
    main()
