"""`fast` on the CPU beside ONNX Runtime and stock IREE: whole models, single ops and odd shapes.

`build` fetches and compiles what is missing or out of date. `time` measures the rows that have no figures for those
modules yet, so an interrupted run goes on where it stopped; it needs a quiet machine. `table` prints markdown.
"""

import argparse
import fnmatch
import functools
import json
import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "OPENBLAS_NUM_THREADS"):  # they would hold OpenBLAS back
    os.environ.pop(setting, None)

import builds  # noqa: E402
import numpy as np  # noqa: E402
import tables  # noqa: E402
from cases import CASES, Case, work  # noqa: E402

import iree_graft as gr  # noqa: E402

STAGES = ("build", "time", "table")
_SLOW = 1.0  # seconds; an engine that takes longer is timed by one call


def _figures_path(case: Case, ours: str) -> Path:
    return builds.BUILT / f"{case.name}.{ours}.figures"


def _work(case: Case) -> list[int]:
    if not (path := builds.BUILT / f"{case.name}.work").exists():
        path.write_text(json.dumps(work(case.onnx(), case.inputs())))
    return json.loads(path.read_text())


def build(case: Case, ours: str) -> None:
    for engine in (*case.recipes, ours):
        cost = builds.build(case, engine)
        outcome = f"failed: {cost['error']}" if "error" in cost else f"{cost['seconds']:.1f} s"
        print(f"{case.name}, {engine}: {outcome[:200]}".partition("\n")[0], file=sys.stderr)
    _work(case)


def limits() -> tuple[float, float]:
    """The FLOPs and the bytes that this machine does in a millisecond, by NumPy's BLAS."""
    matrix = np.ones((4096, 4096), np.float32)
    square = matrix[:2048, :2048].copy()
    times = gr.in_turns({"flops": lambda: square @ square, "bytes": lambda: matrix @ matrix[0]}, rounds=4)
    return 2 * 2048**3 / times["flops"], matrix.nbytes / times["bytes"]


def measure(name: str, ours: str, rounds: int) -> dict:
    """Each engine's milliseconds, and its largest difference from ONNX Runtime over the largest output."""
    import onnxruntime

    (case,) = (case for case in CASES if case.name == name)
    inputs = [gr.empty(array.shape, array.dtype) for array in case.inputs()]
    for aligned, array in zip(inputs, case.inputs(), strict=True):
        aligned[...] = array
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(case.onnx(), options)
    feed = {spec.name: array for spec, array in zip(session.get_inputs(), inputs, strict=True)}
    (reference,) = session.run(None, feed)
    engines, times, errors = {"onnxruntime": functools.partial(session.run, None, feed)}, {}, {}
    for engine in (ours, *case.recipes):
        if "error" not in builds.cost(case, engine):
            call = functools.partial(gr.load(builds.module_path(case, engine), device="cpu"), *inputs)
            start = time.perf_counter()
            result = call()
            if (seconds := time.perf_counter() - start) > _SLOW and engine != ours:
                times[engine] = seconds * 1e3
            else:
                engines[engine] = call
            errors[engine] = float(np.abs(result - reference).max() / np.abs(reference).max())
    traffic = sum(array.nbytes for array in (*inputs, reference))
    return {"times": times | gr.in_turns(engines, rounds), "errors": errors, "traffic": traffic}


def time_rows(cases: list[Case], ours: str, rounds: int, again: bool) -> None:
    machine = functools.cache(limits)
    for case in cases:
        costs = {engine: builds.cost(case, engine) for engine in (ours, *case.recipes)}
        if None in costs.values():
            raise SystemExit(f"{case.name} is not built: run the `build` stage")
        path = _figures_path(case, ours)
        if not again and path.exists() and json.loads(path.read_text())["costs"] == costs:
            continue
        (flop_rate, byte_rate), (flops, weights) = machine(), _work(case)
        # A process for each row, so that no engine's threads or memory outlive it.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            figures = pool.submit(measure, case.name, ours, rounds).result()
        floor = max(flops / flop_rate, (weights + figures.pop("traffic")) / byte_rate)
        path.write_text(json.dumps(figures | {"costs": costs, "floor": floor, "limits": machine()}))
        print(case.name, *(f"{engine} {ms:.3f}" for engine, ms in figures["times"].items()), file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stage", nargs="?", choices=STAGES, help="by default, all three")
    groups = ", ".join(dict.fromkeys(case.group for case in CASES))
    parser.add_argument("--rows", nargs="+", default=["*"], help=f"names, patterns such as 'vit*', or: {groups}")
    parser.add_argument("--rounds", type=int, default=5, help="turns for each engine")
    parser.add_argument("--again", action="store_true", help="time the rows even if they have figures")
    parser.add_argument("--python", action="store_true", help="compile by iree_graft.compile, not the plugin flag")
    parser.add_argument("--chart", type=Path, help="write the models' chart to this SVG file")
    options = parser.parse_args()

    def chosen(pattern: str) -> list[Case]:
        return [case for case in CASES if case.group == pattern or fnmatch.fnmatch(case.name, pattern)]

    for pattern in options.rows:
        if not chosen(pattern):
            parser.error(f"no row is named '{pattern}'; the rows are {', '.join(case.name for case in CASES)}")
    cases = [case for case in CASES if any(case in chosen(pattern) for pattern in options.rows)]
    ours, stages = "python" if options.python else "fast", [options.stage] if options.stage else STAGES
    for case in cases if "build" in stages else ():
        build(case, ours)
    if "time" in stages:
        time_rows(cases, ours, options.rounds, options.again)
    if "table" in stages:
        paths = {case: _figures_path(case, ours) for case in cases}
        rows = [tables.Row(case, ours, **json.loads(path.read_text())) for case, path in paths.items() if path.exists()]
        if not rows:
            raise SystemExit("there are no figures: run the `time` stage")
        print(tables.markdown(rows))
        if options.chart:
            options.chart.write_text(tables.chart(rows))
        if wrong := [row.case.name for row in rows if not row.is_right(ours)]:
            raise SystemExit(f"wrong results, or none: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
