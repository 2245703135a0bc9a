"""Calls to the outside functions that PDL specs name."""

from collections.abc import Sequence

from iree.compiler import ir

from iree_graft import _scope
from iree_graft._dispatch import Argument, BoundBuffer, Launch, dispatch
from iree_graft._operands import Buffer, Extent, scalar_value, shape_of
from iree_graft._outside import calls
from iree_graft._outside.objects import Inputs
from iree_graft._outside.prototype import Parameter, Prototype
from iree_graft._scope import NoMatch
from iree_graft._types import DType, dtype_of
from iree_graft.errors import SignatureError
from iree_graft.language._values import Value


def call_function(
    name: str,
    inputs: Sequence[ir.Value],
    results: Sequence[tuple[ir.Type, Sequence[ir.Value]]],
    scalars: Sequence[ir.Value],
) -> list[ir.Value]:
    """Dispatch `name(inputs, results, scalars)` at the insertion point. A tensor is a pointer and an offset.

    `results` has each result's type and dynamic sizes. As in stock IREE, `inputs` and `scalars` may both hold
    tensors and scalars. The function is linked from the compile's kernel files, or is a run-time import if it has none.
    """
    scope = _scope.for_dispatch(f"calling '{name}'")
    calls.cpu_target(scope, name)
    groups = {
        "in": [_operand(name, value) for value in inputs],
        "out": [_result(name, *result) for result in results],
        "arg": [_operand(name, value) for value in scalars],
    }
    arguments = [argument for group in groups.values() for argument in group]
    found = None
    if scope.kernels:
        parameters = (_parameter(f"{stem}{n}", item) for stem, group in groups.items() for n, item in enumerate(group))
        found = calls.built(scope, Prototype(name, tuple(parameters), offsets=True), Inputs(scope.kernels))

    def body(bound: list[BoundBuffer | Value]) -> Launch:
        if found:
            calls.call_linked(found, bound)
        else:
            calls.call_imported(name, bound)
        return Launch()

    return dispatch(name, ("function", name), arguments, body)


def _dtype(name: str, type_: ir.Type) -> DType:
    is_tensor = isinstance(type_, ir.RankedTensorType) and type_.encoding is None
    dtype = dtype_of(type_)
    if dtype is None or dtype.mlir != (type_.element_type if is_tensor else type_):
        raise NoMatch(f"'{name}' cannot take or give {type_}")
    if is_tensor and dtype.kind == "index":
        raise NoMatch(f"'{name}' cannot take or give {type_}, whose element size IREE decides later")
    if why := _scope.current(name).find_target().absent.get(dtype.name):
        raise NoMatch(why)
    return dtype


def _operand(name: str, value: ir.Value) -> Argument:
    dtype = _dtype(name, value.type)
    return (
        Buffer(dtype, shape_of(value), value) if isinstance(value.type, ir.ShapedType) else scalar_value(value, dtype)
    )


def _result(name: str, type_: ir.Type, sizes: Sequence[ir.Value]) -> Argument:
    if not isinstance(type_, ir.RankedTensorType):
        raise SignatureError(f"a result of '{name}' must be a ranked tensor, not {type_}")
    wanted = sum(size < 0 for size in type_.shape)
    if len(sizes) != wanted or not all(isinstance(size.type, ir.IndexType) for size in sizes):
        given = ", ".join(str(size.type) for size in sizes) or "none"
        raise SignatureError(f"the result {type_} of '{name}' needs {wanted} size(s) of type index, and has {given}")
    dynamic = iter(sizes)
    shape: tuple[Extent, ...] = tuple(size if size >= 0 else Value.size(next(dynamic)) for size in type_.shape)
    return Buffer(_dtype(name, type_), shape, None, True, shape)


def _parameter(name: str, argument: Argument) -> Parameter:
    if isinstance(argument, Value):
        return Parameter(name, argument.dtype)
    return Parameter(name, argument.dtype, "output" if argument.written else "input")
