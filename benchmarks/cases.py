"""The rows of the benchmark: what each computes, on which inputs, and what it has to beat."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import models
import numpy as np
import onnx
import single_ops
from models import FOLDER, MODELS

# Stock IREE needs other flags for each model. These recipes were the fastest of those that compile.
RECIPES = {"plain": (), "dt": ("--iree-opt-data-tiling",)}
RECIPES["edt"] = (*RECIPES["dt"], "--iree-opt-experimental-early-data-tiling")
RECIPES |= {f"{name}+i2c": (*RECIPES[name], "--iree-global-opt-use-im2col-for-convs") for name in ("dt", "edt")}


@dataclass(frozen=True)
class Case:
    name: str
    group: str
    title: str
    program: str  # rows with the same one share their compiled modules
    onnx: Callable[[], Path]  # for ONNX Runtime
    inputs: Callable[[], list[np.ndarray]]
    recipes: tuple[str, ...]
    goals: tuple[float, float] = (1.0, 1.0)  # over ONNX Runtime, and over the best recipe
    torch: Callable[[], Path] | None = None  # what IREE compiles, if not the ONNX file


def _model(name: str, title: str, group: str, recipe: str, goals: tuple[float, float] = (1.0, 1.0)) -> Case:
    in_onnx, recipes = functools.partial(models.through_onnx, name), ("plain", *recipe.split())
    if group == "torch":
        in_torch, key = functools.partial(models.through_torch, name), f"{name}-torch"
        return Case(key, group, title, key, in_onnx, MODELS[name].inputs, recipes, goals, in_torch)
    return Case(name, group, title, name, in_onnx, MODELS[name].inputs, recipes, goals)


def _as_shipped(shape: tuple[int, int]) -> Case:
    def fetch() -> Path:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def inputs() -> list[np.ndarray]:
        return [*MODELS["minilm"].inputs(shape), np.zeros(shape, np.int64)]

    title = "MiniLM as shipped, {} x {}".format(*shape)
    return Case("shipped-{}x{}".format(*shape), "dynamic", title, "shipped", fetch, inputs, ("plain", "dt"))


def _op(op: single_ops.Op, group: str, recipes: tuple[str, ...], goals: tuple[float, float] = (1.0, 1.0)) -> Case:
    def save() -> Path:
        if not (path := FOLDER / f"{op.name}.onnx").exists():
            FOLDER.mkdir(parents=True, exist_ok=True)
            onnx.save(op.model(), path)
        return path

    return Case(op.name, group, op.title, op.name, save, op.inputs, recipes, goals)


CASES = [
    _model("minilm", "MiniLM", "onnx", "dt", (1.05, 1.15)),
    _model("vit", "ViT-base", "onnx", "dt+i2c", (1.05, 1.15)),
    _model("distilgpt2", "distilgpt2", "onnx", "edt dt", (1.0, 1.1)),
    _model("whisper", "whisper-tiny encoder", "onnx", "dt+i2c", (1.1, 1.7)),
    _model("resnet50", "ResNet-50", "onnx", "edt+i2c", (1.2, 1.7)),
    _model("minilm", "MiniLM, from torch", "torch", "dt", (1.05, 4)),
    _model("vit", "ViT-base, from torch", "torch", "dt+i2c", (1.05, 4)),
    _model("distilgpt2", "distilgpt2, from torch", "torch", "edt dt", (1.0, 1.0)),
    _model("whisper", "whisper-tiny encoder, from torch", "torch", "dt+i2c", (1.1, 4)),
    *map(_as_shipped, [(1, 128), (1, 9), (3, 77), (8, 256)]),
    _op(single_ops.matmul(1, 4096, 4096, constant=False), "ops", ("plain", "dt"), (1, 2)),
    _op(single_ops.softmax(4096, 1024), "ops", ("plain",), (1, 2)),
    _op(single_ops.top_k(1, 50257, 50), "ops", ("plain",), (1, 2)),
    _op(single_ops.top_k(1, 2**14, 2**14), "ops", ("plain",), (1, 2)),
    _op(single_ops.top_k(1, 2**20, 2**20), "ops", ()),  # stock's sort is quadratic, and would take minutes
    _op(single_ops.cumsum(1, 2**22), "ops", ("plain",), (1, 2)),
    _op(single_ops.attention(1, 12, 512, 512, 64), "ops", ("plain", "dt")),
    _op(single_ops.matmul(1024, 1024, 1024, constant=False), "ops", ("plain", "dt")),
    _model("smollm2", "SmolLM2-135M, 64 tokens", "unseen", "dt"),
    _model("dinov2", "DINOv2-small", "unseen", "dt+i2c"),
    _model("t5", "T5-small encoder, 2 x 93", "unseen", "dt"),
    *(_op(op, "sweep", ("plain",)) for op in single_ops.SWEEP),
]


def work(path: Path, inputs: list[np.ndarray]) -> tuple[int, int]:
    """The FLOPs of the model's matmuls and convolutions, and the bytes of their weights.

    The sizes come from a run, since shape inference loses some.
    """
    import onnxruntime

    model = onnx.load(path)
    nodes = [node for node in model.graph.node if node.op_type in ("MatMul", "Gemm", "Conv")]
    if not nodes:
        return 0, 0
    del model.graph.output[:]
    for number, name in enumerate(name for node in nodes for name in (*node.input[:2], node.output[0])):
        model.graph.node.append(onnx.helper.make_node("Shape", [name], [f"size.{number}"]))
        model.graph.output.add().name = f"size.{number}"
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    shapes = session.run(None, {spec.name: x for spec, x in zip(session.get_inputs(), inputs, strict=True)})
    depths = (
        math.prod(w[1:]) if node.op_type == "Conv" else x[-1]
        for node, x, w in zip(nodes, shapes[::3], shapes[1::3], strict=True)
    )
    flops = sum(2 * math.prod(y) * depth for y, depth in zip(shapes[2::3], depths, strict=True))
    operands = {node.input[1] for node in nodes}
    return int(flops), sum(len(weight.raw_data) for weight in model.graph.initializer if weight.name in operands)
