"""The flags that `run`, `explain`, `verify`, `bench` and `tune` share."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from iree_graft._declarations import Entry, numpy_type
from iree_graft._module import Function
from iree_graft._subject import random_argument
from iree_graft.errors import UsageError

_INPUT_HELP = "an argument: @file.npy, 2x2xf32=1,2,3,4, 4xi64=0, 8x4xf32=random, or random for a static shape"
MODEL_HELP = "a .mlir, .mlirbc or .onnx file"


def make_parser(command: str, description: str, target: str = "cpu") -> argparse.ArgumentParser:
    description += " Flags that start with --iree- go to the compiler."
    parser = argparse.ArgumentParser(f"graft {command}", description=description, allow_abbrev=False)
    parser.add_argument("--rules", action="append", metavar="R", help="as --graft-rules (default: fast); or none")
    parser.add_argument("--kernels", action="append", default=[], metavar="FILE", help="as --graft-kernels")
    parser.add_argument("--phase", choices=("input", "start"), help="as --graft-phase")
    parser.add_argument("--plugin", action="append", default=[], metavar="FILE.so", help="a run-time plugin")
    parser.add_argument("--target", choices=("cpu", "vulkan"), help=f"what to compile for (default: {target})")
    parser.add_argument("--device", help="one that `graft devices` lists")
    parser.add_argument("--function", help="the entry point, if there are several")
    parser.add_argument("--parameters", action="append", default=[], metavar="[SCOPE=]FILE", help="external weights")
    parser.add_argument("--input", action="append", default=[], metavar="VALUE", help=_INPUT_HELP)
    parser.add_argument("--size", action="append", default=[], metavar="NAME=N", help="fix a symbolic size")
    if command != "tune":
        parser.add_argument("--tuning", metavar="FILE", help="as --graft-tuning")
    if command != "run":
        parser.add_argument("--json", action="store_true", help="print JSON")
    return parser


def add_timing(parser: argparse.ArgumentParser, rounds: int, seconds: float) -> None:
    parser.add_argument("--rounds", type=int, default=rounds, help="turns for each program (default: %(default)s)")
    parser.add_argument("--seconds", type=float, default=seconds, help="the length of a turn (default: %(default)s)")
    add_tolerance(parser)


def add_tolerance(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--tolerance", type=float, help="the allowed error, relative to the largest value")


def parse(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> argparse.Namespace:
    flags = [word for word in arguments if word.startswith("--iree-")]
    options = parser.parse_args([word for word in arguments if word not in flags])
    options.flags = flags
    if options.device and not options.target:
        options.target = "vulkan" if options.device.startswith("vulkan") else "cpu"
    return options


def archives(options: argparse.Namespace) -> dict[str, str]:
    pairs = (("model", t) if Path(t).exists() or "=" not in t else t.split("=", 1) for t in options.parameters)
    return {scope: path for scope, path in pairs}  # noqa: C416 (the pairs are lists)


def for_compile(options: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `compile` that the flags set."""
    from iree_graft import _onnx  # running a .vmfb needs no compiler

    given = {
        "target": options.target,
        "flags": options.flags,
        "phase": options.phase,
        "kernels": options.kernels,
        "device": options.device,
        "parameters": archives(options),
        "plugins": options.plugin,
        "sizes": options.size and _onnx.parse_sizes(options.size),
        "tuning": getattr(options, "tuning", None),
    }
    rules = [rule for rule in options.rules or ["fast"] if rule != "none"]
    return {"rules": rules} | {name: value for name, value in given.items() if value}


def for_calls(options: argparse.Namespace) -> dict[str, Any]:
    """Those, and the function and its inputs: random ones if no flag gives any."""
    inputs = reader(options.input) if options.input else None
    return for_compile(options) | {"inputs": inputs, "function": options.function}


def show(result: Any, options: argparse.Namespace) -> None:
    print(result.to_json().rstrip() if options.json else result)


def reader(texts: Sequence[str]) -> Callable[[Function], list[Any]]:
    return lambda function: [_read(text, function, position) for position, text in enumerate(texts)]


def _read(text: str, function: Function, position: int) -> Any:
    declared = function.signature.inputs[position:] if function.signature else ()
    try:
        if text.startswith("@") or text.endswith(".npy"):
            return np.load(text.removeprefix("@"))
        if text == "random":
            return random_argument(declared[0] if declared else None, position)
        typed = re.fullmatch(r"((?:\d+x)*)([a-z]+\d+)(?:=(.*))?", text, re.DOTALL)
        if typed is None:
            return int(text) if re.fullmatch(r"[-+]?\d+", text) else float(text)
        shape, dtype = [int(size) for size in typed[1].split("x")[:-1]], numpy_type(typed[2])
        if dtype is None:
            raise ValueError(f"there is no element type {typed[2]}")
        if typed[3] == "random":
            return random_argument(Entry(typed[2], dtype, tuple(shape)), position)
        words = re.findall(r"[^\s,\[\]]+", typed[3] or "0")
        values = np.array([(int if dtype.kind in "iub" else float)(word) for word in words], dtype)
        return np.full(shape, values[0]) if len(values) == 1 else values.reshape(shape)
    except (ValueError, OverflowError, OSError, EOFError) as error:
        raise UsageError(f"cannot read --input={text}: {error}") from None
