"""`graft run`: compile or load a model, and call it."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import iree_graft as gr
from iree_graft import _files
from iree_graft._cli.options import archives, for_compile, make_parser, parse, reader
from iree_graft._subject import as_arrays, entry_point
from iree_graft.errors import UsageError


def main(arguments: Sequence[str]) -> int:
    parser = make_parser("run", "Compile or load a model, and call it.")
    parser.add_argument("model", help="a .vmfb, .mlir, .mlirbc or .onnx file")
    parser.add_argument("--output", action="append", default=[], metavar="FILE.npy", help="save the next result")
    parser.add_argument("--report", action="store_true", help="print what matched, to standard error")
    options = parse(parser, arguments)
    module = _open(options)
    if options.report:
        print(module.report, file=sys.stderr)
    function = entry_point(module, options.function)
    results = as_arrays(function(*reader(options.input)(function)))
    if (wanted := len(options.output)) > len(results):
        raise UsageError(f"{function.name} has {len(results)} result(s), and --output is given {wanted} times")
    for position, result in enumerate(results):
        if position < wanted:
            with _files.replacing(options.output[position].removeprefix("@")) as file:
                np.save(file, result)
        else:
            print(f"result {position}: {result.dtype}{list(result.shape)}\n{result}")
    return 0


def _open(options: argparse.Namespace) -> gr.Module:
    if Path(options.model).suffix.lower() != ".vmfb":
        return gr.compile(Path(options.model), **for_compile(options))
    if any((options.rules, options.kernels, options.flags, options.phase, options.size, options.tuning)):
        raise UsageError(f"{options.model} is already compiled, so it takes no --rules or other flags for a compile")
    device = options.device or options.target
    return gr.load(options.model, device=device, parameters=archives(options), plugins=options.plugin)
