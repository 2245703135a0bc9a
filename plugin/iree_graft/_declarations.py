"""The signature of a compiled function, from the declaration that IREE stores with it."""

import re
import urllib.parse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from iree_graft._arrays import DeviceArray
from iree_graft.errors import SignatureError

KEY = "iree.abi.declaration"
# Between `_reuse` and the runtime: a function's mark, and the function that takes back its results above that size.
FRESH_RESULTS = "graft.fresh_results"
RECYCLE = "__graft_recycle"
POOLED_BYTES = 64 << 20
STATELESS = " {graft.stateless}"  # ends a declaration if a second instance of the module is cheap, and acts the same

_ENTRY = re.compile(
    r"%(\"[^\"]*\"|[^\s:]+): (?:tensor<((?:[\d?]+x)*)(complex<\w+>|\w+)[^>]*>|([^\s,){]+))( {graft\.read_only})?"
)
_NAMES = {"i1": "bool", "index": "int64", "bf16": "bfloat16", "complex<f32>": "complex64", "complex<f64>": "complex128"}


def numpy_type(element: str) -> np.dtype[Any] | None:
    if element == "bf16":
        import ml_dtypes  # noqa: F401 (it registers the name with NumPy)
    kinds = {"f": "float", "i": "int", "si": "int", "ui": "uint"}
    found = re.fullmatch(r"(f|i|si|ui)(8|16|32|64)", element)
    name = _NAMES.get(element) or (found and kinds[found[1]] + found[2])
    return np.dtype(name) if name else None


def as_array(argument: Any) -> Any:
    """A NumPy array, unless it is on one of our devices. Other devices' tensors come to the host by DLPack."""
    if isinstance(argument, DeviceArray):
        return argument
    if hasattr(argument, "__dlpack__") and (not hasattr(argument, "__array__") or argument.__dlpack_device__()[0] != 1):
        return np.from_dlpack(argument, device="cpu")
    return np.asarray(argument)


def with_read_only(declaration: str, read_only: list[bool]) -> str:
    """The declaration with a mark on those of its tensor arguments."""
    flags = iter(read_only)
    return _ENTRY.sub(
        lambda m: m[0] + " {graft.read_only}" * bool(next(flags, False) and m[3] and not m[5]), declaration
    )


def with_names(declaration: str, names: Sequence[str]) -> str:
    """The declaration with those names for its arguments, if there is one for each."""
    inputs, arrow, outputs = declaration.rpartition(") -> (")
    if len(_ENTRY.findall(inputs)) != len(names):
        return declaration
    quoted = (urllib.parse.quote(name) for name in names)
    return _ENTRY.sub(lambda m: f'%"{next(quoted)}"{m[0][1 + len(m[1]) :]}', inputs) + arrow + outputs


@dataclass(frozen=True)
class Entry:
    """An argument or result. `shape` is None for a scalar, and holds None for a dynamic size."""

    element: str
    dtype: np.dtype[Any] | None  # None for a type that NumPy lacks
    shape: tuple[int | None, ...] | None
    read_only: bool = False  # whether the function is known to leave the argument's memory as it is
    name: str = ""

    def __str__(self) -> str:
        name = self.element if self.dtype is None else self.dtype.name
        return name if self.shape is None else f"{name}[{', '.join('?' if n is None else str(n) for n in self.shape)}]"

    def accepts(self, array: Any) -> bool:
        if array.dtype != self.dtype and not self._is_same_bits(array.dtype):
            return False
        wanted = self.shape or ()
        return array.shape == wanted or (
            array.ndim == len(wanted) and all(n is None or n == m for n, m in zip(wanted, array.shape, strict=True))
        )

    def _is_same_bits(self, dtype: np.dtype[Any]) -> bool:
        """MLIR's `i32` has no sign, so it takes uint32 too."""
        return dtype.kind == "u" and dtype.isnative and self.element == f"i{dtype.itemsize * 8}"


@dataclass(frozen=True)
class Declaration:
    name: str
    inputs: tuple[Entry, ...]
    outputs: tuple[Entry, ...]
    is_stateless: bool

    @classmethod
    def parse(cls, name: str, text: str) -> Self:
        def entries(part: str) -> tuple[Entry, ...]:
            return tuple(
                Entry(
                    scalar or element,
                    numpy_type(scalar or element),
                    None if scalar else tuple(None if n == "?" else int(n) for n in sizes.split("x")[:-1]),
                    bool(mark),
                    urllib.parse.unquote(label.strip('"')),
                )
                for label, sizes, element, scalar, mark in _ENTRY.findall(part)
            )

        inputs, _, outputs = text.rpartition(") -> (")
        return cls(name, entries(inputs), entries(outputs), text.endswith(STATELESS))

    def __str__(self) -> str:
        inputs, outputs = (", ".join(map(str, entries)) for entries in (self.inputs, self.outputs))
        return f"{self.name}({inputs}) -> {outputs if len(self.outputs) == 1 else f'({outputs})'}"

    def mismatch(self, cause: str) -> SignatureError:
        return SignatureError(f"{cause}; expected {self}")

    def bind(self, arguments: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
        """All the arguments, by position."""
        names = [entry.name for entry in self.inputs]
        rest = names[len(arguments) :]
        faults = [
            f"{'got two values for' if n in names else 'there is no input'} '{n}'" for n in named if n not in rest
        ]
        faults += [f"the input '{name}' is missing" for name in rest if name not in named]
        if faults:
            raise self.mismatch(f"{faults[0]} (the inputs are {', '.join(names) or 'none'})")
        return (*arguments, *(named[name] for name in rest))

    def check(self, arguments: tuple[Any, ...]) -> list[Any]:
        """The arguments as arrays and Python numbers. Arrays are never converted; Python numbers and lists are."""
        if len(arguments) != len(self.inputs):
            raise self.mismatch(f"got {len(arguments)} argument(s)")
        return [self._fit(position, *pair) for position, pair in enumerate(zip(self.inputs, arguments, strict=True))]

    def _fit(self, position: int, entry: Entry, argument: Any) -> Any:
        if type(argument) is np.ndarray and argument.shape == entry.shape and argument.dtype is entry.dtype:
            return argument
        try:
            array = as_array(argument)
            if entry.dtype is not None and type(argument) in (list, tuple, int, float, bool):
                is_exact = array.dtype.kind in "bi" and (entry.dtype.kind != "b" or array.dtype.kind == "b")
                if is_exact or not array.size or (array.dtype.kind == "f" and entry.dtype.kind in "fcV"):
                    array = np.array(argument, entry.dtype)
        except (ValueError, TypeError, OverflowError, BufferError, RuntimeError) as error:
            raise self.mismatch(f"argument {position} cannot be converted: {error}") from None
        if entry.element == "!hal.buffer_view":  # the function takes any tensor
            return array
        if not entry.accepts(array):
            raise self.mismatch(f"argument {position} is {array.dtype}{list(array.shape)}")
        return np.asarray(array).item() if entry.shape is None else array
