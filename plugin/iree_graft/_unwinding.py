"""Keeps device buffers out of tracebacks.

IREE's buffers do not hold their device, and freeing one after it crashes. A traceback would keep them in our frames,
to be freed at any later time and in any order. Clearing a frame leaves its closure, so no buffer may be in one.
"""

import contextlib
import functools
import traceback
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def frees_buffers(method: Callable[P, R]) -> Callable[P, R]:
    """For a method whose object holds the device, and which is given no bare buffer."""

    @functools.wraps(method)
    def guarded(*arguments: P.args, **named: P.kwargs) -> R:
        try:
            return method(*arguments, **named)
        except BaseException as error:
            _clear(error)
            raise

    return guarded


def _clear(error: BaseException | None) -> None:
    while error is not None:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__", "").startswith("iree_graft."):  # a host kernel's stay, for a debugger
                with contextlib.suppress(RuntimeError):  # it is still running
                    frame.clear()
        error = error.__context__
