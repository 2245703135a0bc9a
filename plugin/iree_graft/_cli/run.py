"""`graft run`: compile or load a model, and call it."""

import argparse
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import iree_graft as gr
from iree_graft import _files
from iree_graft._declarations import Entry, numpy_type
from iree_graft._module import Function
from iree_graft.errors import UsageError

_INPUT_HELP = "an argument, as iree-run-module takes it: @file.npy, 2x2xf32=1,2,3,4 or 4xi64=0. Also: random"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "graft run",
        description="Compile or load a model, and call it. Flags that start with --iree- go to the compiler.",
        allow_abbrev=False,
    )
    parser.add_argument("model", help="a .vmfb, .mlir, .mlirbc or .onnx file")
    parser.add_argument("--rules", action="append", metavar="R", help="as --graft-rules (default: fast); or none")
    parser.add_argument("--kernels", action="append", default=[], metavar="FILE", help="as --graft-kernels")
    parser.add_argument("--plugin", action="append", default=[], metavar="FILE.so", help="a run-time plugin")
    parser.add_argument("--target", choices=("cpu", "vulkan"), help="what to compile for (default: cpu)")
    parser.add_argument("--device", help="one that `graft devices` lists")
    parser.add_argument("--function", help="the entry point, if there are several")
    parser.add_argument("--parameters", action="append", default=[], metavar="[SCOPE=]FILE", help="external weights")
    parser.add_argument("--input", action="append", default=[], metavar="VALUE", help=_INPUT_HELP)
    parser.add_argument("--output", action="append", default=[], metavar="FILE.npy", help="save the next result")
    parser.add_argument("--report", action="store_true", help="print what matched, to standard error")
    return parser


def main(arguments: Sequence[str]) -> int:
    flags = [word for word in arguments if word.startswith("--iree-")]
    options = _parser().parse_args([word for word in arguments if word not in flags])
    module = _open(options, flags)
    if options.report:
        print(module.report, file=sys.stderr)
    name = options.function or next(iter(module.functions), "")
    if name not in module.functions or (not options.function and len(module.functions) > 1):
        raise UsageError(f"choose a --function among: {', '.join(module.functions) or 'none'}")
    function = module[name]
    results = function(*(_read(text, function, position) for position, text in enumerate(options.input)))
    results = results if isinstance(results, tuple) else () if results is None else (results,)
    if len(options.output) > len(results):
        raise UsageError(f"{name} has {len(results)} result(s), and --output is given {len(options.output)} times")
    for position, result in enumerate(map(np.asarray, results)):
        if position < len(options.output):
            with _files.replacing(options.output[position].removeprefix("@")) as file:
                np.save(file, result)
        else:
            print(f"result {position}: {result.dtype}{list(result.shape)}\n{result}")
    return 0


def _open(options: argparse.Namespace, flags: list[str]) -> gr.Module:
    pairs = (
        ("model", text) if Path(text).exists() or "=" not in text else text.split("=", 1) for text in options.parameters
    )
    parameters = {scope: path for scope, path in pairs}  # noqa: C416 (the pairs are lists)
    if Path(options.model).suffix.lower() != ".vmfb":
        rules = [rule for rule in options.rules or ["fast"] if rule != "none"]
        target = options.target or ("vulkan" if (options.device or "").startswith("vulkan") else "cpu")
        return gr.compile(
            Path(options.model),
            rules=rules,
            target=target,
            flags=flags,
            kernels=options.kernels,
            device=options.device,
            parameters=parameters,
            plugins=options.plugin,
        )
    if options.rules or options.kernels or flags:
        raise UsageError(f"{options.model} is already compiled, so it takes no --rules, --kernels or --iree- flags")
    return gr.load(
        options.model, device=options.device or options.target, parameters=parameters, plugins=options.plugin
    )


def _read(text: str, function: Function, position: int) -> Any:
    declared = function.signature.inputs[position:] if function.signature else ()
    try:
        if text.startswith("@") or text.endswith(".npy"):
            return np.load(text.removeprefix("@"))
        if text == "random":
            return _random(declared[0] if declared else None, position)
        typed = re.fullmatch(r"((?:\d+x)*)([a-z]+\d+)(?:=(.*))?", text, re.DOTALL)
        if typed is None:
            return int(text) if re.fullmatch(r"[-+]?\d+", text) else float(text)
        shape, dtype = [int(size) for size in typed[1].split("x")[:-1]], numpy_type(typed[2])
        if dtype is None:
            raise ValueError(f"there is no element type {typed[2]}")
        words = re.findall(r"[^\s,\[\]]+", typed[3] or "0")
        values = np.array([(int if dtype.kind in "iub" else float)(word) for word in words], dtype)
        return np.full(shape, values[0]) if len(values) == 1 else values.reshape(shape)
    except (ValueError, OverflowError, OSError, EOFError) as error:
        raise UsageError(f"cannot read --input={text}: {error}") from None


def _random(entry: Entry | None, seed: int) -> Any:
    """Normal floats, or integers that are 0 or 1, which are valid as masks and as indices."""
    if entry is None or entry.dtype is None or None in (entry.shape or ()):
        raise ValueError("the function does not declare this argument with a static shape")
    generator, shape = np.random.default_rng(seed), tuple(size or 0 for size in entry.shape or ())
    return (generator.integers(0, 2, shape) if entry.dtype.kind in "iub" else generator.standard_normal(shape)).astype(
        entry.dtype
    )
