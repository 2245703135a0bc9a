"""The run-time side of host kernels."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from iree_graft.errors import DeviceError

if TYPE_CHECKING:
    from iree_graft._iree_runtime import Device

MODULE = "graft_host"


@dataclass(frozen=True)
class Slot:
    """A parameter. A tensor arrives as the sizes that the kernel sees, the caller's sizes, and any buffer."""

    name: str
    role: Literal["scalar", "Tensor", "Out", "InOut"]
    dtype: np.dtype[Any]
    rank: int = 0
    callers_rank: int = 0


@dataclass(frozen=True)
class Callback:
    """`convention` is the VM's string for the types of the import `name`."""

    name: str
    convention: str
    function: Callable[..., Any]
    slots: Sequence[Slot]
    constants: Mapping[str, Any]

    def __call__(self, device: "Device", values: Iterator[Any]) -> list[Any]:
        """The buffer views of the results."""
        arguments, results = dict(self.constants), []
        for slot in self.slots:
            if slot.role == "scalar":
                arguments[slot.name] = np.array(next(values)).astype(slot.dtype)[()]
                continue
            shape, callers = ([next(values) for _ in range(rank)] for rank in (slot.rank, slot.callers_rank))
            if slot.role == "Out":
                array = np.zeros(shape, slot.dtype)
            else:  # a copy, since IREE reuses the buffer and the function may keep the array
                array = device.read(next(values)).view(slot.dtype).reshape(shape).copy()
                array.flags.writeable = slot.role == "InOut"
            arguments[slot.name] = array
            if slot.role != "Tensor":
                results.append(array.reshape(callers))
        self._run(arguments)
        return [device.upload(result, None) for result in results]

    def _run(self, arguments: dict[str, Any]) -> None:
        code = self.function.__code__
        title = f"host kernel '{self.function.__name__}'"
        try:
            returned = self.function(**arguments)
        except Exception as error:
            lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code is code]
            where = f"{code.co_filename}:{lines[0] if lines else code.co_firstlineno}"
            raise DeviceError(f"{where}: {title} raised {type(error).__name__}: {error}") from error
        if returned is not None:
            raise DeviceError(
                f"{code.co_filename}:{code.co_firstlineno}: {title} returned a value; "
                "it must fill its Out arrays in place, as in y[...] = x"
            )
