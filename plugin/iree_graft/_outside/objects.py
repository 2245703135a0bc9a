"""Builds one C function, with all that it calls, into an object for IREE to link."""

import ctypes
import functools
import os
import platform
import re
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from iree_graft import _reads
from iree_graft._outside import stack, tools
from iree_graft._outside.prototype import Prototype
from iree_graft._target import Target
from iree_graft.errors import KernelError, SignatureError, UsageError

_INSTALL = "install a C compiler and binutils for the target, or name the compiler in CC"
_FLAGS = (
    *("-c", "-O3", "-fPIC", "-fno-math-errno", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-fno-common"),
    *("-ffunction-sections", "-fdata-sections", "-fno-asynchronous-unwind-tables"),
    *("-fno-builtin-bcmp", "-Werror=implicit-function-declaration"),
    "-D_GNU_SOURCE=",  # our header comes first, so the file's own #define would be too late
)
# The features that LLVM and GCC spell alike.
_X86 = (
    "sse3 ssse3 sse4.1 sse4.2 popcnt avx avx2 fma f16c bmi bmi2 avx512f avx512bw avx512cd avx512dq avx512vl avx512vnni"
)
_SAME_ARCH = {"arm64": "aarch64"}


@dataclass(frozen=True)
class Inputs:
    """`libraries` are names, as after `-l`. `flags` are for the C compiler."""

    files: tuple[Path, ...]
    libraries: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Object:
    """Only `symbol` is global in it. `linker` is the command for its shared libraries, if it needs any."""

    path: Path
    symbol: str
    linker: tuple[str, ...]
    needs: frozenset[str] = frozenset()  # from shared libraries: symbols, and the libraries' own names
    offers: frozenset[tuple[str, Path]] = frozenset()  # such names, each with a given library that has it


def kind_of(path: Path) -> str:
    return ".so" if re.search(r"\.so(\.\d+)*$", path.name) else path.suffix


def checked_files(paths: Sequence[str | os.PathLike[str]]) -> tuple[Path, ...]:
    files = tuple(dict.fromkeys(Path(path).absolute() for path in paths))
    for file in files:
        if kind_of(file) not in (".c", ".o", ".a", ".so"):
            raise UsageError(f"C kernels come in .c, .o, .a or .so files, and {file} is none of those")
        if not file.is_file():
            raise UsageError(f"there is no kernel file {file}")
    return files


def build(prototype: Prototype, inputs: Inputs, target: Target) -> Object:
    for file in inputs.files:
        _reads.note(file)
    with tempfile.TemporaryDirectory() as name:
        return _Build(prototype, inputs, target, Path(name)).run()


def require_distinct(built: Sequence[Object]) -> None:
    """A module's shared libraries have one namespace, in which the first definition would win."""
    needs = {name for found in built for name in found.needs}
    homes: dict[str, Path] = {}
    for name, file in sorted({offer for found in built for offer in found.offers if offer[0] in needs}):
        if homes.setdefault(name, file) != file:
            raise KernelError(f"both {homes[name]} and {file} define '{name}'; rename one")


def _compiler(target: Target) -> tuple[str, ...]:
    arch = _SAME_ARCH.get(target.arch, target.arch)
    default = "cc" if arch == platform.machine() else f"{arch}-linux-gnu-gcc"
    command = tuple(shlex.split(os.environ.get("CC") or default))
    if (own := _ask(command, "-dumpmachine").partition("-")[0]) != arch:
        raise KernelError(f"{shlex.join(command)} compiles for {own}, and the module is for {arch}; {_INSTALL}")
    return command


@functools.cache
def _ask(compiler: tuple[str, ...], question: str) -> str:
    return tools.run([*compiler, question], _INSTALL).strip()


class _Build:
    def __init__(self, prototype: Prototype, inputs: Inputs, target: Target, folder: Path) -> None:
        self._prototype, self._inputs, self._folder = prototype, inputs, folder
        self._compiler = _compiler(target)
        features = [name for name in _X86.split() if name in target.features and target.arch == "x86_64"]
        self._compile = [*self._compiler, *_FLAGS, *(f"-m{name}" for name in features)]

    def _run(self, *command: str | Path) -> str:
        return tools.run(command, _INSTALL, self._folder)

    def _binutil(self, name: str, *arguments: str) -> str:
        return self._run(_ask(self._compiler, f"-print-prog-name={name}"), *arguments)

    def run(self) -> Object:
        prototype, folder = self._prototype, self._folder
        (folder / "kernel.h").write_text(prototype.header())
        (folder / "entry.c").write_text(prototype.entry("graft_entry"))
        files = self._inputs.files
        parts = [self._translate(file, n) if kind_of(file) == ".c" else file for n, file in enumerate(files)]
        parts = [part for part in parts if kind_of(part) != ".so"]
        self._run(*self._compile, "-ffreestanding", "entry.c")
        helpers = _ask(self._compiler, "-print-libgcc-file-name")  # _Float16 and 128-bit arithmetic
        self._link("-r", "--gc-sections", "-u", "graft_entry", "-o", "all.o", "entry.o", *parts, helpers)
        # IREE links all of a module's objects together, and would silently take one `f` for another's.
        self._binutil("objcopy", "--keep-global-symbol=graft_entry", "all.o")
        needs, offers = self._shared_names()
        libraries = self._libraries()
        usage = [line for file in folder.glob("*.su") for line in file.read_text(errors="replace").splitlines()]
        stack.check("graft_entry", self._binutil("objdump", "-dr", "--no-show-raw-insn", "all.o"), usage)
        symbol = f"graft_{prototype.name}_{tools.digest((folder / 'all.o').read_bytes())}"
        self._binutil("objcopy", f"--redefine-sym=graft_entry={symbol}", "all.o")
        return Object(tools.keep((folder / "all.o").read_bytes(), ".o"), symbol, libraries, needs, offers)

    def _translate(self, source: Path, serial: int) -> Path:
        output = self._folder / f"{serial}.o"
        try:
            self._run(
                *self._compile,
                *self._inputs.flags,
                "-fno-lto",
                "-fstack-usage",
                f"-ffile-prefix-map={source.parent}/=",  # so that __FILE__ is the same in every checkout
                *("-MD", "-MF", "read.d", "-MT", "object"),
                "-include",
                "kernel.h",
                source,
                "-o",
                output,
            )
        except tools.ToolFailed as failure:
            name = self._prototype.name
            if clash := re.search(rf"^(.*?): error: conflicting types for '{name}'", str(failure), re.MULTILINE):
                raise SignatureError(
                    f"{clash[1]}: '{name}' is not declared as it is called\n  called as:   {self._prototype}\n"
                    f"  declared as: {_declaration(clash[1], name)}"
                ) from None
            raise KernelError(f"cannot compile {source}:\n{failure}") from None
        _reads.note_depfile((self._folder / "read.d").read_text(errors="surrogateescape"), self._folder)
        return output

    def _link(self, *arguments: str | Path) -> None:
        try:
            tools.link(*arguments, folder=self._folder)
        except tools.ToolFailed as failure:
            name, files = self._prototype.name, ", ".join(map(str, self._inputs.files))
            missing = re.findall(r"undefined (?:hidden )?symbol: (\S+)", str(failure))
            if name in missing:
                raise KernelError(f"there is no function '{name}' in {files}; expected {self._prototype}") from None
            if missing:
                raise KernelError(
                    f"'{name}' needs {', '.join(map(repr, missing))}, which neither {files} nor a library defines"
                ) from None
            raise KernelError(f"cannot link '{name}' from {files}:\n{failure}") from None

    def _libraries(self) -> tuple[str, ...]:
        """Linker arguments for what the object leaves undefined. A symbol that nothing defines is an error here."""
        trial = ("-shared", "--no-undefined", "--gc-sections", "-o", "trial.so", "all.o")
        own = [file for file in self._inputs.files if kind_of(file) == ".so"]
        named = [self._library(name) for name in (*self._inputs.libraries, "m", "c")]
        arguments = (*(f"--rpath={file.parent}" for file in own), *map(str, own), *named)
        self._link(*trial, *arguments)
        needed = self._binutil("nm", "--dynamic", "--undefined-only", "trial.so")
        # IREE's own loader cannot run constructors, nor the resolvers of `target_clones`.
        runs_at_load = re.search(
            r"\.init_array|\.ctors|^\w+ .{4}i", self._binutil("objdump", "-ht", "all.o"), re.MULTILINE
        )
        return arguments if needed.strip() or runs_at_load else ()

    def _symbols(self, *arguments: str) -> set[str]:
        return {line.partition("@")[0] for line in self._binutil("nm", "--format=just-symbols", *arguments).split()}

    def _shared_names(self) -> tuple[frozenset[str], frozenset[tuple[str, Path]]]:
        """Shared libraries are bound by name when the module loads, so each name must lead to the right one."""
        name, needs, offers = self._prototype.name, self._symbols("--undefined-only", "all.o"), set()
        for file in (file for file in self._inputs.files if kind_of(file) == ".so"):
            offers |= {(symbol, file.resolve()) for symbol in self._symbols("-D", "--defined-only", str(file))}
            if found := re.search(r"SONAME +(.+)", self._binutil("objdump", "-p", str(file))):
                if not (file.parent / found[1]).exists():
                    raise KernelError(f"{file} is loaded by its SONAME, {found[1]}; add a link of that name beside it")
                needs.add(found[1])
                offers.add((found[1], file.resolve()))
        if name in needs and hasattr(ctypes.CDLL("libm.so.6"), name):
            if any(symbol == name for symbol, _ in offers):
                raise KernelError(f"the C library has a '{name}' too, and would be called instead; rename yours")
            files = ", ".join(map(str, self._inputs.files))
            raise KernelError(f"there is no function '{name}' in {files}; expected {self._prototype}")
        return frozenset(needs), frozenset(offers)

    def _library(self, name: str) -> str:
        path = _ask(self._compiler, f"-print-file-name=lib{name}.so")
        if not Path(path).is_absolute():
            raise KernelError(f"the C compiler finds no lib{name}.so; install it, or give its path among the files")
        return path


def nearest_function(name: str, files: Sequence[Path]) -> str:
    """A hint, if the files have a name like this one: after `void` in C, or in a binary's string table."""
    texts = (file.read_bytes() for file in files)
    names = {found.decode() for text in texts for found in re.findall(rb"(?:\bvoid\s+|\0)(\w+)(?=\s*\(|\0)", text)}
    close = [] if name in names else get_close_matches(name, names, n=1)
    return f"; did you mean '{close[0]}'?" if close else ""


def _declaration(place: str, name: str) -> str:
    """The text of the function's declaration at `file:line:column`."""
    file, line, _ = place.rsplit(":", 2)
    text = (
        " ".join(Path(file).read_text(errors="replace").splitlines()[int(line) - 1 :]) if Path(file).is_file() else ""
    )
    return " ".join(re.split(r"[{;]", text, maxsplit=1)[0].split()) or name
