"""Writes output files whole or not at all."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from iree_graft.errors import UsageError


@contextmanager
def replacing(name: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the name only if the block succeeds. "-" is standard output."""
    if name == "-":
        yield sys.stdout.buffer
        return
    path = Path(name)
    # Renaming would put a file in the place of a device, a pipe or an open descriptor.
    in_place = (path.exists() and not path.is_file()) or str(path).startswith(("/dev/fd/", "/dev/std", "/proc/"))
    final = path if in_place else path.resolve()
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
