"""What a pattern's dims and type variables stand for, while its replacement or its reference runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_names: ContextVar[Mapping[Any, Any] | None] = ContextVar("bound", default=None)


def lookup(key: Any, default: Any) -> Any:
    """`key` is a dim's name, or a type variable."""
    return bound().get(key, default)


def element(dtype: Any) -> Any:
    """An element type as users write it."""
    return lookup(dtype, dtype)


def bound() -> Mapping[Any, Any]:
    return _names.get() or {}


@contextmanager
def binding(names: Mapping[Any, Any]) -> Iterator[None]:
    token = _names.set(names)
    try:
        yield
    finally:
        _names.reset(token)
