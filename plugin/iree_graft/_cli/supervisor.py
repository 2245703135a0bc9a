"""Turns a crash in native code, IREE's or a kernel's, into a message and exit status 1."""

import ctypes
import os
import signal
import sys

from iree_graft.errors import UsageError

_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGTRAP)
_PR_SET_PDEATHSIG = 1


def watch(program: str) -> None:
    """Return in a child process, and end this one as the child ends. Call it before any thread starts."""
    parent = os.getpid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it came ignored, there would be no status to wait for
    if not (child := os.fork()):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # whatever ends the parent ends the work
        if os.getppid() != parent:
            os._exit(1)
        return
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if -status in _CRASHES:
        print(f"{program}: error: {_cause(-status)}", file=sys.stderr, flush=True)
        status = 1
    elif status < 0:
        os.kill(parent, -status)
    os._exit(status)


def _cause(number: int) -> str:
    from iree_graft import _stock

    try:
        _stock.check_targets(sys.argv)
    except UsageError as error:
        return str(error)
    return (
        f"native code crashed ({signal.strsignal(number)}): IREE, on a model or flag that it fails to check, "
        "or a C kernel. --mlir-print-ir-before-all shows how far a compile gets."
    )
