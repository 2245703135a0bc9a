"""The only module that touches `iree.runtime`: devices, and buffers on them."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from iree import runtime as rt
from iree.runtime import _binding
from numpy.typing import NDArray

from iree_graft._outside.callbacks import MODULE, Callback
from iree_graft._outside.plugins import offered
from iree_graft.errors import DeviceError

# What IREE's generated code assumes of every buffer.
ALIGNMENT = 64
_SMALLEST_LOAN = 16384  # bytes; fewer are copied faster than they are imported

_DRIVERS = {"cpu": "local-task", "vulkan": "vulkan"}
_DEVICE_MEMORY = int(rt.MemoryType.DEVICE_LOCAL)
_HOST_MEMORY = int(rt.MemoryType.HOST_LOCAL | rt.MemoryType.DEVICE_VISIBLE)
_USAGE = int(rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING)
_READ_BACK = int(rt.BufferUsage.TRANSFER_TARGET | rt.BufferUsage.MAPPING_SCOPED)
_KINDS = {"i": "INT", "u": "UINT", "f": "FLOAT", "c": "COMPLEX", "b": "BOOL", "V": "BFLOAT"}

Arguments = rt.VmVariantList
Trace = Callable[[str, list[NDArray[Any]]], None]
ERRORS = (RuntimeError, ValueError, IndexError, MemoryError, NotImplementedError)  # what IREE's statuses become


def cause(error: Exception) -> str:
    """IREE's message, without the places in its own source."""
    parts = (part.strip() for part in str(error).partition("\n")[0].split("; "))
    return "; ".join(part.rpartition(": ")[2] if ".c:" in part else part for part in parts if part)


def aligned_bytes(size: int) -> NDArray[np.uint8]:
    spare = np.empty(size + ALIGNMENT, np.uint8)
    start = -spare.ctypes.data % ALIGNMENT
    return spare[start : start + size]


def list_devices(driver: str) -> list[dict[str, Any]]:
    try:
        return rt.get_driver(_DRIVERS[driver]).query_available_devices()
    except ERRORS:
        return []


def describe_device(driver: str, device_id: int) -> str:
    return rt.get_driver(_DRIVERS[driver]).dump_device_info(device_id)


@functools.cache
def element_type(dtype: np.dtype[Any]) -> int:
    name = f"{_KINDS.get(dtype.kind)}_{dtype.itemsize * 8}"
    if not hasattr(rt.HalElementType, name) or (dtype.kind == "V" and dtype.name != "bfloat16"):
        raise TypeError(f"IREE has no tensors of {dtype}")
    return getattr(rt.HalElementType, name)


@functools.cache
def _dtype(element: Any) -> np.dtype[Any]:
    if int(element) == int(rt.HalElementType.BFLOAT_16):
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(rt.HalElementType.map_to_dtype(rt.HalElementType(int(element))))


class Device:
    """One HAL device. `name` is "cpu", "vulkan", or an IREE device URI."""

    def __init__(self, name: str, plugins: tuple[int, ...] | None = None) -> None:
        self.name = name
        uri = _DRIVERS.get(name, name)
        self.is_host = uri.startswith("local-")
        try:
            self.hal = _with_plugins(uri, plugins) if plugins is not None and self.is_host else rt.get_device(uri)
        except ERRORS as error:
            raise DeviceError(f"cannot open the device '{name}' (see `graft devices`): {cause(error)}") from None
        self._allocator = self.hal.allocator

    def upload(self, array: NDArray[Any], loans: list[NDArray[Any]] | None) -> Any:
        """A buffer view with the array's contents. Given `loans`, the array may be lent, and joins them."""
        element = element_type(array.dtype)
        data = array.ravel().view(np.uint8) if array.size else aligned_bytes(ALIGNMENT)  # Vulkan has no empty buffer
        can_lend = self.is_host and len(data) >= _SMALLEST_LOAN and data.flags.writeable
        if loans is not None and can_lend and data.ctypes.data % ALIGNMENT == 0:
            # Through DLPack the runtime holds a reference to `data` for just as long as it uses it.
            buffer = self.hal.from_dlpack_capsule(data.__dlpack__()).get_buffer()
            loans.append(data)
        else:
            usage = _USAGE if self.is_host else int(rt.BufferUsage.DEFAULT)
            buffer = self._allocator.allocate_buffer_copy(_DEVICE_MEMORY, usage, self.hal, data)
        return rt.HalBufferView(buffer, array.shape, element)

    def download(self, results: rt.VmVariantList, position: int) -> Any:
        """A result as an array, or as a Python number if it is a scalar."""
        found = results.get_variant(position)
        if not isinstance(found, rt.VmRef):
            return found
        view = found.deref(rt.HalBufferView, True)
        if view is None:
            raise DeviceError(f"result {position} is neither a tensor nor a scalar")
        return self.read(view)

    def read(self, view: Any) -> NDArray[Any]:
        """The contents of a buffer view. On the CPU the array is the buffer's own memory."""
        shape, dtype, size = view.shape, _dtype(view.element_type), view.byte_length
        if not size:
            return np.empty(shape, dtype)
        buffer = view.get_buffer()
        if not self.is_host:  # the bindings' own read-back imports host memory, which lavapipe refuses
            staging = self._allocator.allocate_buffer(_HOST_MEMORY, _READ_BACK, buffer.byte_length())
            done = self.hal.create_semaphore(0)
            self.hal.queue_copy(buffer, staging, [], [(done, 1)])
            done.wait(1)
            buffer = staging
        return buffer.map().asarray(shape, dtype)


def _with_plugins(uri: str, plugins: tuple[int, ...]) -> Any:
    with offered(plugins, rt.flags.parse_flags):
        return _binding.create_hal_driver(uri).create_device_by_uri(uri)


@functools.cache
def open_device(name: str, plugins: tuple[int, ...] | None = None) -> Device:
    """With `plugins`, even none, a CPU device has a driver of its own, which notes the imports that it lacks."""
    return Device(name, plugins)


@functools.cache
def _instance() -> Any:
    return rt.VmInstance()


def read_module(data: NDArray[np.uint8]) -> Any:
    return rt.VmModule.wrap_buffer(_instance(), data)


def host_module(device: Device, callbacks: Sequence[Callback], failures: list[BaseException]) -> Any:
    """The VM module of the host kernels. IREE keeps only an exception's text, so they also go to `failures`."""

    def run(callback: Callable[..., list[Any]], state: None, *values: Any) -> Any:
        given = (value.deref(rt.HalBufferView) if isinstance(value, rt.VmRef) else value for value in values)
        try:
            results = tuple(view.ref for view in callback(device, given))
        except BaseException as error:
            failures.append(error)
            raise
        return results[0] if len(results) == 1 else results

    # A host kernel whose globals hold the module makes a cycle through C++, which would be reported at exit.
    _binding.disable_leak_checker()
    interface = rt.PyModuleInterface(MODULE, lambda _: None)
    for callback in callbacks:
        # Weakly: the collector cannot see through IREE, and the function's globals may hold the module.
        interface.export(callback.name, callback.convention, functools.partial(run, weakref.proxy(callback)))
    return interface.create()


def make_context(
    module: Any, device: Device, parameters: Mapping[str, str], imports: Sequence[Any] = (), trace: Trace | None = None
) -> Any:
    """Initialize the module on the device. `parameters` maps scopes to archives; `imports` are other VM modules."""
    sink = rt.HalModuleDebugSink(lambda key, views: trace(key, [device.read(v) for v in views])) if trace else None
    modules = [rt.create_hal_module(_instance(), device.hal, debug_sink=sink), *imports]
    providers = []
    for scope, path in parameters.items():
        index = rt.ParameterIndex()
        index.load(path)
        providers.append(index.create_provider(scope=scope))
    modules.append(rt.create_io_parameters_module(_instance(), *providers))
    return rt.VmContext(_instance(), [*modules, module])
