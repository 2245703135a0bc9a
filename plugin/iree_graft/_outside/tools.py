"""Runs outside programs, and keeps what they build."""

import hashlib
import os
import shlex
import subprocess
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


def keep(data: bytes, suffix: str) -> Path:
    """A file with that content. IR refers to it by path, so it outlives a compile that stops at some phase."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "iree-graft").absolute()
    if shlex.quote(str(folder)) != str(folder):  # IREE hands the path to a shell as it is
        raise UsageError(f"IREE cannot link files in {folder}; set XDG_CACHE_HOME to a path of plain characters")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot create {folder}: {error.strerror}; set XDG_CACHE_HOME") from None
    path = folder / (digest(data) + suffix)
    if not path.exists():
        with _files.replacing(path) as file:
            file.write(data)
            os.fchmod(file.fileno(), 0o755 if suffix == ".sh" else 0o644)
    return path
