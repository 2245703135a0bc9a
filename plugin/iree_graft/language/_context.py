"""What the language's functions know about the kernel that is being compiled."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from iree.compiler import ir

from iree_graft.errors import KernelError

if TYPE_CHECKING:
    from iree_graft._target import Target


class Mistake(KernelError):
    """An error in a kernel, before the interpreter has added the line."""


class NotVectorizable(Exception):
    """The body of a `parallel` loop cannot run several iterations at once."""


@dataclass
class Context:
    target: "Target"
    entry: ir.Block
    workgroups: tuple[Any, Any] | None = None  # set by the kernel's grid or parallel loop
    threads: int = 1
    region: str = ""  # "grid" or "parallel" while inside that loop
    depth: int = 0  # of run-time control flow
    touched_result: bool = False  # whether a result was read or written before that loop
    spread: bool = False  # whether each vector lane is one iteration of the parallel loop
    divergent: bool = False  # whether the lanes may be on different sides of an `if`
    allocations: list[tuple[bool, int, ir.Operation]] = field(default_factory=list)  # shared?, bytes, op
    constants: dict[Any, ir.Value] = field(default_factory=dict)


_current: ContextVar[Context | None] = ContextVar("kernel", default=None)


def active() -> Context | None:
    return _current.get()


def current() -> Context:
    if (context := _current.get()) is None:
        raise Mistake("the kernel language works only inside a function that @iree_graft.kernel compiles")
    return context


def target() -> "Target":
    """What the kernel is being compiled for."""
    return current().target


@contextmanager
def entered(context: Context) -> Iterator[None]:
    token = _current.set(context)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def setting(**changes: Any) -> Iterator[None]:
    """Change fields of the context for a block."""
    context = current()
    before = {name: getattr(context, name) for name in changes}
    vars(context).update(changes)
    try:
        yield
    finally:
        vars(context).update(before)


def forbid_spread() -> None:
    """For whatever takes a vector's lanes to be its own, or has effects that each iteration must have."""
    if current().spread:
        raise NotVectorizable
