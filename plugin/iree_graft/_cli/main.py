"""The `graft` command. Each subcommand imports only what it needs, since the plugin flag pays for every import."""

import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from iree_graft._cli import supervisor
from iree_graft.errors import GraftError, UsageError

_USAGE = """\
usage: graft COMMAND ...

  plugin-path   print the library to give to --iree-load-plugin
  compile       iree-compile with the plugin loaded
  run           compile or load a model, and call it
  explain       say what the rules matched and missed, and where the time goes
  verify        check rules against their patterns, or a model against stock IREE
  bench         time a model with and without the rules
  tune          search the tunable parameters of a model's kernels
  export        write PDL rules as a spec for stock IREE
  devices       list the devices that can run a model

`graft COMMAND --help` says more."""

# The flags that iree-compile's own main() acts on, and whether each needs a value.
_MAIN_FLAGS = {
    "o": True,
    "output-format": True,
    "compile-mode": True,
    "compile-from": True,
    "compile-to": True,
    "dump-compilation-phases-to": True,
    "emit-mlir-bytecode": False,
    "emit-mlir-bytecode-version": True,
    "remarks-filter": True,
    "remarks-output-file": True,
    "split-input-file": False,
    "verify": False,
}


def plugin_path() -> str:
    """The library to give to `--iree-load-plugin`."""
    from pathlib import Path

    import iree_graft

    for folder in iree_graft.__path__:  # an editable install has two
        if (library := Path(folder, "libiree_graft_loader.so")).is_file():
            return str(library)
    raise UsageError("the plugin's library was not built; install iree-graft with pip")


def _dispatch(arguments: Sequence[str]) -> int:
    command, rest = (arguments[0], arguments[1:]) if arguments else ("", [])
    if command == "compile":
        from iree_graft._cli.arguments import parse

        gc.disable()  # collecting what the imports make would cost a tenth of our start-up
        line = parse(rest, _MAIN_FLAGS)  # before IREE starts, which is when it loads plugins
        from iree_graft._cli import compile

        gc.freeze()
        gc.enable()
        return compile.main(line)
    if command in ("run", "explain", "verify", "bench", "tune", "export", "devices"):
        return importlib.import_module(f"iree_graft._cli.{command}").main(rest)
    if command == "plugin-path":
        print("usage: graft plugin-path" if rest else plugin_path())
        return int(bool(set(rest) - {"-h", "--help"}))
    if command in ("-h", "--help"):
        print(_USAGE)
        return 0
    raise UsageError(f"unknown command '{command}'\n{_USAGE}" if command else f"no command\n{_USAGE}")


def run_command(program: str, command: Callable[[Sequence[str]], int]) -> NoReturn:
    """Run a command on the process's arguments, and exit: with 1 and one message if it fails."""
    # Python would hold these back until IREE returns.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    supervisor.watch(program)
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or NumPy's threads spin while we start
    try:
        status = command(sys.argv[1:])
    except (GraftError, OSError) as error:
        print(f"{program}: error: {error}", file=sys.stderr)
        status = 1
    except SystemExit as stop:  # argparse ends with 2
        status = int(bool(stop.code))
    sys.exit(status)


def main() -> NoReturn:
    run_command("graft", _dispatch)
