"""Whether the product holds under load. Each check prints its figures, and ends the run if it fails.

Usage: load.py [steady] [threads] [ops] [weights] [cache]
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from commands import relative_error
from onnx import helper, numpy_helper

import iree_graft as gr

FLAT = 16  # MB that memory may grow by once it has settled
NOISE = 1.25  # by which two ratios of processor time may differ by chance


def require(holds: bool, claim: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {claim}")


def resident() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def layer(seed: int) -> tuple[gr.Module, np.ndarray]:
    """A module for `x @ w`, with weights of its own, so that nothing can be shared between compiles."""
    w = np.random.default_rng(seed).standard_normal((128, 128), np.float32)
    text = f"""func.func @main(%x: tensor<1x128xf32>) -> tensor<1x128xf32> {{
      %w = arith.constant dense<"0x{w.tobytes().hex()}"> : tensor<128x128xf32>
      %zeros = arith.constant dense<0.0> : tensor<1x128xf32>
      %y = linalg.matmul ins(%x, %w : tensor<1x128xf32>, tensor<128x128xf32>) outs(%zeros : tensor<1x128xf32>)
        -> tensor<1x128xf32>
      return %y : tensor<1x128xf32>
    }}"""
    return gr.compile(text, require="linear", cache=False), w


def steady(folder: Path) -> None:
    x, sizes = np.ones((1, 128), np.float32), []
    for seed in range(500):
        module, w = layer(seed)
        relative_error(module(x), x @ w)
        sizes.append(resident())
    early, late = max(sizes[50:150]), max(sizes[400:])
    print(f"500 compiles: at most {early:.0f} MB over compiles 50 to 150, and {late:.0f} MB over the last 100")
    require(late - early < FLAT, "memory is flat over compiles")
    for call in range(100_000):
        early = resident() if call == 1000 else early
        module(x)
    print(f"100,000 calls: {early:.0f} MB after 1,000, and {resident():.0f} MB at the end")
    require(resident() - early < FLAT, "memory is flat over calls")


def threads(folder: Path) -> None:
    shared = layer(0)

    def work(seed: int) -> None:
        own, generator = layer(seed), np.random.default_rng(seed)
        for module, w in [own, shared] * 250:
            x = generator.standard_normal((1, 128), np.float32)
            relative_error(module(x), x @ w)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(32)))
    print("8 threads: 32 compiles and 16,000 calls, half of them on one module, all right")


def transformer(path: Path, layers: int, width: int) -> int:
    """ViT's encoder at any depth and width, with external weights. Returns its number of ops."""
    nodes, weights, generator = [], [], np.random.default_rng(0)

    def op(kind: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"v{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def constant(value: np.ndarray) -> str:
        weights.append(tensor := numpy_helper.from_array(value, f"w{len(weights)}"))
        if value.nbytes > 4096:
            onnx.external_data_helper.set_external_data(tensor, data.name.rpartition("/")[2], data.tell(), value.nbytes)
            data.write(value.data)
            tensor.ClearField("raw_data")
        return tensor.name

    def weight(*shape: int) -> str:
        return constant((generator.random(shape, np.float32) - 0.5) / shape[0] ** 0.5)

    def linear(x: str, rows: int, columns: int) -> str:
        return op("Add", op("MatMul", x, weight(rows, columns)), weight(columns))

    def heads(x: str, *order: int) -> str:
        split = op("Reshape", linear(x, width, width), constant(np.int64([1, 16, -1, 32])))
        return op("Transpose", split, perm=order)

    with path.with_suffix(".data").open("wb") as data:
        x = "x"
        for _ in range(layers):
            y = op("LayerNormalization", x, weight(width), weight(width))
            scores = op("Mul", op("MatMul", heads(y, 0, 2, 1, 3), heads(y, 0, 2, 3, 1)), constant(np.float32(32**-0.5)))
            y = op("Transpose", op("MatMul", op("Softmax", scores), heads(y, 0, 2, 1, 3)), perm=(0, 2, 1, 3))
            x = op("Add", x, linear(op("Reshape", y, constant(np.int64([1, 16, width]))), width, width))
            y = linear(op("LayerNormalization", x, weight(width), weight(width)), width, 4 * width)
            gate = op("Add", op("Erf", op("Div", y, constant(np.float32(2**0.5)))), constant(np.float32(1)))
            x = op("Add", x, linear(op("Mul", op("Mul", y, gate), constant(np.float32(0.5))), 4 * width, width))
    ends = [[helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1, 16, width])] for name in ("x", x)]
    graph = helper.make_graph(nodes, "main", *ends, weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return len(nodes)


_MEASURED = """import sys, time, iree_graft as gr
module = gr.compile(sys.argv[1], rules=sys.argv[3:], cache=False)
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(time.process_time(), int(peak.split()[1]) / 1024)
import numpy as np
np.save(sys.argv[2], module(np.sin(np.indices(module.main.signature.inputs[0].shape, np.float32).sum(0))))"""


def growth(folder: Path, shapes: list[tuple[int, int]]) -> None:
    """From a small model to a large one, our cost must grow by no more than stock IREE's."""
    costs = {}
    for layers, width in shapes:
        count = transformer(model := folder / "model.onnx", layers, width)
        for engine, rules in (("stock", []), ("graft", ["fast"])):
            command = [sys.executable, "-c", _MEASURED, model, folder / engine, *rules]
            cost = np.array(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split(), float)
            costs.setdefault(engine, []).append(cost)
            size = model.with_suffix(".data").stat().st_size / 1e6
            print(f"{count} ops, {size:.0f} MB of weights, {engine}: {cost[0]:.1f} processor s, peak {cost[1]:.0f} MB")
        relative_error(np.load(folder / "graft.npy"), np.load(folder / "stock.npy"))
    ours, theirs = (costs[engine][1] / costs[engine][0] for engine in ("graft", "stock"))
    print(
        f"growth: time {ours[0]:.1f}x against stock's {theirs[0]:.1f}x, memory {ours[1]:.1f}x against {theirs[1]:.1f}x"
    )
    require(all(ours <= NOISE * theirs), "cost grows no faster than stock's")


def ops(folder: Path) -> None:
    growth(folder, [(12, 64), (120, 64)])


def weights(folder: Path) -> None:
    growth(folder, [(12, 640), (12, 1952)])


def cache(folder: Path) -> None:
    from models import through_onnx

    script = "import sys, iree_graft as gr; print(gr.compile(sys.argv[1]).report.notes[-1:])"
    for turn in ("first", "second"):
        start, command = time.perf_counter(), [sys.executable, "-c", script, through_onnx("vit")]
        done = subprocess.run(
            command, env=os.environ | {"XDG_CACHE_HOME": str(folder)}, capture_output=True, check=True
        )
        print(f"ViT-base, {turn} compile in a new process: {(seconds := time.perf_counter() - start):.2f} s")
    require(seconds < 1 and b"cache" in done.stdout, "the second compile takes under a second")


if __name__ == "__main__":
    checks = {check.__name__: check for check in (steady, threads, ops, weights, cache)}
    for name in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory() as scratch:
            checks[name](Path(scratch))
