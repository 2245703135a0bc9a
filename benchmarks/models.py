"""Fetches models by name and exports them, through ONNX and through torch, into a cache folder."""

import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "iree-graft-benchmarks")


@dataclass(frozen=True)
class Model:
    hub_name: str
    takes: str  # "text", "masked text", "image" or "audio"
    shape: tuple[int, ...]

    def inputs(self, shape: tuple[int, ...] | None = None) -> list[np.ndarray]:
        shape, generator = shape or self.shape, np.random.default_rng(0)
        if "text" not in self.takes:
            return [generator.standard_normal(shape, np.float32)]
        mask = np.ones(shape, np.int64)
        mask[:, shape[1] * 3 // 4 + 1 :] = 0
        return [generator.integers(0, 30_000, shape), *[mask] * (self.takes == "masked text")]

    def in_torch(self, attention: str | None = None) -> Any:
        """A module from the inputs to the logits, or else to the last hidden state."""
        import torch
        import transformers

        config = transformers.AutoConfig.from_pretrained(self.hub_name)
        inner = getattr(transformers, config.architectures[0]).from_pretrained(
            self.hub_name, attn_implementation=attention, dtype=torch.float32
        )
        inner = inner.get_encoder() if config.is_encoder_decoder else inner
        inner.config.use_cache = False
        is_text = "text" in self.takes

        class Wrapper(torch.nn.Module):
            def forward(self, x: Any, mask: Any = None) -> Any:
                if not is_text:
                    return self.inner(x)[0]
                # With no mask, decoders look for packed sequences, by an op that IREE lacks.
                return self.inner(x, attention_mask=torch.ones_like(x) if mask is None else mask)[0]

        wrapper = Wrapper()
        wrapper.inner = inner
        return wrapper.eval()


MODELS = {
    "minilm": Model("sentence-transformers/all-MiniLM-L6-v2", "masked text", (1, 128)),
    "vit": Model("google/vit-base-patch16-224", "image", (1, 3, 224, 224)),
    "distilgpt2": Model("distilbert/distilgpt2", "text", (1, 128)),
    "whisper": Model("openai/whisper-tiny", "audio", (1, 80, 3000)),
    "resnet50": Model("microsoft/resnet-50", "image", (1, 3, 224, 224)),
    "smollm2": Model("HuggingFaceTB/SmolLM2-135M-Instruct", "text", (1, 64)),
    "dinov2": Model("facebook/dinov2-small", "image", (1, 3, 224, 224)),
    "t5": Model("google-t5/t5-small", "masked text", (2, 93)),
}


def through_onnx(name: str) -> Path:
    """`torch.onnx.export`, with the shape arithmetic folded."""
    if not (path := FOLDER / f"{name}.onnx").exists():
        import onnx
        import onnxscript.optimizer
        import torch

        FOLDER.mkdir(parents=True, exist_ok=True)
        model, partial = MODELS[name], path.with_suffix(".partial.onnx")
        arguments = tuple(map(torch.from_numpy, model.inputs()))
        with warnings.catch_warnings(action="ignore"):
            if model.takes == "text":  # the older exporter cannot trace how decoders build their mask
                torch.onnx.export(model.in_torch(), arguments, opset_version=18, verbose=False).save(partial)
            else:
                torch.onnx.export(model.in_torch(), arguments, partial, opset_version=17, dynamo=False)
        onnx.save(onnxscript.optimizer.optimize(onnx.load(partial)), partial)
        partial.rename(path)
    return path


def through_torch(name: str) -> Path:
    """iree-turbine's export, with the model's default attention."""
    if not (path := FOLDER / f"{name}.mlirbc").exists():
        import torch
        from iree.turbine import aot

        FOLDER.mkdir(parents=True, exist_ok=True)
        model, partial = MODELS[name], path.with_suffix(".partial.mlirbc")
        with warnings.catch_warnings(action="ignore"):
            aot.export(model.in_torch(), *map(torch.from_numpy, model.inputs())).save_mlir(partial)
        partial.rename(path)
    return path


if __name__ == "__main__":
    for name in sys.argv[1:] or MODELS:
        print(through_onnx(name), through_torch(name), flush=True)
