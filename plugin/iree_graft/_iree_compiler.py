"""The only module that touches private names of `iree.compiler`."""

import codecs
import ctypes
import gc
import mmap
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any, Self

from iree_graft import _interrupts, _reads, _terminal, _versions
from iree_graft.errors import UsageError

_versions.require("compiler")

from iree.compiler import api, ir  # noqa: E402 (another version may not have these)
from iree.compiler.api import ctypes_dl  # noqa: E402

_library = ctypes_dl._dylib
_DiagnosticCallback = CFUNCTYPE(None, c_int, c_void_p, c_size_t, c_void_p)
_SplitCallback = CFUNCTYPE(None, c_void_p, c_void_p)
_NameCallback = CFUNCTYPE(None, c_char_p, c_void_p)
_PIPELINES = {"std": 0, "hal-executable": 1, "precompile": 2, "vm": 3}
_LINKER, _LINKER_VARIABLE = "iree-llvmcpu-embedded-linker-path", "IREE_LLVM_EMBEDDED_LINKER_PATH"
_BYTECODE = b"ML\xefR"
_SEVERITIES = ("note", "warning", "error", "remark")

OperationBase = ir.Operation.__base__  # holds the methods that Operation and OpView share


def _call(name: str, *arguments: Any, returns: Any = None) -> Any:
    # A function object of our own, so that the bindings' signatures stay as they are.
    function = _library[name]
    function.restype = returns
    return function(*arguments)


# One more user of the library, so that Python's exit never shuts it down under an interrupted compile.
_call("ireeCompilerGlobalInitialize")


def revision() -> str:
    """Of the library that is loaded, whatever has been installed since."""
    return _call("ireeCompilerGetRevision", returns=c_char_p).decode()


def default_flags() -> Sequence[str]:
    """Every session flag, as `--name=default`."""
    with api.Session() as session:
        return session.get_flags()


def _pointer(handle: Any, kind: str) -> c_void_p:
    return c_void_p(ctypes_dl.PyCapsule_GetPointer(handle._CAPIPtr, f"iree.compiler.ir.{kind}._CAPIPtr".encode()))


def _argv(arguments: Sequence[str]) -> Any:
    return (c_char_p * len(arguments))(*map(os.fsencode, arguments))


def set_process_flags(arguments: Sequence[str]) -> None:
    """Parse `iree-compile`'s flags, once a process. A bad flag ends the process, as it does there."""
    _check_backends(arguments)
    _call("ireeCompilerSetupGlobalCL", len(arguments) + 1, _argv(["iree-compile", *arguments]), b"", c_bool(False))


def _check_backends(arguments: Sequence[str]) -> None:
    """IREE crashes on a name that it does not know in these flags."""
    for flag, following in zip(arguments, [*arguments[1:], ""], strict=False):
        name, equals, value = flag.lstrip("-").partition("=")
        if name in ("iree-hal-local-target-device-backends", "iree-hal-local-host-device-backends"):
            value = value if equals else following
            if value != "llvm-cpu" and value not in (known := _backends()):  # asking takes a session
                from iree_graft._loading import suggest

                raise UsageError(f"--{name}: there is no backend '{value}'; {suggest(value, known)}")


def _backends() -> list[str]:
    names: list[str] = []
    callback = _NameCallback(lambda name, _: names.append(name.decode()))
    _call("ireeCompilerEnumerateRegisteredHALTargetBackends", callback, None)
    return names


def run_stock_compiler(arguments: Sequence[str]) -> int:
    """Run stock `iree-compile` in this process. It may exit without returning."""
    sys.stdout.flush()
    return _call("ireeCompilerRunMain", len(arguments) + 1, _argv(["iree-compile", *arguments]), returns=c_int)


def emit_remark(location: ir.Location, message: str) -> None:
    """The bindings can emit only errors as diagnostics."""
    _call("mlirEmitRemark", _pointer(location, "Location"), message.encode())


def invalidate(op: ir.Operation) -> None:
    """Make any later use of this handle raise, where it could otherwise dangle."""
    op.operation._set_invalid()


class _StringRef(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("length", c_size_t))


def is_inherent(op: ir.Operation, name: str) -> bool:
    """Whether the attribute is part of the op's definition, and not a note that any pass may drop."""
    text = _StringRef(name.encode(), len(name.encode()))
    return _call("mlirOperationHasInherentAttributeByName", _pointer(op, "Operation"), text, returns=c_bool)


def indexing_maps(op: ir.Operation) -> ir.ArrayAttr | None:
    """Of any structured linalg op. The dialect module exports this too, but takes 90 ms to import."""
    from iree.compiler._mlir_libs._mlirDialectsLinalg import get_indexing_maps

    return get_indexing_maps(op)


