"""A compiled module, called with NumPy arrays."""

import contextlib
import math
import os
import select
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from iree_graft import _files, _iree_runtime
from iree_graft._declarations import KEY, Declaration
from iree_graft._iree_runtime import ERRORS, Arguments, cause
from iree_graft._outside.callbacks import Callback
from iree_graft._outside.plugins import checked, missing
from iree_graft._report import Report
from iree_graft.errors import DeviceError, SignatureError, UsageError

Parameters: TypeAlias = "str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]] | None"
Paths: TypeAlias = "str | os.PathLike[str] | Sequence[str | os.PathLike[str]]"

_LONGEST_LOAN = 10.0  # seconds


def empty(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """As `numpy.empty`, but aligned so that a CPU module reads it in place."""
    sizes = (shape,) if isinstance(shape, int) else shape
    return _iree_runtime.aligned_bytes(math.prod(sizes) * np.dtype(dtype).itemsize).view(dtype).reshape(sizes)


class Function:
    """An entry point. `signature` is None for a torch or ONNX model that stock IREE compiled."""

    def __init__(self, module: "Module", name: str, handle: Any, declaration: str | None) -> None:
        self.name = name
        self.signature = Declaration.parse(name, declaration) if declaration else None
        self._lendable = {
            at for at, entry in enumerate(self.signature.inputs if self.signature else ()) if entry.read_only
        }
        self._handle = handle
        self._session = module._session

    def __repr__(self) -> str:
        return f"<function {self.signature or self.name}>"

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """The result as a new array; several as a tuple."""
        signature = self.signature
        if named:
            if signature is None:
                raise SignatureError(f"{self.name} is stored without its inputs' names; pass them by position")
            arguments = signature.bind(arguments, named)
        values = signature.check(arguments) if signature else [np.asarray(argument) for argument in arguments]
        loans: list[NDArray[Any]] = []
        try:
            results = self._invoke(values, loans)
        except ERRORS as error:
            text = cause(error)
            if "mismatch" in text and "INVALID_ARGUMENT" in text:  # the module checks what we could not
                raise SignatureError(f"{self.name}: {text}") from None
            raise DeviceError(f"{self.name} failed: {text}") from None
        for position, result in enumerate(results):
            if isinstance(result, np.ndarray):
                wanted = signature.outputs[position].dtype if signature else None
                if wanted is not None and wanted != result.dtype and wanted.itemsize == result.itemsize:
                    result = results[position] = result.view(wanted)  # buffers do not keep their sign
                if (loans or position) and any(np.may_share_memory(result, x) for x in (*loans, *results[:position])):
                    results[position] = result.copy()
            elif signature and signature.outputs[position].element == "i1":
                results[position] = bool(result)
        if loans:
            result = None  # it may be a view of one
            _await_return(loans)
        return results[0] if len(results) == 1 else tuple(results) or None

    def _invoke(self, values: list[Any], loans: list[NDArray[Any]]) -> list[Any]:
        device, context, lock = self._session.start()
        inputs, outputs = Arguments(len(values)), Arguments(1)
        for position, value in enumerate(values):
            if isinstance(value, np.ndarray):
                inputs.push_ref(device.upload(value, loans if position in self._lendable else None))
            elif isinstance(value, float):
                inputs.push_float(value)
            else:
                inputs.push_int(value)
        with lock:
            try:
                context.invoke(self._handle, inputs, outputs)
            except ERRORS:
                if not self._session.failures:
                    raise
            if self._session.failures:
                raise self._session.failures.pop()
        return [device.download(outputs, position) for position in range(len(outputs))]


def _await_return(loans: list[NDArray[Any]]) -> None:
    """A function that updates the module's state may return while that work still reads the caller's arrays."""
    start = time.monotonic()
    while loans and (waited := time.monotonic() - start) < _LONGEST_LOAN:
        if sys.getrefcount(loans[-1]) > 2:
            # The worker needs the interpreter's lock to let go. time.sleep would take 50 µs at the least.
            select.select((), (), (), waited / 8 if waited > 1e-3 else 0)
        else:
            loans.pop()


class _Session:
    """The module on its device. It starts on the first call, so that compiling needs no device."""

    def __init__(
        self,
        bytecode: Any,
        devices: tuple[str, ...],
        parameters: dict[str, str],
        plugins: tuple[int, ...],
        callbacks: Sequence[Callback],
    ) -> None:
        self._bytecode, self._devices, self._parameters, self._plugins = bytecode, devices, parameters, plugins
        self.callbacks = callbacks
        self.failures: list[BaseException] = []  # of host kernels, during the running call
        self.trace: _iree_runtime.Trace | None = None  # gets what flow.tensor.trace shows; set before the first call
        self._lock = threading.Lock()  # an IREE context takes one call at a time
        self._started: tuple[_iree_runtime.Device, Any, threading.Lock] | None = None

    def start(self) -> tuple[_iree_runtime.Device, Any, threading.Lock]:
        if self._started is None:
            with self._lock:
                self._started = self._started or (*self._initialize(), self._lock)
        return self._started

    def _initialize(self) -> tuple[_iree_runtime.Device, Any]:
        failures = []
        for name in self._devices:
            try:
                return self._load(name, self._plugins or None)
            except DeviceError as error:
                failures.append(str(error))
            except ERRORS as error:
                if "no executable loader" in str(error):  # which is also what IREE says of a missing import
                    self._require_imports(name)
                failures.append(f"cannot load the module on '{name}': {cause(error)}")
                if "no executable loader" in str(error) and "system-elf" in str(error):
                    failures.append("the module may need a shared library that the system's loader cannot find")
                if "INCOMPATIBLE" not in str(error) and "device" not in str(error):
                    break
        raise DeviceError("\n".join(failures))

    def _load(self, name: str, plugins: tuple[int, ...] | None) -> tuple[_iree_runtime.Device, Any]:
        device = _iree_runtime.open_device(name, plugins)
        imports = [_iree_runtime.host_module(device, self.callbacks, self.failures)] if self.callbacks else []
        return device, _iree_runtime.make_context(self._bytecode, device, self._parameters, imports, self.trace)

    def _require_imports(self, name: str) -> None:
        missing.names = []
        with contextlib.suppress(*ERRORS):
            self._load(name, self._plugins)
        if missing.names:
            raise DeviceError(
                f"the module imports {', '.join(map(repr, missing.names))}, which no run-time plugin has; "
                "name one in plugins=, or link the function in with kernels= or --graft-kernels"
            ) from None


class Module:
    """Call an entry point as `module.main(x)` or `module["main"](x)`; the only one also as `module(x)`."""

    def __init__(
        self,
        data: NDArray[np.uint8],
        devices: tuple[str, ...],
        parameters: Parameters = None,
        report: Report | None = None,
        declarations: Mapping[str, str] | None = None,
        plugins: Paths = (),
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.report = report or Report()
        self._data = data
        bytecode = _iree_runtime.read_module(data)
        self._session = _Session(bytecode, devices, _archives(parameters), checked(plugins), callbacks)
        self.functions: dict[str, Function] = {}
        for name in bytecode.function_names:
            handle = bytecode.lookup_function(name)
            declaration = (declarations or {}).get(name) or handle.reflection.get(KEY)
            if (
                not name.startswith("__")
                and not name.endswith("$async")
                and not (declaration or "").startswith("async")
            ):
                self.functions[name] = Function(self, name, handle, declaration)

    def __repr__(self) -> str:
        return (
            f"<module with {', '.join(str(f.signature or f.name) for f in self.functions.values()) or 'no functions'}>"
        )

    def __getitem__(self, name: str) -> Function:
        if name not in self.functions:
            raise KeyError(f"there is no function '{name}' in {self}")
        return self.functions[name]

    def __getattr__(self, name: str) -> Function:
        functions = vars(self).get("functions", {})
        if name == "main" and len(functions) == 1:  # an ONNX graph's name is seldom of its user's choosing
            return next(iter(functions.values()))
        if name not in functions:
            raise AttributeError(f"there is no function '{name}'; the module has {', '.join(functions) or 'none'}")
        return functions[name]

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        if len(self.functions) != 1:
            raise SignatureError(f"name the function to call, as in module.main(x): this is a {self}")
        return self.main(*arguments, **named)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the `.vmfb`, which the stock runtime runs."""
        if callbacks := self._session.callbacks:
            raise UsageError(f"'{callbacks[0].function.__name__}' is a host kernel, which no .vmfb can hold")
        with _files.replacing(Path(path)) as file:
            file.write(self._data.data)


def _archives(parameters: Parameters) -> dict[str, str]:
    scopes = parameters if isinstance(parameters, Mapping) else {} if parameters is None else {"model": parameters}
    for path in scopes.values():
        if not Path(path).is_file():
            raise UsageError(f"there is no parameter archive {path}")
    return {scope: os.fspath(path) for scope, path in scopes.items()}


def read_aligned(file: Any) -> NDArray[np.uint8]:
    """A copy of an open file. A mapping would crash if the file were compiled anew while it is in use."""
    data = _iree_runtime.aligned_bytes(file.seek(0, os.SEEK_END))
    file.seek(0)
    file.readinto(data.data)
    return data


def load(
    path: str | os.PathLike[str], *, device: str | None = None, parameters: Parameters = None, plugins: Paths = ()
) -> Module:
    """Load a `.vmfb` on `device` ("cpu", "vulkan" or one of `devices()`), by default the kind that it is for.

    `parameters` gives the archives of external weights by scope; a single path is for the scope "model".
    `plugins` are the libraries that give the module its run-time imports, as `--executable_plugin` does.
    """
    try:
        with Path(path).open("rb") as file:
            data = read_aligned(file)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    try:
        module = Module(data, (device,) if device else ("cpu", "vulkan"), parameters, plugins=plugins)
    except ERRORS as error:
        raise UsageError(f"{path} is not a module for this IREE runtime: {cause(error)}") from None
    module._session.start()
    return module
