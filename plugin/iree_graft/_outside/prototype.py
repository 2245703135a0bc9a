"""A C function's prototype, and the C that is generated from it."""

import re
from dataclasses import dataclass
from typing import Literal

from iree_graft._types import DType, bf16, boolean
from iree_graft.errors import KernelError

_NAMED = {
    "f16": "_Float16",
    "bf16": "uint16_t",
    "f32": "float",
    "f64": "double",
    "bool": "bool",
    "index": "size_t",
}
_INCLUDES = "#include <stdbool.h>\n#include <stddef.h>\n#include <stdint.h>\n"

# Compilers emit calls to these of their own accord, and IREE's embedded ELF has none of them.
_MEMORY = """
#define WEAK __attribute__((weak))
WEAK void* memcpy(void* restrict to, const void* restrict from, size_t n) {
  for (size_t i = 0; i < n; i++) ((char*)to)[i] = ((const char*)from)[i];
  return to;
}
WEAK void* memmove(void* to, const void* from, size_t n) {
  if ((uintptr_t)to < (uintptr_t)from)
    for (size_t i = 0; i < n; i++) ((char*)to)[i] = ((const char*)from)[i];
  else
    while (n--) ((char*)to)[n] = ((const char*)from)[n];
  return to;
}
WEAK void* memset(void* to, int byte, size_t n) {
  for (size_t i = 0; i < n; i++) ((char*)to)[i] = (char)byte;
  return to;
}
WEAK int memcmp(const void* a, const void* b, size_t n) {
  for (const unsigned char *x = a, *y = b; n--; x++, y++)
    if (*x != *y) return *x - *y;
  return 0;
}
"""


def c_type(dtype: DType) -> str:
    return _NAMED.get(dtype.name, f"{dtype.kind}{dtype.bits}_t")


def identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise KernelError(f"{name!r} is not a name that C can have")
    return name


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: DType
    kind: Literal["scalar", "input", "output"] = "scalar"

    @property
    def type(self) -> str:
        if self.kind == "scalar":
            return "float" if self.dtype is bf16 else c_type(self.dtype)
        return f"{'const ' * (self.kind == 'input')}{c_type(self.dtype)}*"


@dataclass(frozen=True)
class Prototype:
    """With `offsets`, each pointer is a buffer's start and is followed by the tensor's offset in elements."""

    name: str
    parameters: tuple[Parameter, ...]
    offsets: bool
    definitions: tuple[str, ...] = ()  # lines for the header

    def __post_init__(self) -> None:
        identifier(self.name)

    def __str__(self) -> str:
        return self._declaration("{} {}")

    def _declaration(self, form: str) -> str:
        parts = []
        for parameter in self.parameters:
            parts.append(form.format(parameter.type, parameter.name))
            if self.offsets and parameter.kind != "scalar":
                parts.append(form.format("size_t", f"{parameter.name}_offset"))
        return f"void {self.name}({', '.join(parts)})"

    def header(self) -> str:
        # The names are comments, since a Python name may be a keyword or a macro in C.
        return "\n".join([_INCLUDES, *self.definitions, self._declaration("{} /* {} */") + ";\n"])

    def entry(self, symbol: str) -> str:
        """The function that the dispatch calls. It takes scalars in 32 bits or more, which every ABI passes alike."""
        taken, passed = [], []
        for position, parameter in enumerate(self.parameters):
            name = f"graft_{position}"
            if parameter.kind == "scalar":
                taken.append(f"{'int32_t' if parameter.dtype is boolean else c_type(parameter.dtype.carrier)} {name}")
                passed.append(name)
            else:
                taken.append(f"{parameter.type} {name}, size_t {name}_offset")
                passed.append(f"{name}{', ' if self.offsets else ' + '}{name}_offset")
        call = f"void {symbol}({', '.join(taken)}) {{ {self.name}({', '.join(passed)}); }}"
        return "\n".join([_INCLUDES, self._declaration("{} /* {} */") + ";", call, _MEMORY])
