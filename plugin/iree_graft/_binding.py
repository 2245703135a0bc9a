"""Fits the arguments of one call to a kernel's signature."""

import inspect
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from types import ModuleType
from typing import Any, TypeVar

from iree.compiler import ir

from iree_graft import _tunable
from iree_graft._build.builder import Builder
from iree_graft._build.inputs import wrap
from iree_graft._build.views import View
from iree_graft._dims import Dim, Size, dims_in, evaluate
from iree_graft._operands import Buffer, Extent, require_equal, scalar_value, shape_of
from iree_graft._signature import Signature, TensorSpec
from iree_graft._types import DType, dtype_of, index
from iree_graft.errors import SignatureError
from iree_graft.language._values import Value, cast
from iree_graft.ops._array import Array
from iree_graft.ops._extent import Sym, extent


class Binding:
    """What one call makes of each dim, type variable and parameter. New ops go to the insertion point.

    With `views`, a `Strided` parameter becomes a View; else it is passed as a `Tensor` is.
    """

    def __init__(
        self, name: str, signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any], views: bool = False
    ) -> None:
        self.builder = Builder()
        self._name = name
        self._views = views
        self._title = f"{name}({signature})"
        self.sizes: dict[Dim, Extent] = {}
        self.types: dict[TypeVar, DType] = {}
        self.arguments: dict[str, Any] = {}  # a Buffer or View, a run-time scalar's Value, or a compile-time value
        self._leading: dict[Dim, tuple[Extent, ...]] = {}

        kwargs = dict(kwargs)
        for dim in signature.dims:
            if dim.name in kwargs and dim.name not in signature.inputs.parameters:
                self.sizes[dim] = self._size_argument(dim, kwargs.pop(dim.name))
        for variable in signature.type_variables:
            if variable.__name__ in kwargs and variable.__name__ not in signature.inputs.parameters:
                self.types[variable] = kwargs.pop(variable.__name__)
                if not isinstance(self.types[variable], DType):
                    raise self._error(f"{variable.__name__}= takes an element type, such as f32")
        try:
            bound = signature.inputs.bind(*args, **kwargs)
        except TypeError as error:
            raise self._error(str(error)) from None
        bound.apply_defaults()
        given = {name: _as_value(value) for name, value in bound.arguments.items()}
        absent = {name for name, spec in signature.tensors.items() if spec.optional and given[name] is None}
        present = {name: spec for name, spec in signature.tensors.items() if name in given and name not in absent}
        shapes = {name: self._read(name, spec, given[name]) for name, spec in present.items()}
        # Static sizes first, so that they win over run-time ones; formulas last, when their dims are known.
        facts = [
            (name, *fact) for name in shapes for fact in zip(signature.tensors[name].shape, shapes[name], strict=True)
        ]
        for name, size, own in sorted(facts, key=lambda fact: (not isinstance(fact[1], Dim), _is_dynamic(fact[2]))):
            if isinstance(size, Dim) and size not in self.sizes:
                self.sizes[size] = own
            else:
                self._require_equal(self._evaluate(size), own, f"a size of '{name}' is not {size}")
        for name, annotation in signature.annotations.items():
            if isinstance(annotation, DType | TypeVar):
                given[name] = self._scalar(name, annotation, given[name])
        for name, annotation in signature.annotations.items():
            is_tensor = isinstance(annotation, TensorSpec) and name not in absent
            self.arguments[name] = self._buffer(annotation, given.get(name)) if is_tensor else given[name]
        _tunable.resolve(self._name, self.arguments, self.sizes, self.types)

    def _error(self, cause: str) -> SignatureError:
        return SignatureError(f"{cause}; the kernel is {self._title}")

    def _size_argument(self, dim: Dim, size: Any) -> Extent:
        if isinstance(size, Sym | Size):
            return self.builder.size(extent(size))
        if isinstance(size := _as_value(size), ir.Value) and isinstance(size.type, ir.IndexType):
            return Value.size(size)
        if (isinstance(size, int) and size >= 0) or (isinstance(size, Value) and size.dtype is index):
            return size
        raise self._error(f"{dim.name}= takes a size, as an int or an index value, not {size!r}")

    def _element(self, name: str, wanted: DType | TypeVar, actual: ir.Type, own: DType | None = None) -> DType:
        found = own or dtype_of(actual)
        if isinstance(wanted, TypeVar):
            choices = [self.types[wanted]] if wanted in self.types else list(wanted.__constraints__) or [found]
            choices.sort(key=lambda choice: choice is not found)
        else:
            choices = [wanted]
        # IR integers have no sign, so i32 data may be taken for u32.
        element = actual.element_type if isinstance(actual, ir.ShapedType) else actual
        fit = next((choice for choice in choices if choice is not None and choice.mlir == element), None)
        if fit is None:
            raise self._error(f"'{name}' is {actual}" + (f", not {' or '.join(map(str, choices))}" if found else ""))
        if isinstance(wanted, TypeVar):
            self.types[wanted] = fit
        return fit

    def _read(self, name: str, spec: TensorSpec, tensor: Any) -> tuple[Extent, ...]:
        """The tensor's sizes, one for each entry of the spec's shape."""
        actual = getattr(tensor, "type", type(tensor).__name__)
        if isinstance(tensor, Array) and tensor.dtype is not None:
            actual = self.builder.type(tensor.shape, tensor.dtype)
        if not isinstance(actual, ir.RankedTensorType) or actual.encoding is not None:
            raise self._error(f"'{name}' is {actual}, not a plain ranked tensor")
        self._element(name, spec.element, actual, tensor.dtype if isinstance(tensor, Array) else None)
        shape, star = self.builder.shape(tensor.shape) if isinstance(tensor, Array) else shape_of(tensor), _star(spec)
        extra = len(shape) - len(spec.shape)
        if extra < -1 or (extra and star is None):
            raise self._error(f"'{name}' is {actual}, which has the wrong rank")
        if star is None:
            return shape
        self._leading.setdefault(star, shape[: extra + 1])
        return math.prod(shape[: extra + 1]) if extra else shape[0], *shape[extra + 1 :]

    def _evaluate(self, size: Size | int) -> Extent:
        if missing := next((dim for dim in dims_in(size) if dim not in self.sizes), None):
            raise self._error(f"no argument gives {missing}; pass it, as {missing.name}=...")
        if isinstance(value := evaluate(size, self.sizes), int) and value < 0:
            raise self._error(f"the size {size} comes to {value}")
        return value

    def _require_equal(self, wanted: Extent, actual: Extent, problem: str) -> None:
        if _is_dynamic(wanted) or _is_dynamic(actual):
            require_equal(wanted, actual, f"{self._title}: {problem}")
        elif wanted != actual:
            raise self._error(f"{problem}: it is {actual}, not {wanted}")

    def _scalar(self, name: str, wanted: DType | TypeVar, scalar: Any) -> Value:
        if isinstance(scalar, Sym | Size):
            scalar = self.builder.size(extent(scalar))
        if isinstance(scalar, Array) and math.prod(scalar.shape) == 1:
            known, own = scalar.value, scalar.dtype
            scalar = scalar_value(self.builder.scalar(scalar), own) if known is None else known.item()
        if isinstance(scalar, ir.Value) and not isinstance(scalar.type, ir.ShapedType):
            return scalar_value(scalar, self._element(name, wanted, scalar.type))
        dtype = self._dtype(wanted)
        if not isinstance(scalar, int | float | Value) or (isinstance(scalar, float) and not dtype.is_float):
            raise self._error(f"'{name}' is {getattr(scalar, 'type', repr(scalar))}, not a scalar {dtype}")
        return cast(scalar, dtype)

    def _dtype(self, element: DType | TypeVar) -> DType:
        if isinstance(element, TypeVar) and element not in self.types:
            raise self._error(f"no argument gives the type {element.__name__}; pass it, as {element.__name__}=...")
        return self.types[element] if isinstance(element, TypeVar) else element

    def _buffer(self, spec: TensorSpec, tensor: Any) -> Buffer | View:
        if spec.kind == "Strided" and self._views:
            array = tensor if isinstance(tensor, Array) else wrap(tensor)
            first = array.ndim - len(spec.shape) + 1
            array = array.reshape(math.prod(array.shape[:first]), *array.shape[first:]) if _star(spec) else array
            return View(self.builder, array, self._dtype(spec.element))
        tensor = self.builder.value(tensor) if isinstance(tensor, Array) else tensor
        shape = tuple(self._evaluate(size) for size in spec.shape)
        star = _star(spec)
        result_shape = shape if star not in self._leading else (*self._leading[star], *shape[1:])
        return Buffer(self._dtype(spec.element), shape, tensor, spec.role != "Tensor", result_shape)


