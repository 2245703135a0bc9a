"""A compiled module, called with NumPy arrays."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from iree_graft import _files, _iree_runtime
from iree_graft._arrays import DeviceArray
from iree_graft._declarations import KEY, as_array
from iree_graft._function import Function as Function
from iree_graft._iree_runtime import ERRORS, cause
from iree_graft._outside.callbacks import Callback
from iree_graft._outside.plugins import checked
from iree_graft._report import Report
from iree_graft._session import Session
from iree_graft._unwinding import frees_buffers
from iree_graft.errors import DeviceError, SignatureError, UsageError

Parameters: TypeAlias = "str | os.PathLike[str] | Mapping[str, str | os.PathLike[str]] | None"
Paths: TypeAlias = "str | os.PathLike[str] | Sequence[str | os.PathLike[str]]"


def empty(shape: int | tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """As `numpy.empty`, but aligned so that a CPU module reads it in place."""
    sizes = (shape,) if isinstance(shape, int) else shape
    return _iree_runtime.aligned_bytes(math.prod(sizes) * np.dtype(dtype).itemsize).view(dtype).reshape(sizes)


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
        self._session = Session(bytecode, devices, _archives(parameters), checked(plugins), callbacks)
        self.functions: dict[str, Function] = {}
        for name in bytecode.function_names:
            handle = bytecode.lookup_function(name)
            declaration = (declarations or {}).get(name) or handle.reflection.get(KEY)
            if (
                not name.startswith("__")
                and not name.endswith("$async")
                and not (declaration or "").startswith("async")
            ):
                self.functions[name] = Function(self._session, name, handle, declaration)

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

    @frees_buffers
    def to_device(self, array: Any) -> DeviceArray:
        """A copy in the memory of the module's device, for any number of calls."""
        device = self._session.start()[0]
        try:
            source = np.asarray(as_array(array))
            return DeviceArray(device, device.upload(source, None), source.dtype)
        except TypeError as error:
            raise SignatureError(str(error)) from None
        except ERRORS as error:
            raise DeviceError(f"cannot copy the array to '{device.name}': {cause(error)}") from None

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