def raw_elements(attribute: ir.DenseElementsAttr, size: int) -> Any:
    """A buffer over the attribute's storage, which lives as long as its context."""
    address = _call("mlirDenseElementsAttrGetRawData", _pointer(attribute, "Attribute"), returns=c_void_p)
    storage: Any = (ctypes.c_char * size).from_address(address)
    storage.context = attribute.context
    return storage


# The bindings never free a session's context, nor a module taken from an invocation.
_retired: list[tuple[list[Any], list[c_void_p]]] = []
_MOST_RETIRED = 8


def _free_retired() -> None:
    """Free the contexts that no Python handle refers to any more."""
    for _ in range(len(_retired)):
        try:
            holder, modules = _retired.pop(0)
        except IndexError:  # another thread took it
            return
        if sys.getrefcount(holder[0]) > 2:
            _retired.append((holder, modules))
            continue
        for module in modules:
            _call("mlirOperationDestroy", module)
        _call("mlirContextDestroy", _pointer(holder.pop(), "Context"))


class Session:
    """One MLIR context with one set of IREE flags."""

    def __init__(self, flags: Sequence[str] = ()) -> None:
        _check_backends(flags)
        _interrupts.tidy()
        _free_retired()
        self.is_large = False  # set it if the context holds weights that should not outlive the session
        self._worker = _interrupts.Worker()
        self._session = api.Session()
        self._modules: list[c_void_p] = []
        try:
            self._session.set_flags(*flags)
        except ValueError as error:
            hint = "Flags that apply to the whole process, such as --mlir-*, need the command line."
            raise UsageError(f"{error}\n{hint}") from None
        self._find_linker()
        try:
            self.context  # noqa: B018 (this is when IREE starts its plugins)
        except RuntimeError:
            raise UsageError("IREE cannot start its plugins with these flags; see its message above") from None

    def _find_linker(self) -> None:
        """IREE hands a shell the path of its own linker as it is, and so fails in a folder with a space."""
        if shlex.quote(ir.__file__) != ir.__file__ and not self.flag(_LINKER) and _LINKER_VARIABLE not in os.environ:
            from iree_graft._outside import tools

            self._session.set_flags(f"--{_LINKER}={tools.script(tools.linker()[:1])}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._worker.when_idle(self._close)

    def _close(self) -> None:
        holder = [self.context]
        self._session.close()
        del self._session
        _retired.append((holder, self._modules))
        del holder
        _free_retired()
        # Kernels' closures leave cycles, which hold the context. With torch loaded, collecting takes 0.3 s.
        if len(_retired) > (0 if self.is_large else _MOST_RETIRED):
            gc.collect()
            _free_retired()

    @property
    def context(self) -> ir.Context:
        return self._session.context

    def flags(self) -> list[str]:
        """All session flags, as `--name=value`."""
        return self._session.get_flags()

    def flag(self, name: str) -> str:
        """The value of a session flag."""
        prefix = f"--{name}="
        return next(flag for flag in self.flags() if flag.startswith(prefix)).removeprefix(prefix)

    def open(self, path: str) -> api.Source:
        """A file, or standard input for "-"."""
        _reads.note(path)
        if path != "-" and _reads.stamp(Path(path)):
            try:
                with Path(path).open("rb") as file:
                    if (start := file.read(4)).startswith(codecs.BOM_UTF8):
                        return self.wrap(start + file.read(), path)
                    if start == _BYTECODE:
                        return self._wrap(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY), path)
            except OSError as error:
                raise UsageError(f"cannot read {path}: {error.strerror}") from None
        source = c_void_p()
        arguments = c_void_p(self._session._session_p), os.fsencode(path), ctypes.byref(source)
        _check(_call("ireeCompilerSourceOpenFile", *arguments, returns=c_void_p))
        return api.Source(self._session, source, None)

    def wrap(self, data: bytes, name: str) -> api.Source:
        data = data.removeprefix(codecs.BOM_UTF8)
        pages = mmap.mmap(
            -1, len(data) + 1, mmap.MAP_PRIVATE
        )  # bytecode's weights may need more alignment than bytes have
        pages.write(data)
        return self._wrap(pages, name, len(data))

    def _wrap(self, pages: mmap.mmap, name: str, size: int | None = None) -> api.Source:
        source, address = c_void_p(), c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(pages)))
        content = address, c_size_t(len(pages) if size is None else size), c_bool(False)
        arguments = c_void_p(self._session._session_p), os.fsencode(name), *content, ctypes.byref(source)
        _check(_call("ireeCompilerSourceWrapBuffer", *arguments, returns=c_void_p))
        return api.Source(self._session, source, pages)

    def split(self, source: api.Source) -> list[api.Source]:
        """The pieces between `// -----` lines."""
        pieces: list[api.Source] = []
        callback = _SplitCallback(lambda piece, _: pieces.append(api.Source(self._session, c_void_p(piece), source)))
        _check(_call("ireeCompilerSourceSplit", source._source_p, callback, None, returns=c_void_p))
        return pieces


