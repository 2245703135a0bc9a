"""Counts what each definition of `fast` finds in real models, against what they hold; and times the matching."""

import argparse
import contextlib
import time

import models

import iree_graft as gr
from graft_patterns import FAST, definitions

# From each model's architecture. The linear layers include a classifier or a language-model head, if there is one.
HOLDS = {
    "minilm": {"linear": 36, "gelu": 6, "softmax": 6, "layer_norm": 13, "attention": 6},
    "vit": {"linear": 73, "gelu": 12, "softmax": 12, "layer_norm": 25, "attention": 12},
    "distilgpt2": {"linear": 25, "gelu": 6, "softmax": 6, "layer_norm": 13, "attention": 6},
    "whisper": {"linear": 24, "gelu": 6, "softmax": 4, "layer_norm": 9, "attention": 4},
    "smollm2": {"linear": 211, "softmax": 30, "rms_norm": 61, "attention": 30},
}


class Stop(BaseException):
    """Ends a compile once the rules have run."""


@gr.ir_pass
def stop(module) -> None:
    raise Stop


def counted(path, names) -> dict[str, int]:
    """Each pattern on the untouched model: its replacement counts the match and then refuses it."""
    found = {name: set() for name in names}

    def counter(name):
        def count(rw):
            found[name].add(hash(rw.transaction.root))
            rw.reject("counted")

        where = (lambda w, K: w.is_constant and K != 1) if name == "linear" else True
        return getattr(definitions, name).replace_with(count, where=where)

    with contextlib.suppress(Stop):
        gr.compile(path, rules=[*map(counter, names), stop], cache=False)
    return {name: len(roots) for name, roots in found.items()}


def matching_seconds(model) -> tuple[float, float]:
    """Of all of `fast`: outside its replacements, and in them, where it generates code and packs weights."""
    from iree_graft._pattern import rewriting

    marks, inside, replace = [], [0.0], rewriting._replace

    def timed(*arguments):
        start = time.perf_counter()
        try:
            replace(*arguments)
        finally:
            inside[0] += time.perf_counter() - start

    def mark(name):
        return gr.ir_pass(name=name)(lambda module: marks.append(time.perf_counter()))

    rewriting._replace = timed
    try:
        with contextlib.suppress(Stop):
            gr.compile(model, rules=[mark("before"), *FAST, mark("after"), stop], cache=False)
    finally:
        rewriting._replace = replace
    return marks[1] - marks[0] - inside[0], inside[0]


def stacked(layers: int):
    """A narrow ViT of that many layers."""
    import torch
    import transformers
    from iree.turbine import aot

    config = transformers.ViTConfig(
        hidden_size=64, num_attention_heads=2, intermediate_size=64, num_hidden_layers=layers
    )
    model = transformers.ViTModel(config, add_pooling_layer=False).eval()
    model.config.return_dict = False
    return aot.export(model, torch.zeros(1, 3, 224, 224)).mlir_module


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["instances", "time"], help="instances, time")
    parts, missed = parser.parse_args().parts, False
    exports = {"ONNX": models.through_onnx, "torch": models.through_torch}
    for name, holds in HOLDS.items() if "instances" in parts else ():
        for door, export in exports.items():
            # torch's attention is one op, with no softmax of its own to find.
            wanted = holds | {"softmax": 0} if door == "torch" else holds
            found = counted(export(name), list(wanted))
            missed |= found != wanted
            print(f"{name} through {door}:", ", ".join(f"{k} {found[k]} of {n}" for k, n in wanted.items()), flush=True)
    if "time" in parts:
        cases = {f"ViT-base through {door}": export("vit") for door, export in exports.items()}
        for name, model in (cases | {f"{layers} narrow layers": stacked(layers) for layers in (12, 48, 192)}).items():
            print("{}: matching {:.2f} s, replacements {:.2f} s".format(name, *matching_seconds(model)), flush=True)
    if missed:
        raise SystemExit("some instances were not found")


if __name__ == "__main__":
    main()
