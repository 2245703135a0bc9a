"""Says where things are, in IR and in users' Python."""

import linecache
import sysconfig
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from iree.compiler import ir

_NOT_THE_USERS = (
    f"{Path(__file__).parent}/",
    f"{Path(ir.__file__).parent}/",
    "<frozen ",
)


def describe(location: ir.Location) -> str:
    """`file:line:column` where the location has one, else its name."""
    if isinstance(location, ir.FileLineColLoc):
        return f"{location.filename}:{location.start_line}:{location.start_col}"
    if isinstance(location, ir.CallSiteLoc):
        return describe(location.callee)
    if isinstance(location, ir.FusedLoc) and location.locations:
        return describe(location.locations[0])
    if isinstance(location, ir.NameLoc):
        return location.name_str if isinstance(location.child_loc, ir.UnknownLoc) else describe(location.child_loc)
    return "an unknown location"


def definition(function: Callable[..., Any]) -> str:
    """`file:line` of a function."""
    code = getattr(function, "__code__", None)
    return f"{code.co_filename}:{code.co_firstlineno}" if code else repr(function)


def quote(file: str, line: int) -> str:
    """The source line, as a paragraph to append to a message."""
    text = linecache.getline(file, line).strip()
    return f"\n    {text}" if text else ""


def is_users(file: str) -> bool:
    standard = file.startswith(sysconfig.get_path("stdlib")) and "-packages/" not in file
    return not standard and not file.startswith(_NOT_THE_USERS)


def blame(error: BaseException) -> tuple[str, int] | None:
    """The innermost line of users' code that the exception passed through."""
    frames = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    return next((frame for frame in reversed(frames) if is_users(frame[0])), None)