def _check(error: int | None) -> None:
    if error:
        message = os.fsdecode(_call("ireeCompilerErrorGetMessage", c_void_p(error), returns=c_char_p))
        _call("ireeCompilerErrorDestroy", c_void_p(error))
        raise UsageError(message)


class Invocation:
    """One module on its way through IREE's phases. Methods that return False have emitted diagnostics."""

    def __init__(
        self, session: Session, on_diagnostic: Callable[[str, str], None] | None = None, *, console: bool = True
    ) -> None:
        """Diagnostics go to `on_diagnostic(severity, text)`, else to standard error, else to the context's handlers."""
        self.session = session
        self._invocation = session._session.invocation()
        self._pointer = c_void_p(self._invocation._inv_p)
        if on_diagnostic is None:
            if console:
                self._invocation.enable_console_diagnostics()
            return
        self._callback = _DiagnosticCallback(
            lambda severity, text, size, _: on_diagnostic(
                _SEVERITIES[severity], ctypes.string_at(text, size).decode(errors="replace")
            )
        )
        self._set("EnableCallbackDiagnostics", 0, self._callback, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.session._worker.when_idle(self._close)

    def _close(self) -> None:
        self._invocation.close()
        del self._invocation

    def _set(self, name: str, *arguments: Any) -> None:
        _call(f"ireeCompilerInvocation{name}", self._pointer, *arguments)

    def set_verify(self, enabled: bool) -> None:
        self._set("SetVerifyIR", c_bool(enabled))

    def set_remarks(self, pattern: str, path: str) -> None:
        self._set("SetupRemarks", os.fsencode(pattern), os.fsencode(path))

    def set_dump_folder(self, path: str) -> None:
        self._set("SetDumpCompilationPhasesTo", os.fsencode(path))

    def parse(self, source: api.Source) -> bool:
        if not self.session._worker.call(self._invocation.parse_source, source):
            return False
        if isinstance(pages := source._backing_ref, mmap.mmap) and pages[:4] == _BYTECODE:
            pages.madvise(mmap.MADV_DONTNEED)  # the parser has copied the weights; only text is quoted in diagnostics
        self.session._modules.append(_pointer(self.module, "Operation"))
        return True

    def adopt(self, module: ir.Operation) -> bool:
        """Compile a module that was built in the session's context, in place."""
        try:
            self._invocation.import_module(module)
        except RuntimeError:
            return False
        return True

    @property
    def module(self) -> ir.Operation:
        with self.session.context:  # once asked for, it outlives the session, as handles in a traceback may
            return self._invocation.export_module().operation

    def run(self, first: str, last: str, mode: str = "std") -> bool:
        """Run the phases after `first`, up to and including `last`."""
        self._set("SetCompileFromPhase", first.encode())
        self._set("SetCompileToPhase", last.encode())
        _terminal.announce(f"IREE's phases from {first} to {last}")
        succeeded = self.session._worker.call(self._invocation.execute, _PIPELINES[mode])
        _terminal.announce(f"rules and transforms after {last}")
        return succeeded

    def run_pipeline(self, pipeline: str) -> bool:
        return self._invocation.execute_text_pass_pipeline(pipeline)

    def write(self, output: api.Output, kind: str, *arguments: int) -> bool:
        """`kind` is IR, IRBytecode (with a version), VMBytecode, VMCSource or HALExecutable."""
        _terminal.announce("writing the output")
        name = f"ireeCompilerInvocationOutput{kind}"
        error = _call(name, self._pointer, output._output_p, *arguments, returns=c_void_p)
        if error:
            message = _call("ireeCompilerErrorGetMessage", c_void_p(error), returns=c_char_p)
            self.module.location.emit_error(message.decode(errors="replace"))
            _call("ireeCompilerErrorDestroy", c_void_p(error))
        return not error


def open_output(descriptor: int) -> api.Output:
    """An output that writes to its own copy of the file descriptor."""
    output = c_void_p()
    _check(_call("ireeCompilerOutputOpenFD", os.dup(descriptor), ctypes.byref(output), returns=c_void_p))
    return api.Output(output)
