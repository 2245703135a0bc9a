"""`make demo`: the main job on a small model that is made on the spot."""

import json
import math
import tempfile
from pathlib import Path

import numpy as np
import onnx
from commands import PLUGIN, relative_error, run, run_module
from onnx import helper, numpy_helper

import iree_graft as gr

TOKENS, WIDTH, HIDDEN, LAYERS = 128, 256, 1024, 3


def make_model(x: np.ndarray) -> tuple[onnx.ModelProto, np.ndarray]:
    """Residual feed-forward layers with GELU, as in a transformer; and NumPy's result for x."""
    generator = np.random.default_rng(0)
    nodes, weights = [], {"root2": math.sqrt(2), "one": 1, "half": 0.5}

    def node(kind: str, *inputs: str) -> str:
        nodes.append(helper.make_node(kind, inputs, [f"v{len(nodes)}"]))
        return nodes[-1].output[0]

    def linear(name: str, value: np.ndarray, columns: int) -> tuple[str, np.ndarray]:
        w, b = f"w{len(nodes)}", f"b{len(nodes)}"
        weights[w] = np.float32(generator.standard_normal((value.shape[-1], columns)) / math.sqrt(value.shape[-1]))
        weights[b] = np.float32(generator.standard_normal(columns))
        return node("Add", node("MatMul", name, w), b), value @ weights[w] + weights[b]

    name, value = "x", x.astype(np.float64)
    for _ in range(LAYERS):
        up, hidden = linear(name, value, HIDDEN)
        gelu = node("Mul", node("Mul", up, node("Add", node("Erf", node("Div", up, "root2")), "one")), "half")
        down, update = linear(gelu, hidden * (np.vectorize(math.erf)(hidden / math.sqrt(2)) + 1) / 2, WIDTH)
        name, value = node("Add", down, name), value + update
    ends = [[helper.make_tensor_value_info(end, onnx.TensorProto.FLOAT, x.shape)] for end in ("x", name)]
    constants = [numpy_helper.from_array(np.asarray(array, np.float32), key) for key, array in weights.items()]
    graph = helper.make_graph(nodes, "main", *ends, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), value


def main(folder: Path) -> None:
    cpu = gr.devices()[0]
    x = np.random.default_rng(1).standard_normal((1, TOKENS, WIDTH), np.float32)
    model, expected = make_model(x)
    onnx.save(model, folder / "model.onnx")
    run("iree-import-onnx", "model.onnx", "-o", "model.mlir", folder=folder, show=True)
    flags = [*PLUGIN, "--graft-report=report.json", "model.mlir", "-o", "model.vmfb", *cpu.flags]
    run("iree-compile", *flags, folder=folder, show=True)
    result = run_module("model.vmfb", "main", cpu.uri, [x], folder, show=True)

    report = json.loads((folder / "report.json").read_text())
    print("\nWhat matched")
    for rule in report["rules"]:
        print(f"  rule {rule['name']}: {rule['matches']} times")
    for kernel in report["kernels"]:
        print(f"  kernel {kernel['name']}({kernel['signature']}): {kernel['calls']} calls")
    print(f"\nAgreement with NumPy\n  within {relative_error(result, expected):.1e} of the largest output")

    run("iree-compile", "model.mlir", "-o", "stock.vmfb", *cpu.flags, folder=folder)
    grafted, stock = gr.load(folder / "model.vmfb"), gr.load(folder / "stock.vmfb")
    times = gr.in_turns({"stock IREE": lambda: stock(x), "iree-graft": lambda: grafted(x)}, rounds=4)
    print("\nTime for one call")
    for name, milliseconds in times.items():
        print(f"  {name}  {milliseconds:6.2f} ms  {times['stock IREE'] / milliseconds:.2f}x")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
