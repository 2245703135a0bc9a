"""Asks the Vulkan loader for what IREE's runtime does not pass on: compute limits, wide types and matrix shapes."""

import ctypes
import struct
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_uint32, c_void_p
from dataclasses import dataclass
from typing import Any

from iree_graft.errors import DeviceError

_VERSION_1_3 = 1 << 22 | 3 << 12
_COMPUTE_LIMITS = 512  # the offset of limits.maxComputeSharedMemorySize in VkPhysicalDeviceProperties
_WIDE_TYPES = 39 * 4  # the offset of shaderFloat64, shaderInt64 and shaderInt16 in VkPhysicalDeviceFeatures
_MATRIX = struct.Struct("I4xP9I4x")  # VkCooperativeMatrixPropertiesKHR
_MATRIX_TAG = 1000506001
_SUBGROUP_SCOPE = 3
_COMPONENTS = dict(enumerate("f16 f32 f64 i8 i16 i32 i64 u8 u16 u32 u64".split()))


@dataclass(frozen=True)
class Matrix:
    """A cooperative matrix product that a subgroup can do: (m, k) by (k, n)."""

    m: int
    n: int
    k: int
    operand: str
    accumulator: str


@dataclass(frozen=True)
class Limits:
    workgroup_memory_bytes: int
    workgroup_counts: tuple[int, ...]
    threads: int
    workgroup_sizes: tuple[int, ...]
    has_f64: bool
    has_i64: bool
    has_i16: bool
    matrices: tuple[Matrix, ...]


def query(ordinal: int, has_matrices: bool) -> Limits:
    """The limits of the loader's device of that ordinal."""
    try:
        loader = ctypes.CDLL("libvulkan.so.1")
    except OSError as error:
        raise DeviceError(f"cannot ask the Vulkan device for its limits: {error}") from None
    application = ctypes.create_string_buffer(struct.pack("I4xPPI4xPII", 0, 0, 0, 0, 0, 0, _VERSION_1_3))
    request = struct.pack("I4xPI4xPI4xPI4xP", 1, 0, 0, ctypes.addressof(application), 0, 0, 0, 0)
    instance = c_void_p()
    if status := loader.vkCreateInstance(request, None, byref(instance)):
        raise DeviceError(f"cannot ask the Vulkan device for its limits: vkCreateInstance gave {status}")
    try:
        handles = (c_void_p * (ordinal + 1))()
        loader.vkEnumeratePhysicalDevices(instance, byref(c_uint32(len(handles))), handles)
        if not handles[ordinal]:
            raise DeviceError(f"the Vulkan loader has no device {ordinal}")
        device = c_void_p(handles[ordinal])
        properties, features = ctypes.create_string_buffer(1024), ctypes.create_string_buffer(256)
        loader.vkGetPhysicalDeviceProperties(device, properties)
        loader.vkGetPhysicalDeviceFeatures(device, features)
        # IREE keeps limits as signed integers.
        limits = [min(limit, 2**31 - 1) for limit in struct.unpack_from("8I", properties, _COMPUTE_LIMITS)]
        has_f64, has_i64, has_i16 = map(bool, struct.unpack_from("3I", features, _WIDE_TYPES))
        matrices = _matrices(loader, instance, device) if has_matrices else ()
        return Limits(limits[0], tuple(limits[1:4]), limits[4], tuple(limits[5:]), has_f64, has_i64, has_i16, matrices)
    finally:
        loader.vkDestroyInstance(instance, None)


def _matrices(loader: Any, instance: c_void_p, device: c_void_p) -> tuple[Matrix, ...]:
    find = CFUNCTYPE(c_void_p, c_void_p, c_char_p)(("vkGetInstanceProcAddr", loader))
    address = find(instance, b"vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR")
    ask, count = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p)(address), c_uint32()
    ask(device, byref(count), None)
    rows = ctypes.create_string_buffer(_MATRIX.pack(_MATRIX_TAG, *[0] * 10) * count.value)
    ask(device, byref(count), rows)
    return tuple(
        Matrix(m, n, k, _COMPONENTS[a], _COMPONENTS[c])
        for _, _, m, n, k, a, b, c, result, saturates, scope in _MATRIX.iter_unpack(rows.raw[:-1])
        if a == b and c == result and {a, c} <= _COMPONENTS.keys() and not saturates and scope == _SUBGROUP_SCOPE
    )
