"""One file for each compiled module. Files appear by renaming, so readers need no lock and a kill tears nothing."""

import contextlib
import os
import pickle
import struct
import time
import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iree_graft import _files
from iree_graft._module import empty
from iree_graft.errors import UsageError

LIMIT = "GRAFT_CACHE_MB"
_DEFAULT_MB = 4096
_PREFIX = struct.Struct("<QI")  # the length of the notes, and a checksum of the notes and the module
_OLDEST_DRAFT = 3600  # seconds; an older one's writer was killed


def limit() -> int:
    """In bytes. 0 turns the cache off."""
    text = os.environ.get(LIMIT) or str(_DEFAULT_MB)
    if not text.isdecimal():
        raise UsageError(f"{LIMIT} is a whole number of megabytes, not '{text}'")
    return int(text) << 20


def get(key: str) -> tuple[Any, NDArray[np.uint8]] | None:
    """What `put` was given, unless it is gone or damaged."""
    try:
        with (_files.cache_folder() / "modules" / key).open("rb") as file:
            length, checksum = _PREFIX.unpack(file.read(_PREFIX.size))
            if (size := os.fstat(file.fileno()).st_size - _PREFIX.size - length) < 0:
                return None
            notes, data = file.read(length), empty(size, np.uint8)
            file.readinto(data.data)
            with contextlib.suppress(OSError):  # a read-only cache still serves
                os.utime(file.fileno())
    except (OSError, struct.error):
        return None
    # Whoever can write here can already run code, through the module.
    return (pickle.loads(notes), data) if zlib.crc32(data.data, zlib.crc32(notes)) == checksum else None


def put(key: str, notes: Any, data: NDArray[np.uint8]) -> None:
    """Keep it if there is room, dropping what was used longest ago. A full or read-only disk is no error."""
    folder, pickled = _files.cache_folder() / "modules", pickle.dumps(notes)
    if _PREFIX.size + len(pickled) + data.nbytes > limit():
        return
    with contextlib.suppress(OSError, UsageError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with _files.replacing(folder / key) as file:
            file.write(_PREFIX.pack(len(pickled), zlib.crc32(data.data, zlib.crc32(pickled))) + pickled)
            file.write(data.data)
    _trim(os.fspath(folder))


def _trim(folder: str) -> None:
    found = []
    with contextlib.suppress(OSError):
        for entry in os.scandir(folder):
            with contextlib.suppress(OSError):  # another process trims too
                found.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    room = limit()
    for used, size, path in sorted(found, reverse=True):
        is_draft = path.endswith(".tmp")
        room -= 0 if is_draft else size
        if time.time() - used > _OLDEST_DRAFT if is_draft else room < 0:
            with contextlib.suppress(OSError):
                os.unlink(path)  # noqa: PTH108
