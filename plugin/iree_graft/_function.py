"""A call of a compiled function."""

import contextlib
import itertools
import math
import os
import select
import sys
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iree_graft._arrays import DeviceArray
from iree_graft._declarations import FRESH_RESULTS, Declaration, Entry, as_array
from iree_graft._iree_runtime import (
    ERRORS,
    SMALLEST_LOAN,
    Arguments,
    Device,
    View,
    abandon,
    cause,
    dtype_of,
    element_type,
    result_at,
)
from iree_graft._race import Race
from iree_graft._session import Session
from iree_graft._unwinding import frees_buffers
from iree_graft.errors import DeviceError, SignatureError

_LONGEST_LOAN = 10.0  # seconds
_BRIEF = 80e-6  # seconds; a call that is shorter would notice three system calls
_NO_PRIORITY = os.sched_param(0)


class Function:
    """An entry point. `signature` is None for a torch or ONNX model that stock IREE compiled."""

    def __init__(self, session: Session, name: str, handle: Any, declaration: str | None) -> None:
        self.name = name
        self.signature = signature = Declaration.parse(name, declaration) if declaration else None
        self._read_only = {at for at, entry in enumerate(signature.inputs if signature else ()) if entry.read_only}
        self._handle = handle
        self._session = session
        self._has_fresh_results = FRESH_RESULTS in handle.reflection
        self._is_brief = False
        self._is_new = True
        self._race: Race | None = None
        self._small: tuple[list[Any], Any, Any, Any] | None = None

    def __repr__(self) -> str:
        return f"<function {self.signature or self.name}>"

    def __call__(self, /, *arguments: Any, **named: Any) -> Any:
        """The result as a new array; several as a tuple."""
        if self._small is None or named or len(arguments) != len(self._small[0]):
            return self._call(arguments, named, False)
        # Small static tensors on the CPU, where the general path would take as long as the call itself.
        expected, copy_in, shape, dtype = self._small
        inputs, outputs = Arguments(len(arguments)), Arguments(1)
        try:
            for array, (its_shape, its_dtype, element) in zip(arguments, expected, strict=True):
                is_exact = type(array) is np.ndarray and array.shape == its_shape and array.dtype is its_dtype
                if not (is_exact and array.flags.c_contiguous):
                    return self._call(arguments, named, False)
                inputs.push_ref(copy_in(array, element))
            self._execute(inputs, outputs)
            return outputs.get_as_ref(0).deref(View).map().asarray(shape, dtype)
        except ERRORS as error:
            raise self._explain(error) from None

    def _prepare_race(self) -> None:
        signature = self.signature
        if signature and signature.is_stateless and self._session.can_run_inline:
            # With a dynamic size or a scalar, short calls say nothing of the next one.
            entries = (*signature.inputs, *signature.outputs)
            if all(entry.shape is not None and None not in entry.shape for entry in entries):
                self._race = Race()

    def _prepare_small(self, device: Device) -> None:
        def is_small(entry: Entry) -> bool:
            if entry.dtype is None or entry.shape is None:
                return False
            return 0 < math.prod(size or 0 for size in entry.shape) * entry.dtype.itemsize < SMALLEST_LOAN

        inputs, outputs = (self.signature.inputs, self.signature.outputs) if self.signature else ((), ())
        if device.is_host and len(outputs) == 1 and all(map(is_small, (*inputs, *outputs))):
            expected = [(entry.shape, entry.dtype, element_type(entry.dtype)) for entry in inputs]
            self._small = expected, device.copy_small, outputs[0].shape, outputs[0].dtype

    def on_device(self, /, *arguments: Any, **named: Any) -> Any:
        """As a call, but tensors that come out stay on the device, as `DeviceArray`s."""
        return self._call(arguments, named, True)

    @frees_buffers
    def _call(self, arguments: tuple[Any, ...], named: dict[str, Any], stays: bool) -> Any:
        signature = self.signature
        if signature is None:
            if named:
                raise SignatureError(f"{self.name} is stored without its inputs' names; pass them by position")
            values = [as_array(argument) for argument in arguments]
        else:
            values = signature.check(signature.bind(arguments, named) if named else arguments)
        loans: list[NDArray[Any]] = []
        try:
            # A result that stays may be an argument's own memory, and the caller is free to change that.
            results = self._invoke(values, None if stays else loans)
            for position in range(len(results)):
                results[position] = self._convert(results, position, values, loans, stays)
        except ERRORS as error:
            raise self._explain(error) from None
        if loans:
            _await_return(loans)
        return results[0] if len(results) == 1 else tuple(results) or None

    def _explain(self, error: Exception) -> Exception:
        text = cause(error)
        if "mismatch" in text and "INVALID_ARGUMENT" in text:  # the module checks what we could not
            return SignatureError(f"{self.name}: {text}")
        if "empty buffer range" in text or "size must be non-zero" in text:
            text = "a size is 0, which Vulkan takes only in a module with grafted kernels"
        if "DEVICE_LOST" in text:
            abandon(self._session.start()[0])
            text += "; load the module again to get a new device"
        return DeviceError(f"{self.name} failed: {text}")

    def _invoke(self, values: list[Any], loans: list[NDArray[Any]] | None) -> list[Any]:
        device = self._session.start()[0]
        if self._is_new:
            self._is_new = False
            self._prepare_small(device)
            self._prepare_race()
        inputs, outputs = Arguments(len(values)), Arguments(1)
        for position, value in enumerate(values):
            if isinstance(value, np.ndarray):
                inputs.push_ref(device.upload(value, loans if position in self._read_only else None))
            elif isinstance(value, DeviceArray):
                inputs.push_ref(self._pass(value, position, device))
            elif isinstance(value, float):
                inputs.push_float(value)
            else:
                inputs.push_int(value)
        self._execute(inputs, outputs)
        # A comprehension would hold `outputs` in a closure, out of the reach of `frees_buffers`.
        return list(map(result_at, itertools.repeat(outputs), range(len(outputs))))

    def _execute(self, inputs: Any, outputs: Any) -> None:
        session, race = self._session, self._race
        _, context, lock = session.start()
        with lock:
            if session.spares:
                session.recycle(context)
            if race and race.is_inline:
                context, self._is_brief = session.inline_context, True
            # The worker that wakes us signals twice. If we took its core in between, we would spin for a whole tick.
            yields = not self._is_brief and _change_policy(os.SCHED_OTHER, os.SCHED_BATCH)
            start = time.perf_counter()
            try:
                context.invoke(self._handle, inputs, outputs)
            except ERRORS:
                if not session.failures:
                    raise
            finally:
                self._is_brief = (seconds := time.perf_counter() - start) < _BRIEF
                if yields:
                    _change_policy(os.SCHED_BATCH, os.SCHED_OTHER)
            if race and race.is_on:
                race.note(seconds)
            if session.failures:
                raise session.failures.pop()

    def _pass(self, array: DeviceArray, position: int, device: Device) -> Any:
        if array._device.hal is not device.hal or not array.size:
            return device.upload(array.numpy(), None)
        if position not in self._read_only:
            return device.duplicate(array._view)
        if not self._has_fresh_results:
            array._on_release = None  # a result, or work that goes on, may hold its buffer
        return array._view

    def _convert(
        self, results: list[Any], position: int, values: list[Any], loans: list[NDArray[Any]], stays: bool
    ) -> Any:
        view, entry = results[position], self.signature and self.signature.outputs[position]
        if type(view) is not View:
            return bool(view) if entry and entry.element == "i1" else view
        device, dtype = self._session.start()[0], dtype_of(view)
        # Buffers do not keep their sign.
        wanted = entry.dtype if entry and entry.dtype is not None and entry.dtype.itemsize == dtype.itemsize else dtype
        if stays:
            return DeviceArray(device, view, wanted, self._session.release if self._has_fresh_results else None)
        array = device.read(view)
        if not device.is_host:
            if self._has_fresh_results:
                self._session.release(view)
        elif (loans or position or DeviceArray in map(type, values)) and any(
            np.may_share_memory(array, other) for other in (*loans, *results[:position], *_memories(values))
        ):
            array = array.copy()
        return array if wanted is dtype else array.view(wanted)


def _memories(values: list[Any]) -> list[NDArray[Any]]:
    return [x._device.read(x._view) for x in values if isinstance(x, DeviceArray) and x._device.is_host]


def _change_policy(old: int, new: int) -> bool:
    """Of the calling thread, if that has the old one and the system lets us."""
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(0) == old:
            os.sched_setscheduler(0, new, _NO_PRIORITY)
            return True
    return False


def _await_return(loans: list[NDArray[Any]]) -> None:
    """A function that updates the module's state may return while that work still reads the caller's arrays."""
    start = time.monotonic()
    while loans and (waited := time.monotonic() - start) < _LONGEST_LOAN:
        if sys.getrefcount(loans[-1]) > 2:
            # The worker needs the interpreter's lock to let go. time.sleep would take 50 µs at the least.
            select.select((), (), (), waited / 8 if waited > 1e-3 else 0)
        else:
            loans.pop()
