"""The only module that touches `iree.runtime`: devices, and buffers on them."""

import functools
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iree_graft import _versions
from iree_graft._declarations import POOLED_BYTES
from iree_graft._outside.callbacks import MODULE, Callback
from iree_graft._outside.plugins import offered
from iree_graft.errors import DeviceError

_versions.require("runtime")

from iree import runtime as rt  # noqa: E402
from iree.runtime import _binding  # noqa: E402

# What IREE's generated code assumes of every buffer.
ALIGNMENT = 64
SMALLEST_LOAN = 16384  # bytes; fewer are copied faster than they are imported
_PIECE = 8 << 20  # bytes of a large transfer

_DRIVERS = {"cpu": "local-task", "vulkan": "vulkan"}
_Memory = rt.MemoryType
_DEVICE_MEMORY = int(_Memory.DEVICE_LOCAL)
_HOST_MEMORY = int(_Memory.HOST_LOCAL | _Memory.DEVICE_VISIBLE)
_UNMAPPED = int(rt.BufferUsage.DEFAULT)
_MAPPED = int(rt.BufferUsage.DEFAULT | rt.BufferUsage.MAPPING)
_STAGING = int(rt.BufferUsage.TRANSFER | rt.BufferUsage.MAPPING_SCOPED)
_KINDS = {"i": "INT", "u": "UINT", "f": "FLOAT", "c": "COMPLEX", "b": "BOOL", "V": "BFLOAT"}

Arguments = rt.VmVariantList
View = rt.HalBufferView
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
    if not hasattr(rt.HalElementType, name) or not dtype.isnative or (dtype.kind == "V" and dtype.name != "bfloat16"):
        raise TypeError(f"IREE has no tensors of {dtype}")
    return getattr(rt.HalElementType, name)


