"""Shows what a long compile is doing, on a terminal."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE = 1.0  # seconds before anything shows
_ERASE = "\r\x1b[K"
_doing: dict[int, str] = {}  # by thread


def announce(activity: str) -> None:
    """Say what this thread's compile does from now on."""
    if (thread := threading.get_ident()) in _doing:
        _doing[thread] = activity


@contextmanager
def shown() -> Iterator[None]:
    """Keep one line of standard error up to date. The cursor rests at its start, so messages overwrite it."""
    stream, thread = sys.stderr, threading.get_ident()
    if _doing or stream is None or not stream.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    start, done = time.monotonic(), threading.Event()

    def show() -> None:
        if done.wait(_PATIENCE):
            return
        while not done.is_set():
            print(
                f"{_ERASE}graft: {_doing[thread]} ({time.monotonic() - start:.0f} s)", end="\r", file=stream, flush=True
            )
            done.wait(0.25)
        print(_ERASE, end="", file=stream, flush=True)

    _doing[thread] = "reading the model"
    display = threading.Thread(target=show, daemon=True)
    display.start()
    try:
        yield
    finally:
        done.set()
        display.join()
        del _doing[thread]
