"""Lets Ctrl-C end the wait for IREE, which has no way to be stopped and keeps Python's signal handlers from running."""

import atexit
import ctypes
import signal
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

_abandoned: list["Worker"] = []


class Worker:
    """Makes long native calls. One that its caller no longer waits for runs on to its end, and is then tidied up."""

    def __init__(self) -> None:
        self._idle = threading.Event()
        self._idle.set()
        self._pending: list[Callable[[], None]] = []

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        if threading.current_thread() is not threading.main_thread() or not callable(signal.getsignal(signal.SIGINT)):
            return function(*arguments)
        results: list[T] = []
        errors: list[BaseException] = []

        def work() -> None:
            try:
                results.append(function(*arguments))
            except BaseException as error:
                errors.append(error)
            finally:
                self._idle.set()

        self._idle.clear()
        try:
            threading.Thread(target=work, daemon=True).start()
            while not self._idle.wait(0.1):  # the signal may have gone to another thread
                pass
        except BaseException:
            _abandoned.append(self)
            raise
        if errors:
            raise errors.pop()
        return results[0]

    def when_idle(self, action: Callable[[], None]) -> None:
        """Do it now, or else in a later `tidy`."""
        if self in _abandoned:
            self._pending.append(action)
        else:
            action()


def tidy() -> None:
    """Free what the abandoned calls that have ended were using."""
    if threading.current_thread() is threading.main_thread():
        for worker in [worker for worker in _abandoned if worker._idle.is_set()]:
            _abandoned.remove(worker)
            while worker._pending:
                worker._pending.pop(0)()


@atexit.register
def _skip_destructors() -> None:
    """LLVM's static destructors would pull its state from under a call that still runs. Python's own exit is whole."""
    if any(not worker._idle.is_set() for worker in _abandoned):
        libc = ctypes.CDLL(None)
        libc.on_exit(libc._exit, None)
        libc["__cxa_atexit"](libc.fflush, None, None)
