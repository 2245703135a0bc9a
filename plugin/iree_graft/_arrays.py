"""Tensors that stay on a device between calls."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from iree_graft._unwinding import frees_buffers

if TYPE_CHECKING:
    from iree_graft._iree_runtime import Device

_DLPACK_CPU = (1, 0)


class DeviceArray:
    """An immutable tensor, from `module.to_device` or `function.on_device`. `numpy.asarray` copies it to the host."""

    def __init__(
        self, device: "Device", view: Any, dtype: np.dtype[Any], on_release: Callable[[Any], None] | None = None
    ) -> None:
        self._device, self._view, self._on_release = device, view, on_release
        self.shape: tuple[int, ...] = tuple(view.shape)
        self.dtype = dtype

    def __del__(self) -> None:
        if self._on_release is not None:
            self._on_release(self._view)
        del self._view  # before the device, which may close with this array

    def __repr__(self) -> str:
        return f"<{self.dtype}{list(self.shape)} on {self._device.name}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @frees_buffers
    def numpy(self) -> NDArray[Any]:
        """A new array with the contents."""
        array = self._device.read(self._view).view(self.dtype)
        return array.copy() if self._device.is_host else array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(f"{self} cannot be read without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """A copy on the host: IREE's Vulkan driver exports no memory."""
        if copy is False:
            raise BufferError(f"{self} cannot be exported without a copy")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU
