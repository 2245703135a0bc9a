"""A compiled module's life on its device."""

import contextlib
import functools
import threading
from collections.abc import Sequence
from typing import Any

from iree_graft import _iree_runtime
from iree_graft._declarations import POOLED_BYTES, RECYCLE
from iree_graft._iree_runtime import ERRORS, Arguments, cause
from iree_graft._outside.callbacks import Callback
from iree_graft._outside.plugins import missing
from iree_graft.errors import DeviceError

_MOST_SPARES = 4


class Session:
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
        self.spares: list[Any] = []  # results that nobody holds, for the module to use again
        self._lock = threading.Lock()  # an IREE context takes one call at a time
        self._started: tuple[_iree_runtime.Device, Any, threading.Lock] | None = None

    def __del__(self) -> None:
        self.spares.clear()  # before the device, which may close with this module

    def start(self) -> tuple[_iree_runtime.Device, Any, threading.Lock]:
        if self._started is None:
            with self._lock:
                self._started = self._started or (*self._initialize(), self._lock)
        return self._started

    @property
    def can_run_inline(self) -> bool:
        return self.start()[0].name == "cpu" and not (self._parameters or self._plugins or self.callbacks or self.trace)

    @functools.cached_property
    def inline_context(self) -> Any:
        """A second instance of the module, whose kernels run on the calling thread."""
        return self._load("local-sync", None)[1]

    def release(self, view: Any) -> None:
        """Take back a result that has a buffer of its own. Any thread may call this at any time."""
        if view.byte_length > POOLED_BYTES:
            self.spares.append(view)
            del self.spares[:-_MOST_SPARES]

    def recycle(self, context: Any) -> None:
        """Hand the spares to the module, under the lock."""
        while self.spares:
            arguments = Arguments(1)
            arguments.push_ref(self.spares.pop().get_buffer())
            context.invoke(self._bytecode.lookup_function(RECYCLE), arguments, Arguments(0))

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