def _star(spec: TensorSpec) -> Dim | None:
    first = spec.shape[0] if spec.shape else None
    return first if isinstance(first, Dim) and first.starred else None


def _is_dynamic(size: Extent) -> bool:
    return isinstance(size, Value)


def _as_value(argument: Any) -> Any:
    """An op with one result stands for it, as with the bindings' builders; a NumPy scalar for a number."""
    if isinstance(argument, Array):
        return argument
    if isinstance(argument, ir.OpView | ir.Operation) and len(argument.results) == 1:
        return argument.result
    return argument.item() if getattr(argument, "shape", None) == () and hasattr(argument, "item") else argument


def constant_key(name: str, value: Any) -> Hashable:
    """Equal only for compile-time values that generate the same code, which 1 and 1.0, or 0.0 and -0.0, do not."""
    if isinstance(value, tuple | list | set | frozenset | dict):
        items = value.items() if isinstance(value, dict) else value
        return id(type(value)), tuple(constant_key(name, item) for item in items)
    if is_dataclass(value) and not callable(value):
        return id(type(value)), constant_key(name, [getattr(value, entry.name) for entry in fields(value)])
    if isinstance(value, ir.Value | Value | Array | Sym):
        raise SignatureError(
            f"'{name}' is a compile-time parameter; to pass a run-time value, annotate it as f32, i32, …"
        )
    if (
        inspect.getattr_static(value, "__hash__") is vars(object)["__hash__"]
        and not callable(value)
        and not isinstance(value, ModuleType)
    ):
        return value, constant_key(name, getattr(value, "__dict__", ()))  # it may change between two calls
    try:
        hash(value)
    except TypeError:
        raise SignatureError(f"'{name}' is a compile-time parameter, so it must be hashable") from None
    return id(type(value)), value.hex() if isinstance(value, float) else value
