"""Runs outside programs, and keeps what they build."""

import contextlib
import hashlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from iree.compiler.tools import binaries

from iree_graft import _files
from iree_graft.errors import KernelError, UsageError


class ToolFailed(KernelError):
    """A program exited with an error. The message is what it printed."""


def run(command: Sequence[str | Path], install: str, folder: Path | None = None) -> str:
    """The program's output. `install` says how to get it."""
    environment = os.environ | {"LC_ALL": "C"}  # we read its messages
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=folder, env=environment)
    except OSError as error:
        raise KernelError(f"cannot run {command[0]}: {error.strerror}; {install}") from None
    if done.returncode:
        raise ToolFailed((done.stdout + done.stderr).strip())
    return done.stdout


def linker() -> list[str]:
    return [binaries.find_tool("iree-lld"), "-flavor", "gnu"]


def link(*arguments: str | Path, folder: Path | None = None) -> None:
    run([*linker(), *arguments], "reinstall iree-base-compiler", folder)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:20]


def _folder() -> Path:
    """Where built files stay: in the cache, or else among the temporary files. IREE hands a shell the path as it is."""
    for folder in (_files.cache_folder(), Path(tempfile.gettempdir(), f"iree-graft-{os.getuid()}")):
        if shlex.quote(str(folder)) == str(folder):
            with contextlib.suppress(OSError):
                folder.mkdir(0o700, parents=True, exist_ok=True)
                if folder.lstat().st_uid == os.getuid() and os.access(folder, os.W_OK):
                    return folder
    raise UsageError("C kernels need a folder to stay in; set XDG_CACHE_HOME to a writable path of plain characters")


def is_kept(path: str) -> bool:
    """Whether the file is named after its content, as `keep` names them."""
    return Path(path).is_absolute() and Path(path).is_file() and Path(path).stem == digest(Path(path).read_bytes())


def keep(data: bytes, suffix: str) -> Path:
    """A file with that content. IR refers to it by path, so it outlives a compile that stops at some phase."""
    path = _folder() / (digest(data) + suffix)
    if not is_kept(str(path)):
        with _files.replacing(path) as file:
            file.write(data)
            os.fchmod(file.fileno(), 0o755 if suffix == ".sh" else 0o644)
    return path


def script(command: Sequence[str]) -> Path:
    """A program at a plain path that runs the command, with its own arguments after those."""
    return keep(os.fsencode(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'), ".sh")
