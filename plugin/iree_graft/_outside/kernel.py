"""What the kernels that are declared by a typed signature alone have in common."""

import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from iree.compiler import ir

from iree_graft import _locations
from iree_graft._binding import Binding, constant_key
from iree_graft._dims import Size, dims_in
from iree_graft._kernel import Kernel
from iree_graft._operands import Buffer, Extent
from iree_graft._scope import NoMatch, Scope
from iree_graft._target import Target
from iree_graft._types import DType
from iree_graft.errors import KernelError
from iree_graft.language._values import Value

File: TypeAlias = str | os.PathLike[str]
Grid: TypeAlias = Size | int | Sequence[Size | int]


@dataclass(frozen=True)
class Call:
    """One call's arguments, by name and in the signature's order."""

    binding: Binding
    operands: dict[str, Buffer | Value]
    constants: dict[str, Any]
    sizes: dict[str, Extent]
    types: dict[str, DType]

    @property
    def buffers(self) -> dict[str, Buffer]:
        return {name: operand for name, operand in self.operands.items() if isinstance(operand, Buffer)}

    def summary(self) -> str:
        """For the report, where one executable serves every size."""
        operands = self.operands.values()
        return ", ".join(
            "?x" * (len(item.shape) if isinstance(item, Buffer) else 0) + item.dtype.name for item in operands
        )

    def require_types(self, target: Target) -> None:
        for operand in self.operands.values():
            if not target.has(operand.dtype):
                raise NoMatch(target.absent[operand.dtype.name])


class OutsideKernel(Kernel):
    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(function)
        self.where = f"{_locations.definition(function)}: kernel '{self.name}'"

    def build(self, *args: Any, **kwargs: Any) -> Any:
        scope = self._scope_of_call()
        binding = Binding(self.name, self.signature, args, kwargs)
        operands = {name: binding.arguments[name] for name in binding.arguments if not self.is_constant(name)}
        constants = {name: binding.arguments[name] for name in binding.arguments if self.is_constant(name)}
        for name, value in constants.items():
            constant_key(name, value)  # refuses a run-time value
        sizes = {dim.name: binding.sizes[dim] for dim in self.signature.dims}
        types = {variable.__name__: binding.types[variable] for variable in self.signature.type_variables}
        results = self.emit(scope, Call(binding, operands, constants, sizes, types))
        return results[0] if len(results) == 1 else tuple(results)

    def emit(self, scope: Scope, call: Call) -> list[ir.Value]:
        """Build the call at the insertion point. Returns a tensor for each written buffer."""
        raise NotImplementedError

    def error(self, cause: object) -> KernelError:
        return KernelError(f"{self.where}: {cause}")

    def locate(self, file: File) -> Path:
        """A relative path starts at the Python file that declares the kernel."""
        return Path(inspect.getfile(self.function)).absolute().parent / file

    def checked_grid(self, grid: Grid) -> tuple[Size | int, ...]:
        axes = tuple(grid) if isinstance(grid, Sequence) else (grid,)
        for size in axes:
            if not isinstance(size, Size | int) or (isinstance(size, int) and size < 0):
                raise self.error(f"a grid's sizes are ints or come from iree_graft.dims; {size!r} is neither")
            if unknown := [dim for dim in dims_in(size) if dim not in self.signature.dims]:
                raise self.error(f"the grid uses {unknown[0]}, which is not in the signature")
        return axes

    def literal(self, name: str, value: Any) -> str:
        """A compile-time value as C and GLSL spell it."""
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, int):
            return f"({int(value)})"
        if isinstance(value, float) and value - value == 0:
            return f"({value!r})"
        raise self.error(f"'{name}' becomes a macro, so it must be an int, a bool or a finite float, not {value!r}")
