"""What the plugin adds to a compile that rewrites nothing, and what a call from Python costs."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from commands import PLUGIN, run
from iree import runtime

import iree_graft as gr

PROGRAM = """func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = arith.addf %x, %x : tensor<4xf32>
  return %y : tensor<4xf32>
}"""


def main(folder: Path) -> None:
    (folder / "model.mlir").write_text(PROGRAM)
    stock = functools.partial(run, "iree-compile", "model.mlir", "-o", "m.vmfb", *gr.devices()[0].flags, folder=folder)
    times = gr.in_turns({"stock": stock, "graft": functools.partial(stock, *PLUGIN)}, rounds=10)
    print(f"compile: stock {times['stock']:.0f} ms, with the plugin {times['graft'] - times['stock']:.0f} ms more")

    x, ours = np.ones(4, np.float32), gr.load(folder / "m.vmfb").main
    theirs = runtime.load_vm_flatbuffer_file(str(folder / "m.vmfb"), driver="local-task").main
    own = gr.compile(PROGRAM).main
    engines = {"after gr.compile": lambda: own(x), "a stock module after gr.load": lambda: ours(x)}
    for name, time in gr.in_turns(engines | {"iree.runtime's wrapper": lambda: theirs(x).to_host()}).items():
        print(f"tiny call, {name}: {time * 1e3:.0f} us")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
