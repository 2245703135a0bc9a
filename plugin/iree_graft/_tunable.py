"""Tunable parameters, and the files that give them their values."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, TypeAlias, TypeVar

from iree_graft import _files, _scope
from iree_graft._report import Choice
from iree_graft.errors import UsageError

V = TypeVar("V")
Site: TypeAlias = tuple[str, str]  # a target, and a kernel or rule at one signature
TuningSpec: TypeAlias = "str | os.PathLike[str] | Tuning | None"

_FORMAT, _VERSION = "iree-graft tuning", 1


@dataclass(frozen=True)
class Tunable:
    choices: tuple[Any, ...]


def tunable(*choices: V) -> V:
    """The default of a kernel's compile-time parameter: the first choice, or the one that `graft tune` found."""
    return Tunable(_checked(choices))  # type: ignore[return-value]


def choose(name: str, choices: Sequence[V], **key: object) -> V:
    """In a rule: the first choice, or the one that `graft tune` found. Each `key`, such as K=K, is tuned by itself."""
    return _choose(_signature(name, key), name, _checked(choices))


def resolve(kernel: str, arguments: dict[str, Any], sizes: Mapping[Any, Any], types: Mapping[Any, Any]) -> None:
    """Replace the tunable arguments of one call by their values."""
    for name, argument in arguments.items():
        if isinstance(argument, Tunable):
            key = {dim.name: size for dim, size in sizes.items()} | {var.__name__: t for var, t in types.items()}
            arguments[name] = _choose(_signature(kernel, key), name, argument.choices)


def _signature(name: str, key: Mapping[str, object]) -> str:
    def text(value: object) -> str:
        if isinstance(value, tuple | list):
            return "x".join(map(text, value))
        return str(value if isinstance(value, int | float | str | None) else getattr(value, "name", "?"))

    return f"{name}({', '.join(f'{part}={text(key[part])}' for part in sorted(key))})"


def _checked(choices: Sequence[V]) -> tuple[V, ...]:
    try:
        texts = {json.dumps(choice, allow_nan=False) for choice in choices}
    except (TypeError, ValueError):
        raise TypeError(f"tunable choices are numbers, strings, None or tuples of those, not {choices!r}") from None
    if not texts or len(texts) < len(choices):
        raise TypeError(f"a tunable needs one or more different choices, not {choices!r}")
    return tuple(choices)


def _choose(signature: str, name: str, choices: tuple[V, ...]) -> V:
    scope = _scope.current("a tunable")
    target = scope.find_target()
    site = (f"{target.kind} {target.arch} {target.vector_bytes * 8}-bit", signature)
    tuning = current()
    stored = tuning.values.get(site, {})
    value = choices[0]
    if name in stored:
        if not (same := [choice for choice in choices if json.dumps(choice) == json.dumps(stored[name])]):
            raise UsageError(f"{tuning.origin} gives {signature} {name}={stored[name]}, not one of {list(choices)}")
        value = same[0]
    entry = Choice(*site, name, list(choices), value, name in stored)

    def record() -> None:
        if entry not in scope.report.choices:
            scope.report.choices.append(entry)
            if tuning.origin and not entry.is_tuned:
                scope.report.notes.append(f"{tuning.origin} has no {name} for {signature} on {site[0]}")

    scope.on_commit(record)
    return value


@dataclass(frozen=True)
class Tuning:
    """Values for tunable parameters: what `graft tune` writes, and `--graft-tuning` reads."""

    values: Mapping[Site, Mapping[str, Any]] = field(default_factory=dict)
    origin: str = field(default="", compare=False)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        try:
            data = json.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot read the tuning file {path}: {getattr(error, 'strerror', error)}") from None
        if not isinstance(data, dict) or data.get("format") != _FORMAT:
            raise UsageError(f"{path} is not a file that `graft tune` wrote")
        if data.get("version") != _VERSION:
            raise UsageError(f"{path} has version {data.get('version')}, and only {_VERSION} can be read; tune again")
        try:
            targets = data["targets"].items()
            values = {(target, site): {**chosen} for target, sites in targets for site, chosen in sites.items()}
        except (KeyError, AttributeError, TypeError):
            raise UsageError(f"{path} is damaged: 'targets' must map targets to kernels to values") from None
        return cls(values, os.fspath(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        targets: dict[str, dict[str, Any]] = {}
        for (target, site), chosen in sorted(self.values.items()):
            targets.setdefault(target, {})[site] = dict(sorted(chosen.items()))
        with _files.replacing(path) as file:
            text = json.dumps({"format": _FORMAT, "version": _VERSION, "targets": targets}, indent=2)
            file.write(f"{text}\n".encode())


_current: ContextVar[Tuning | None] = ContextVar("tuning", default=None)


def current() -> Tuning:
    return _current.get() or Tuning()


@contextmanager
def using(tuning: TuningSpec) -> Iterator[None]:
    """Compiles in the block take their tunable values from there. None changes nothing."""
    loaded = Tuning.load(tuning) if isinstance(tuning, str | os.PathLike) else tuning
    token = _current.set(loaded or _current.get())
    try:
        yield
    finally:
        _current.reset(token)
