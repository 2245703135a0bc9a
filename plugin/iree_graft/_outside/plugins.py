"""Run-time plugins: the libraries that give a module its imports.

IREE takes plugins from a process-wide flag that can only grow, and does not say which import it lacks. So the flag
names only a relay, several times. Each time, the relay answers as one of the new driver's plugins, or as the
recorder: a plugin that is asked last, has nothing, and notes what is still missing.
"""

import ctypes
import functools
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from iree_graft.errors import UsageError

_QUERY = "iree_hal_executable_plugin_query"
_VERSION = 1
_NOT_FOUND = 5

missing = threading.local()  # `names`: what the last executable that this thread loaded did not get


class _Header(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32),
        ("name", c_char_p),
        ("description", c_char_p),
        ("features", c_uint32),
        ("sanitizer", c_uint32),
        ("reserved", c_uint64 * 8),
    )


class _Request(ctypes.Structure):
    _fields_ = (
        ("count", c_size_t),
        ("names", POINTER(c_char_p)),
        ("functions", POINTER(c_void_p)),
        ("contexts", POINTER(c_void_p)),
    )


def checked(paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]]) -> tuple[int, ...]:
    """The address of each plugin's table of functions."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    return tuple(_open(Path(path).absolute()) for path in listed)


def _open(path: Path) -> int:
    try:
        library = ctypes.CDLL(str(path))  # never unloaded
    except OSError as error:
        raise UsageError(f"cannot load the plugin {path}: {error}") from None
    if not hasattr(library, _QUERY):
        raise UsageError(f"{path} is not a run-time plugin: it has no {_QUERY}. Plain C functions go in as kernels")
    query = library[_QUERY]
    query.restype = c_void_p
    if not (table := query(_VERSION, None)):
        raise UsageError(f"the plugin {path} is for a newer IREE runtime")
    return table


def _record(_: int, request: Any, resolution: Any) -> int:
    asked = request.contents
    names = [asked.names[n].decode(errors="replace") for n in range(asked.count) if not asked.functions[n]]
    missing.names = [name for name in names if not name.startswith("?")]
    resolution[0] = len(names) > len(missing.names)  # an optional import is missing
    return _NOT_FOUND if missing.names else 0


def _address(function: Any) -> int:
    return ctypes.cast(function, c_void_p).value or 0


class _Relay:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.slots = 0
        self.answers: list[int] = []
        self._header = _Header(_VERSION, b"iree-graft", b"notes missing imports")
        self._load = CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_void_p, c_void_p)(lambda *_: 0)
        self._resolve = CFUNCTYPE(c_void_p, c_void_p, POINTER(_Request), POINTER(c_uint32))(_record)
        unload = ctypes.CDLL(None).getpid  # does nothing, and can be called once Python has shut down
        self._table = (c_void_p * 4)(
            ctypes.addressof(self._header), *map(_address, (self._load, unload, self._resolve))
        )
        self.recorder = ctypes.addressof(self._table)
        self._query = CFUNCTYPE(c_void_p, c_uint32, c_void_p)(
            lambda *_: self.answers.pop() if self.answers else self.recorder
        )
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # drivers outlive this module's globals
        self.path = _export(_address(self._query))


def _export(address: int) -> str:
    """The name of a loaded library whose only symbol, the plugin entry point, is at `address`."""
    from iree.compiler import _mlir_libs

    from iree_graft._outside import tools

    native = Path(_mlir_libs.__path__[0], "libIREECompiler.so")  # the linker takes the architecture from an input
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/relay.so"
        tools.link("-shared", f"--defsym={_QUERY}={address:#x}", "--as-needed", native, "-o", path)
        ctypes.CDLL(path)  # from now on the name is found without the file
    return path


@functools.cache
def _relay() -> _Relay:
    return _Relay()


@contextmanager
def offered(plugins: Sequence[int], add_flag: Callable[[str], None]) -> Iterator[None]:
    """The driver that is made in this block gets these plugins and no others. The first is asked first."""
    relay = _relay()
    with relay.lock:
        while relay.slots <= len(plugins):
            add_flag(f"--executable_plugin={relay.path}")
            relay.slots += 1
        relay.answers = [*plugins, *[relay.recorder] * (relay.slots - len(plugins))]
        try:
            yield
        finally:
            relay.answers = []
