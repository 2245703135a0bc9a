"""Reads LLVM-style command lines: takes out the flags that we act on, and leaves the rest to IREE."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from iree_graft._files import real
from iree_graft.errors import UsageError

# Name: the help's placeholder and text.
GRAFT_FLAGS = {
    "graft-rules": ("rules", "A pack's name, file.py, file.py:name or file.pdl.mlir. Repeatable; earlier wins"),
    "graft-kernels": ("file", "A .c, .o or .so file with functions that PDL specs name. Repeatable"),
    "graft-phase": ("phase", "Where rules that name no phase run: input (default) or start"),
    "graft-require": ("name", "Fail unless that rule matched. Repeatable"),
    "graft-report": ("file", "Write what matched, as JSON"),
    "graft-tuning": ("file", "Values for tunable parameters, as `graft tune` writes them"),
    "graft-size": ("name=n", "Pin a symbolic size of an ONNX model, or an input's shape. Repeatable"),
    "graft-depfile": ("file", "Write the files that the output depends on, for Make, Ninja or CMake"),
    "graft-flatten": ("all", "Flatten the buffers of IREE's own dispatches too"),
}

_QUOTED = r"""\\(.)|"((?:\\.|[^"\\])*)"?|'((?:\\.|[^'\\])*)'?"""
_WORD = re.compile(rf"(?:{_QUOTED}|\S)+", re.DOTALL)
_TRUTH = {"": True, "1": True, "true": True, "0": False, "false": False}


def _unquote(word: str) -> str:
    def inside(found: re.Match[str]) -> str:
        return found[1] or re.sub(r"\\(.)", r"\1", found[2] or found[3] or "", flags=re.DOTALL)

    return re.sub(_QUOTED, inside, word, flags=re.DOTALL)


def expand_files(
    arguments: Sequence[str], read: list[Path] | None = None, open_files: tuple[Path, ...] = ()
) -> list[str]:
    """Replace each `@file` by the words in it, and add it to `read`. LLVM's quoting is not a shell's, nor shlex's."""
    expanded = []
    for argument in arguments:
        path = Path(argument[1:])
        if not argument.startswith("@") or os.path.isdir(path) or not os.path.exists(path):  # noqa: PTH110, PTH112 (they never raise)
            expanded.append(argument)
        elif path.resolve() in open_files:
            raise UsageError(f"{argument} includes itself")
        else:
            text = path.read_text("utf-8-sig", errors="surrogateescape")
            if "\0" in text:
                raise UsageError(f"{argument} is not text in UTF-8")
            if read is not None:
                read.append(path)
            words = [_unquote(found[0]) for found in _WORD.finditer(text)]
            expanded += expand_files(words, read, (*open_files, path.resolve()))
    return expanded


def split_flag(argument: str) -> tuple[str, str | None]:
    """The name and value of `-name`, `--name` or `--name=value`. Other words have the name ""."""
    if not argument.startswith("-") or argument in ("-", "--"):
        return "", None
    name, equals, value = argument.removeprefix("-").removeprefix("-").partition("=")
    return name, value if equals else None


@dataclass
class CommandLine:
    """`taken` has the values of our flags, in order; `rest` is for IREE."""

    taken: dict[str, list[str]] = field(default_factory=dict)
    rest: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)  # those given as `@file`

    def all(self, name: str) -> list[str]:
        return self.taken.get(name, [])

    def last(self, name: str, default: str = "") -> str:
        return self.taken.get(name, [default])[-1]

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """The flag's value, which must be one of the choices. The first is the default."""
        if (value := self.last(name, choices[0])) not in choices:
            raise UsageError(f"--{name} takes {', '.join(filter(None, choices))}, not '{value}'")
        return value

    def switch(self, name: str, default: bool = False) -> bool:
        value = self.last(name, str(default)).lower()
        if value not in _TRUTH:
            raise UsageError(f"--{name} takes true or false, not '{value}'")
        return _TRUTH[value]


def parse(arguments: Sequence[str], own: Mapping[str, bool]) -> CommandLine:
    """Take out the `--graft-*` flags, those that load this plugin, and `own` (name: whether it needs a value)."""
    needs_value = dict.fromkeys([*GRAFT_FLAGS, "iree-load-plugin", "iree-plugin"], True) | dict(own)
    line = CommandLine()
    words = iter(expand_files(arguments, line.files))
    for word in words:
        name, value = split_flag(word)
        if word == "--":
            line.rest += [word, *words]
        elif name in needs_value:
            if value is None and needs_value[name] and (value := next(words, None)) is None:
                raise UsageError(f"{word} needs a value")
            line.taken.setdefault(name, []).append(value or "")
        elif name.startswith("graft-"):
            from iree_graft._loading import suggest

            known = [f"--{flag}" for flag in needs_value if flag.startswith("graft-")]
            raise UsageError(f"unknown flag --{name}; {suggest(f'--{name}', known)}")
        else:
            line.rest.append(word)
    line.rest[:0] = [f"--iree-plugin={name}" for name in line.all("iree-plugin") if name != "graft"]
    _pass_on_plugins(line.all("iree-load-plugin"))
    return line


def _pass_on_plugins(paths: Sequence[str]) -> None:
    """In this process, IREE takes other people's plugins from the environment only, as it starts."""
    if others := [path for path in paths if "iree_graft_loader" not in real(path).name]:
        os.environ["IREE_LOAD_PLUGINS"] = ",".join(filter(None, [os.environ.get("IREE_LOAD_PLUGINS"), *others]))
