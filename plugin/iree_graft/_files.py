"""Writes output files whole or not at all, and says where ours are kept."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from iree_graft.errors import UsageError


def cache_folder() -> Path:
    home = os.path.expanduser("~")  # noqa: PTH111 (it never raises, even for a user with no home)
    return Path(os.environ.get("XDG_CACHE_HOME") or f"{home}/.cache", "iree-graft").absolute()


def real(path: str | os.PathLike[str]) -> Path:
    """As `Path.resolve`, which before Python 3.13 raises a RuntimeError for a loop of links."""
    return Path(os.path.realpath(path))


def _is_special(path: Path) -> bool:
    """Renaming would put a file in the place of a device, a pipe or an open descriptor."""
    return (path.exists() and not path.is_file()) or str(path).startswith(("/dev/fd/", "/dev/std", "/proc/"))


def check_writable(name: str) -> None:
    """Fail now, and not after a long compile."""
    path = Path(name)
    if path.is_dir() or not (name == "-" or _is_special(path) or os.access(real(path).parent, os.W_OK)):
        raise UsageError(f"cannot write {path}: {'it is a folder' if path.is_dir() else 'no such writable folder'}")


@contextmanager
def replacing(name: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the name only if the block succeeds. "-" is standard output."""
    if name == "-":
        yield sys.stdout.buffer
        return
    path = Path(name)
    in_place = _is_special(path)
    final = path if in_place else real(path)
    draft = path if in_place else final.with_name(f".graft-{os.urandom(6).hex()}.tmp")
    try:
        file = draft.open("wb")
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    try:
        with file:
            yield file
        if not in_place:
            draft.replace(final)
    finally:
        if not in_place:
            draft.unlink(missing_ok=True)
