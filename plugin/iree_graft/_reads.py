"""The files that a compile reads, for depfiles and for the cache."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

Stamp = tuple[int, ...]

_found: ContextVar[dict[Path, Stamp] | None] = ContextVar("reads", default=None)


def stamp(path: Path) -> Stamp:
    """It differs once the file has been written or replaced. Empty if there is no such regular file."""
    if not os.path.isfile(path):  # noqa: PTH113 (it never raises)
        return ()
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def note(path: str | os.PathLike[str]) -> None:
    """Call it before the file is read."""
    if (found := _found.get()) is not None and (file := Path(path).absolute()) not in found:
        found[file] = stamp(file)


@contextmanager
def recording(files: Iterable[Path] = ()) -> Iterator[dict[Path, Stamp]]:
    found = {file.absolute(): stamp(file) for file in files}
    token = _found.set(found)
    try:
        yield found
    finally:
        _found.reset(token)


def watch_python() -> None:
    """From now on note each file that Python code opens to read, such as a rule's table. It cannot be undone."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int) and arguments[2] & os.O_ACCMODE == os.O_RDONLY:
            note(os.fsdecode(arguments[0]))

    sys.addaudithook(hook)


def note_depfile(text: str, folder: Path) -> None:
    """Note the prerequisites in a depfile from a C compiler that ran in `folder`."""
    for word in re.findall(r"(?:\\[ #]|\S)+", text.replace("\\\n", " ").partition(": ")[2]):
        note(folder / re.sub(r"\\([ #])|\$(\$)", r"\1\2", word))


def depfile(target: str, files: Iterable[Path]) -> bytes:
    """As Make, Ninja and CMake read it. Python's own library and the kernel's made-up files are left out."""
    own = f"{Path(os.__file__).parent}/"
    modules = (vars(module).get("__file__") for module in list(sys.modules.values()) if hasattr(module, "__dict__"))
    names = {*map(str, files), *(name for name in modules if isinstance(name, str))}
    names = {name for name in names if not name.startswith(own) or "-packages/" in name}
    kept = (name for name in names if not name.startswith(("/proc/", "/sys/")) and not name.endswith(".pyc"))
    words = [re.sub(r"[ #]", r"\\\g<0>", name).replace("$", "$$") for name in (target, *sorted(filter(_exists, kept)))]
    return os.fsencode(" \\\n  ".join([f"{words[0]}:", *words[1:]]) + "\n")


def _exists(name: str) -> bool:
    return bool(stamp(Path(name)))
