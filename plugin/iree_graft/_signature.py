"""A kernel's typed signature: `Tensor`, `Out` and `InOut`, scalars, and compile-time values."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from iree_graft import _locations
from iree_graft._dims import Dim, Size, dims_in
from iree_graft._types import DType
from iree_graft.errors import KernelError

Role: TypeAlias = Literal["Tensor", "Out", "InOut"]
Kind: TypeAlias = Literal["Strided", "Constant"]


@dataclass(frozen=True, eq=False)
class TensorSpec:
    role: Role
    element: DType | TypeVar
    shape: tuple[Size | int, ...]
    kind: Kind | None = None  # of a Tensor
    optional: bool = False

    def __repr__(self) -> str:
        parts = ", ".join(str(part).lstrip("~") for part in (self.element, *self.shape))
        return f"{self.kind or self.role}[{parts}]" + " | None" * self.optional

    def __or__(self, other: None) -> "TensorSpec":
        return replace(self, optional=True) if other is None and self.role == "Tensor" else NotImplemented


class _Annotation:
    def __init__(self, role: Role, kind: Kind | None = None) -> None:
        self._role = role
        self._kind = kind

    def __getitem__(self, parts: Any) -> TensorSpec:
        element, *shape = parts if isinstance(parts, tuple) else (parts,)
        if not isinstance(element, DType | TypeVar) or getattr(element, "kind", "") == "index":
            name = self._kind or self._role
            raise TypeError(f"{name}[...] starts with an element type such as f32, or a TypeVar, not {element!r}")
        for axis, size in enumerate(shape):
            if not isinstance(size, Size | int) or (isinstance(size, int) and size < 0):
                raise TypeError(f"a size is an int or comes from iree_graft.dims; {size!r} is neither")
            if isinstance(size, Dim) and size.starred and axis:
                raise TypeError(f"{size} stands for leading axes, so it must come first")
        return TensorSpec(self._role, element, tuple(shape), self._kind)


if TYPE_CHECKING:
    from typing import Annotated as Constant
    from typing import Annotated as InOut
    from typing import Annotated as Out
    from typing import Annotated as Strided
    from typing import Annotated as Tensor
else:
    Tensor, Out, InOut = _Annotation("Tensor"), _Annotation("Out"), _Annotation("InOut")
    Strided, Constant = _Annotation("Tensor", "Strided"), _Annotation("Tensor", "Constant")

__all__ = ["Constant", "InOut", "Out", "Signature", "Strided", "Tensor", "TensorSpec", "annotated"]


def annotated(function: Callable[..., Any]) -> inspect.Signature:
    """The signature of a kernel or pattern. Raises TypeError unless it is fully annotated."""
    try:
        signature = inspect.signature(function, eval_str=True)
    except (NameError, TypeError, AttributeError) as error:
        raise TypeError(f"cannot read its annotations: {error}") from None
    for parameter in signature.parameters.values():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"it cannot take *{parameter.name}")
        if parameter.annotation is parameter.empty or isinstance(parameter.annotation, _Annotation):
            raise TypeError(f"annotate '{parameter.name}', as in Tensor[f32, M, N], f32 or int")
    return signature


class Signature:
    """`annotations` maps each parameter to a TensorSpec, a scalar's type, or any other (compile-time) type."""

    def __init__(self, function: Callable[..., Any]) -> None:
        where = f"{_locations.definition(function)}: kernel '{function.__name__}'"
        try:
            signature = annotated(function)
        except TypeError as error:
            raise KernelError(f"{where}: {error}") from None
        self.annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}
        self.tensors = {name: spec for name, spec in self.annotations.items() if isinstance(spec, TensorSpec)}
        if all(spec.role == "Tensor" for spec in self.tensors.values()):
            raise KernelError(f"{where}: it needs an Out or InOut parameter to write to")
        self.dims = dict.fromkeys(d for t in self.tensors.values() for size in t.shape for d in dims_in(size)).keys()
        elements = (getattr(annotation, "element", annotation) for annotation in self.annotations.values())
        self.type_variables = [element for element in dict.fromkeys(elements) if isinstance(element, TypeVar)]
        outputs = {name for name, spec in self.tensors.items() if spec.role == "Out"}
        self.inputs = inspect.Signature([p for p in signature.parameters.values() if p.name not in outputs])

    def __str__(self) -> str:
        return ", ".join(f"{name}: {getattr(a, '__name__', a)}" for name, a in self.annotations.items())
