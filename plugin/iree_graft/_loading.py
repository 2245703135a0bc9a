"""Turns what `--graft-rules` and `rules=` are given into rules."""

import difflib
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

from iree_graft import _locations
from iree_graft._files import real
from iree_graft._rules import Rules, Step
from iree_graft.errors import GraftError, RuleError, UsageError

RuleSpec: TypeAlias = "str | os.PathLike[str] | Step | ModuleType | Iterable[RuleSpec]"

_PACKS = "iree_graft.rules"
_serial = itertools.count()


def load_rules(specs: RuleSpec) -> list[Step]:
    """The rules in order, each once. A file named twice runs once."""
    return list(dict.fromkeys(_expand(specs, {})))


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    known = sorted(set(known))
    close = difflib.get_close_matches(name, known, n=1)
    return f"did you mean '{close[0]}'?" if close else f"there are: {', '.join(known) or 'none'}"


def _expand(spec: object, files: dict[Path, ModuleType]) -> Iterator[Step]:
    if isinstance(spec, Step):
        yield spec
    elif isinstance(spec, str | os.PathLike):
        yield from _expand(_resolve(os.fspath(spec), files), files)
    elif isinstance(spec, ModuleType):
        steps = _top_level(vars(spec))
        if not steps:
            raise UsageError(f"{spec.__file__} has no rule at its top level; declare one with @iree_graft.rewrite")
        yield from steps
    elif isinstance(spec, Iterable):
        for item in spec:
            yield from _expand(item, files)
    else:
        raise UsageError(f"{spec!r} is not a rule, a pack's name or a rule file")


def _top_level(names: dict[str, object]) -> list[Step]:
    groups = (value if isinstance(value, Rules) else [value] for value in names.values())
    return [member for group in groups for member in group if isinstance(member, Step)]


def _resolve(spec: str, files: dict[Path, ModuleType]) -> object:
    if spec.endswith(".py"):
        return _run_file(Path(spec), files)
    file, _, name = spec.rpartition(":")
    if file.endswith(".py"):
        names = vars(_run_file(Path(file), files))
        steps = {step.name: step for step in _top_level(names)}
        if name not in names and name not in steps:
            raise UsageError(f"{file} has no rule '{name}'; {suggest(name, steps)}")
        return steps.get(name) or names[name]
    if spec.endswith(".mlir") or file.endswith(".mlir"):
        return _load_spec(spec, None, files) if spec.endswith(".mlir") else _load_spec(file, name, files)
    return _load_pack(spec)


def _load_spec(file: str, name: str | None, files: dict[Path, ModuleType]) -> list[Step]:
    from iree_graft.pdl import load  # only compiles that use PDL pay for it

    loaded = vars(files.setdefault(real(file), ModuleType(file)))
    rules = loaded["rules"] = loaded.get("rules") or load(file)
    if name is not None and name not in (names := [rule.name for rule in rules]):
        raise UsageError(f"{file} has no pattern '{name}'; {suggest(name, names)}")
    return [rule for rule in rules if name in (None, rule.name)]


def _load_pack(name: str) -> object:
    from importlib.metadata import entry_points  # slow to import, and rule files do without it

    packs = entry_points(group=_PACKS)
    if name not in packs.names:
        raise UsageError(
            f"'{name}' is neither a .py file, a PDL spec nor an installed rule pack; {suggest(name, packs.names)}"
        )
    try:
        return packs[name].load()
    except Exception as error:
        raise _load_error(f"pack '{name}'", error) from error


def _run_file(path: Path, files: dict[Path, ModuleType]) -> ModuleType:
    if not path.is_file():
        raise UsageError(f"there is no rule file {path}")
    if (module := files.get(path.resolve())) is not None:
        return module
    module = files[path.resolve()] = ModuleType(f"_graft_rules_{next(_serial)}")
    module.__file__ = str(path.absolute())
    loader = SourceFileLoader(module.__name__, module.__file__)
    # As for a script: its neighbours can be imported, and no stale .pyc is used.
    folder = str(path.absolute().parent)
    sys.path.insert(0, folder)
    sys.modules[module.__name__] = module  # dataclasses look their module up
    try:
        exec(loader.source_to_code(path.read_bytes(), module.__file__), vars(module))
    except GraftError:
        raise
    except (Exception, SystemExit) as error:
        raise _load_error(str(path), error) from error
    finally:
        sys.path.remove(folder)
        del sys.modules[module.__name__]
    return module


def _load_error(what: str, error: BaseException) -> RuleError:
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        place, cause = (error.filename, error.lineno), error.msg
    else:
        place, cause = _locations.blame(error) or (what, 1), str(error)
    message = f"{place[0]}:{place[1]}: cannot load the rules: {type(error).__name__}: {cause}"
    return RuleError(message + _locations.quote(*place))
