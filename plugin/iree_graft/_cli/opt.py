"""`graft-opt`, which is also what `iree-opt` becomes when it loads the plugin."""

from collections.abc import Sequence
from typing import NoReturn

from iree_graft._cli import arguments
from iree_graft._cli.main import run_command

# The flags that iree-opt's own main() acts on, and whether each needs a value.
_MAIN_FLAGS = {
    "o": True,
    "p": True,
    "pass-pipeline": True,
    "allow-unregistered-dialect": False,
    "dump-pass-pipeline": False,
    "emit-bytecode": False,
    "emit-bytecode-version": True,
    "mlir-print-ir-after": True,
    "mlir-print-ir-before": True,
    "output-split-marker": True,
    "split-input-file": False,
    "verify-diagnostics": False,
    "verify-each": False,
}


def _run(words: Sequence[str]) -> int:
    words = arguments.expand_files(words)
    names = [arguments.split_flag(word)[0] for word in words]
    passes = {name: False for name in names if name.startswith("graft-") and name not in arguments.GRAFT_FLAGS}
    line = arguments.parse(words, _MAIN_FLAGS | passes)  # before IREE starts, which is when it loads plugins
    from iree_graft._cli import opt_run

    return opt_run.main(words, line)


def main() -> NoReturn:
    run_command("graft-opt", _run)
