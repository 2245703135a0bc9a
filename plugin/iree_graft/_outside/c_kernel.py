"""`@c_kernel`: a C function behind a typed signature."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from iree.compiler import ir
from iree.compiler.dialects import stream

from iree_graft._dims import evaluate
from iree_graft._dispatch import BoundBuffer, Launch, dispatch
from iree_graft._outside import calls
from iree_graft._outside.kernel import Call, File, Grid, OutsideKernel
from iree_graft._outside.objects import Inputs, checked_files
from iree_graft._outside.prototype import Parameter, Prototype, c_type, identifier
from iree_graft._scope import Scope
from iree_graft._signature import TensorSpec
from iree_graft._types import DType, index
from iree_graft.errors import KernelError, SignatureError, UsageError
from iree_graft.language._math import maximum
from iree_graft.language._values import Value, cast


class CKernel(OutsideKernel):
    def __init__(
        self, function: Callable[..., None], files: Sequence[File], symbol: str | None, grid: Grid, options: Inputs
    ) -> None:
        super().__init__(function)
        self._grid = self.checked_grid(grid)
        try:
            self._symbol = identifier(symbol or self.name)
            self._inputs = Inputs(checked_files([*map(self.locate, files)]), options.libraries, options.flags)
        except (KernelError, UsageError) as error:
            raise self.error(error) from None

    def header(self, **settings: Any) -> str:
        """The header that the C is compiled with. `settings` gives each type variable and compile-time parameter."""
        defaults = {name: p.default for name, p in self.signature.inputs.parameters.items() if p.default is not p.empty}
        given = defaults | settings
        types = [variable.__name__ for variable in self.signature.type_variables]
        constants = [name for name in self.signature.annotations if self.is_constant(name)]
        if absent := [name for name in (*types, *constants) if name not in given]:
            raise SignatureError(f"the header of '{self.name}' depends on {absent[0]}; pass it, as {absent[0]}=...")
        return self._prototype({n: given[n] for n in types}, {n: given[n] for n in constants}).header()

    def _prototype(self, types: Mapping[str, DType], constants: Mapping[str, Any]) -> Prototype:
        def resolve(element: DType | TypeVar) -> DType:
            return types[element.__name__] if isinstance(element, TypeVar) else element

        parameters = [
            Parameter(name, resolve(kind.element), "input" if kind.role == "Tensor" else "output")
            if isinstance(kind, TensorSpec)
            else Parameter(name, resolve(kind))
            for name, kind in self.signature.annotations.items()
            if not self.is_constant(name)
        ]
        parameters += [Parameter(dim.name, index) for dim in self.signature.dims]
        parameters += [Parameter(f"block{axis}", index) for axis in range(len(self._grid))]
        definitions = [f"typedef {c_type(dtype)} {identifier(name)};" for name, dtype in types.items()]
        definitions += [f"#define {identifier(name)} {self.literal(name, v)}" for name, v in constants.items()]
        return Prototype(self._symbol, tuple(parameters), offsets=False, definitions=tuple(definitions))

    def emit(self, scope: Scope, call: Call) -> list[ir.Value]:
        call.require_types(calls.cpu_target(scope, self.name))
        prototype = self._prototype(call.types, call.constants)
        try:
            found = calls.built(scope, prototype, self._inputs)
        except KernelError as error:
            raise self.error(error) from None
        dynamic = [size for size in call.sizes.values() if isinstance(size, Value)]

        def body(bound: list[BoundBuffer | Value]) -> Launch:
            given = iter(item for item in bound[: len(dynamic)] if isinstance(item, Value))
            sizes = {
                dim: size if isinstance(size, int) else Value.size(next(given).scalar)
                for dim, size in zip(self.signature.dims, call.sizes.values(), strict=True)
            }
            formulas = (evaluate(size, sizes) for size in self._grid)  # such as N - 1, which may be negative
            counts = [max(count, 0) if isinstance(count, int) else maximum(count, 0) for count in formulas]
            extents = [cast(size, index) for size in (*sizes.values(), *_position(counts))]
            calls.call_linked(found, [*bound[len(dynamic) :], *extents])
            return Launch((math.prod(counts), 1))

        static = tuple(size if isinstance(size, int) else None for size in call.sizes.values())
        return dispatch(self.name, (self, prototype, static), [*dynamic, *call.operands.values()], body)


def _position(counts: Sequence[Any]) -> list[Any]:
    """This workgroup's place in the grid. IREE numbers them along one axis, so a grid can have any rank."""
    rest: Any = Value.size(stream.DispatchWorkgroupIDOp(ir.IntegerAttr.get(index.mlir, 0)).result)
    places = []
    for count in reversed(counts[1:]):
        count = max(1, count) if isinstance(count, int) else count  # an empty grid never runs
        places.append(rest % count)
        rest = rest // count
    return [rest, *reversed(places)] if counts else []


def c_kernel(
    *files: File, symbol: str | None = None, grid: Grid = (), libraries: Sequence[str] = (), flags: Sequence[str] = ()
) -> Callable[[Callable[..., None]], CKernel]:
    """Declare a kernel that is the C function `symbol`, by default the one of the same name, in these files.

    It takes the tensors as pointers and the scalars, in order; then each dim; then its place along each axis of
    `grid`. `libraries` are names, as after `-l`. `flags` go to the C compiler.
    """
    if not files or any(callable(file) for file in files):
        raise KernelError('name the kernel\'s files, as in @c_kernel("kernel.c")')
    names, options = ((words,) if isinstance(words, str) else tuple(words) for words in (libraries, flags))
    return lambda function: CKernel(function, files, symbol, grid, Inputs((), names, options))