def dtype_of(view: Any) -> np.dtype[Any]:
    return _dtype(view.element_type)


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
            self.hal = _create(uri, plugins)
        except ERRORS as error:
            raise DeviceError(f"cannot open the device '{name}' (see `graft devices`): {cause(error)}") from None
        self._allocator = self.hal.allocator
        self.copy_small = functools.partial(self._allocator.allocate_buffer_copy, _DEVICE_MEMORY, _MAPPED, self.hal)
        # Where the host can write to the device's own memory, an upload needs no trip through the queue. On a
        # discrete GPU that window may be small, so only what the driver's pool serves goes there.
        kind = self._allocator.allocate_buffer(_DEVICE_MEMORY, _UNMAPPED, ALIGNMENT).memory_type()
        is_visible, is_shared = (kind & int(bit) == int(bit) for bit in (_Memory.HOST_VISIBLE, _Memory.HOST_CACHED))
        self._mappable_bytes = sys.maxsize if self.is_host or is_shared else POOLED_BYTES * is_visible

    def upload(self, array: NDArray[Any], loans: list[NDArray[Any]] | None) -> Any:
        """A buffer view with the array's contents. Given `loans`, the array may be lent, and joins them."""
        element, size = element_type(array.dtype), array.nbytes
        if self.is_host and 0 < size < SMALLEST_LOAN and array.flags.c_contiguous:
            return self.copy_small(array, element)
        data = array.ravel().view(np.uint8) if size else aligned_bytes(ALIGNMENT)  # Vulkan has no empty buffer
        can_lend = self.is_host and size >= SMALLEST_LOAN and data.flags.writeable
        if loans is not None and can_lend and data.ctypes.data % ALIGNMENT == 0:
            # Through DLPack the runtime holds a reference to `data` for just as long as it uses it.
            buffer = self.hal.from_dlpack_capsule(data.__dlpack__()).get_buffer()
            loans.append(data)
        elif size <= max(self._mappable_bytes, POOLED_BYTES):
            usage = _MAPPED if size <= self._mappable_bytes and self._mappable_bytes else _UNMAPPED
            buffer = self._allocator.allocate_buffer_copy(_DEVICE_MEMORY, usage, self.hal, data)
        else:
            buffer = self._allocator.allocate_buffer(_DEVICE_MEMORY, _UNMAPPED, size)
            self._write_in_pieces(data, buffer)
        return rt.HalBufferView(buffer, array.shape, element)

    def duplicate(self, view: Any) -> Any:
        source = view.get_buffer()
        target = self._allocator.allocate_buffer(
            _DEVICE_MEMORY, _MAPPED if self.is_host else _UNMAPPED, source.byte_length()
        )
        self._copy(source, 0, target, 0, view.byte_length).wait(1)
        return rt.HalBufferView(target, view.shape, view.element_type)

    def read(self, view: Any) -> NDArray[Any]:
        """The contents of a buffer view. On the CPU the array is the buffer's own memory."""
        shape, dtype, size = view.shape, dtype_of(view), view.byte_length
        if not size:
            return np.empty(shape, dtype)
        if self.is_host:
            return view.map().asarray(shape, dtype)
        if size > POOLED_BYTES:
            return self._read_in_pieces(view.get_buffer(), size).view(dtype).reshape(shape)
        # The bindings' own read-back imports host memory, which lavapipe refuses.
        staging = self._allocator.allocate_buffer(_HOST_MEMORY, _STAGING, size)
        self._copy(view.get_buffer(), 0, staging, 0, size).wait(1)
        return staging.map().asarray(shape, dtype).copy()  # the result may outlive the device and its pool

    def _copy(self, source: Any, source_offset: int, target: Any, target_offset: int, size: int) -> Any:
        """Start a copy. The semaphore is 1 when it is done."""
        commands, done = rt.HalCommandBuffer(self.hal), self.hal.create_semaphore(0)
        commands.copy(source, target, source_offset, target_offset, size, end=True)
        self.hal.queue_execute(commands, [], [(done, 1)])
        return done

    # Pieces come from the driver's pool, where staging memory for the whole would be pinned anew in each call.
    # The host works on one piece while the device copies the other.

    def _write_in_pieces(self, data: NDArray[np.uint8], buffer: Any) -> None:
        running = []
        for start in range(0, len(data), _PIECE):
            piece = data[start : start + _PIECE]
            staging = self._allocator.allocate_buffer_copy(_HOST_MEMORY, _STAGING, self.hal, piece)
            running.append(self._copy(staging, 0, buffer, start, len(piece)))
            if len(running) > 1:
                running.pop(0).wait(1)
        running[0].wait(1)

    def _fetch(self, buffer: Any, start: int, size: int) -> tuple[Any, Any]:
        staging = self._allocator.allocate_buffer(_HOST_MEMORY, _STAGING, min(_PIECE, size - start))
        return staging, self._copy(buffer, start, staging, 0, staging.byte_length())

    def _read_in_pieces(self, buffer: Any, size: int) -> NDArray[np.uint8]:
        data, following = aligned_bytes(size), self._fetch(buffer, 0, size)
        for start in range(0, size, _PIECE):
            staging, done = following
            if start + _PIECE < size:
                following = self._fetch(buffer, start + _PIECE, size)
            done.wait(1)
            data[start : start + _PIECE] = staging.map().asarray([staging.byte_length()], data.dtype)
        return data


def result_at(results: rt.VmVariantList, position: int) -> Any:
    """A buffer view, or a Python number."""
    found = results.get_variant(position)
    if not isinstance(found, rt.VmRef):
        return found
    view = found.deref(rt.HalBufferView, True)
    if view is None:
        raise DeviceError(f"result {position} is neither a tensor nor a scalar")
    return view


def tool(name: str) -> Path:
    """One of the runtime's programs."""
    from iree.runtime import benchmark

    return Path(benchmark.benchmark_exe()).with_name(name)


def _create(uri: str, plugins: tuple[int, ...] | None) -> Any:
    if not uri.startswith("local-"):  # the bindings would keep it open for good
        return rt.get_driver(uri.partition(":")[0]).create_device_by_uri(uri)
    if plugins is None:
        return rt.get_device(uri)
    with offered(plugins, rt.flags.parse_flags):
        return _binding.create_hal_driver(uri).create_device_by_uri(uri)


_open_host = functools.cache(Device)
# A Vulkan device closes with its last module or array. It holds memory, and on lavapipe a thread that never sleeps.
_open: weakref.WeakValueDictionary[str, Device] = weakref.WeakValueDictionary()


def open_device(name: str, plugins: tuple[int, ...] | None = None) -> Device:
    """With `plugins`, even none, a CPU device has a driver of its own, which notes the imports that it lacks."""
    if _DRIVERS.get(name, name).startswith("local-"):
        return _open_host(name, plugins)
    return _open.get(name) or _open.setdefault(name, Device(name))


def abandon(device: Device) -> None:
    """The driver lost it, so modules that start later must open another."""
    if _open.get(device.name) is device:
        del _open[device.name]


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
