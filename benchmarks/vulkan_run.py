"""The second half of the Vulkan benchmark. It needs only iree-base-runtime, and the folder that the first half made.

Each engine runs each case in a process of its own, with a time limit. PyTorch runs too where it has CUDA.
"""

import argparse
import json
import math
import subprocess
import sys
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np

TOLERANCES = {"float16": 1e-2}  # of the largest result; 1e-3 otherwise


def make_inputs(case: dict) -> list[np.ndarray]:
    generator = np.random.default_rng(0)
    if case["dtype"] == "int64":
        return [generator.integers(0, 30_000, shape) for shape in case["shapes"]]
    return [generator.standard_normal(shape, np.float32).astype(case["dtype"]) for shape in case["shapes"]]


def make_weights(case: dict) -> dict[str, np.ndarray]:
    """Scaled so that values neither grow nor vanish from layer to layer."""
    weights = {}
    for name, shape in case["weights"].items():
        values = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
        weights[name] = values / np.float32(math.prod(shape[1:]) ** 0.5 if shape[1:] else 2)
    return weights


def sample(result: np.ndarray) -> list[float]:
    return result.ravel()[np.random.default_rng(0).integers(0, result.size, 200)].astype(float).tolist()


def on_iree(path: Path, case: dict, uri: str) -> tuple[Callable[[], object], np.ndarray]:
    """A call whose inputs and result are on the device, and what it gives."""
    from iree import runtime as rt

    instance, device, index = rt.VmInstance(), rt.get_device(uri), rt.ParameterIndex()
    for name, weight in make_weights(case).items():
        index.add_buffer(name, weight)
    module = rt.VmModule.copy_buffer(instance, path.read_bytes())
    parameters = rt.create_io_parameters_module(instance, index.create_provider(scope="model"))
    context = rt.VmContext(instance, [rt.create_hal_module(instance, device), parameters, module])
    main, inputs, outputs = module.lookup_function("main"), rt.VmVariantList(3), rt.VmVariantList(1)
    for array in make_inputs(case):
        inputs.push_ref(rt.asdevicearray(device, array, allowed_usage=rt.BufferUsage.DEFAULT)._buffer_view)

    def call() -> None:
        nonlocal outputs
        if len(outputs) and "graft.fresh_results" in main.reflection:  # as iree_graft does with a dropped result
            spare = outputs.get_as_object(0, rt.HalBufferView).get_buffer()
            if spare.byte_length() > 64 << 20:
                arguments = rt.VmVariantList(1)
                arguments.push_ref(spare)
                context.invoke(module.lookup_function("__graft_recycle"), arguments, rt.VmVariantList(0))
        outputs = rt.VmVariantList(1)
        context.invoke(main, inputs, outputs)

    call()
    view, done = outputs.get_as_object(0, rt.HalBufferView), device.create_semaphore(0)
    memory, usage = rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE, rt.BufferUsage.TRANSFER_TARGET
    staging = device.allocator.allocate_buffer(memory, usage | rt.BufferUsage.MAPPING_SCOPED, view.byte_length)
    device.queue_copy(view.get_buffer(), staging, [], [(done, 1)])
    done.wait(1)
    return call, staging.map().asarray(view.shape, rt.HalElementType.map_to_dtype(view.element_type))


def on_torch(name: str, case: dict, place: str) -> tuple[Callable[[], object], np.ndarray]:
    import torch
    from vulkan_cases import cases

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    model = cases(case["small"])[name].make().eval().requires_grad_(False)
    model.load_state_dict({key: torch.from_numpy(weight) for key, weight in make_weights(case).items()})
    inputs = [torch.from_numpy(array).to(place) for array in make_inputs(case)]
    inputs = [x.float() if place == "cpu" and x.is_floating_point() else x for x in inputs]  # f16 is slow there
    model.to(place)
    return lambda: (model(*inputs), torch.cuda.synchronize()), model(*inputs).cpu().numpy()


def measure(options: argparse.Namespace, name: str, case: dict, engine: str) -> float | str:
    """The fastest call, in milliseconds, or why there is no figure."""
    path = options.folder / f"{name}.{engine}.vmfb"
    call, result = on_torch(name, case, "cuda") if engine == "torch" else on_iree(path, case, options.device)
    error = np.abs(np.subtract(sample(result), case["expected"])).max() / np.abs(case["expected"]).max()
    if not error <= TOLERANCES.get(case["dtype"], 1e-3):
        return "wrong"
    best, end = math.inf, time.perf_counter() + options.seconds
    while (start := time.perf_counter()) < end:
        call()
        best = min(best, time.perf_counter() - start)
    return best * 1e3


def in_process(options: argparse.Namespace, name: str, case: dict, engine: str) -> float | str:
    if engine != "torch" and not (options.folder / f"{name}.{engine}.vmfb").exists():
        return "does not compile"
    command = [sys.executable, __file__, name, f"--engine={engine}", f"--folder={options.folder}"]
    command += [f"--device={options.device}", f"--seconds={options.seconds}"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=options.limit)
    except subprocess.TimeoutExpired:
        return f"over {options.limit:g} s"
    if done.returncode:
        print(f"{name}, {engine}: {done.stderr.strip()[-300:]}", file=sys.stderr)
        return "fails"
    return json.loads(done.stdout.splitlines()[-1])


def has_cuda() -> bool:
    probe = [sys.executable, "-c", "import torch; assert torch.cuda.is_available()"]
    return not subprocess.run(probe, capture_output=True).returncode


def row(options: argparse.Namespace, name: str, case: dict, with_torch: bool) -> list[str]:
    stocks = [in_process(options, name, case, engine) for engine in case["engines"] if engine != "fast"]
    stock = min((found for found in stocks if isinstance(found, float)), default=stocks[0])
    fast = in_process(options, name, case, "fast")
    ceiling = in_process(options, name, case, "torch") if with_torch else ""
    times = [
        f"{found:,.{3 if found < 1 else 1}f}" if isinstance(found, float) else found for found in (stock, fast, ceiling)
    ]
    over, share = (
        other / fast if isinstance(other, float) and isinstance(fast, float) else None for other in (stock, ceiling)
    )
    cells = [case["title"], times[0], times[1], f"{over:.2f}x" if over else ""]
    return cells + [times[2], f"{share:.0%}" if share else ""] * with_torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="the cases; by default all")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent)
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--limit", type=float, default=30, help="seconds for one engine on one case")
    parser.add_argument("--seconds", type=float, default=0.5, help="of timed calls")
    parser.add_argument("--engine", help=argparse.SUPPRESS)
    options = parser.parse_args()
    manifest = json.loads((options.folder / "cases.json").read_text())
    if options.engine:
        print(json.dumps(measure(options, options.names[0], manifest[options.names[0]], options.engine)))
        return
    from iree import runtime as rt

    found = rt.get_driver("vulkan").query_available_devices()
    card = next((entry["name"] for entry in found if options.device in ("vulkan", f"vulkan://{entry['path']}")), "")
    print(card or options.device, *["(this driver runs on the CPU: no evidence of GPU speed)"] * ("llvmpipe" in card))
    with_torch = has_cuda()
    header = ["Work", "Stock IREE, ms", "`fast`, ms", "Over stock", *["PyTorch on CUDA, ms", "Of PyTorch"] * with_torch]
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for name in options.names or manifest:
        print(f"| {' | '.join(row(options, name, manifest[name], with_torch))} |", flush=True)


if __name__ == "__main__":
    main()
