"""Runs the command-line tools of this Python environment, as a user would."""

import shlex
import subprocess
import sysconfig
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import iree_graft as gr

PLUGIN = (f"--iree-load-plugin={gr.plugin_path()}", "--graft-rules=fast")


def run(tool: str, *arguments: str, folder: Path, show: bool = False) -> float:
    """Returns the seconds that it took."""
    if show:
        print("$", shlex.join([tool, *arguments]).replace(gr.plugin_path(), '"$(graft plugin-path)"'), flush=True)
    start = time.perf_counter()
    command = [Path(sysconfig.get_path("scripts"), tool), *arguments]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def run_module(
    name: str,
    function: str,
    device: str,
    inputs: list[np.ndarray],
    folder: Path,
    show: bool = False,
    tool: Sequence[str] = ("iree-run-module",),
) -> np.ndarray:
    """The result from the stock runtime, with nothing of ours loaded."""
    flags = [f"--module={name}", f"--device={device}", f"--function={function}", "--output=@y.npy"]
    for number, array in enumerate(inputs):
        np.save(folder / f"x{number}.npy", array)
        flags.append(f"--input=@x{number}.npy")
    run(*tool, *flags, folder=folder, show=show)
    return np.load(folder / "y.npy")


def relative_error(result: np.ndarray, reference: np.ndarray) -> float:
    """The largest difference, over the largest output. Ends the run unless it is within 1e-4."""
    error = float(np.abs(result - reference).max() / np.abs(reference).max())
    if not error <= 1e-4:
        raise SystemExit(f"the result is wrong: it differs by {error:.1e} of the largest output")
    return error
