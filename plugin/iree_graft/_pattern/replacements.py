"""What can stand in a pattern's place, and how each gets its arguments from a match."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from iree_graft._dims import Dim, dims_in
from iree_graft._kernel import Kernel
from iree_graft._pattern.declaration import Pattern
from iree_graft._scope import NoMatch
from iree_graft._signature import TensorSpec
from iree_graft._types import DType, with_sign
from iree_graft.ops._array import Array
from iree_graft.ops._bound import binding
from iree_graft.ops._extent import Sym, evaluate, extent, total, unknowns

# Besides the pattern's parameters, dims and type variables.
_EXTRAS = ("rw", "epilogue", "needed")


def _is_epilogue(parameter: inspect.Parameter) -> bool:
    return getattr(parameter.annotation, "__name__", None) == "Epilogue" or parameter.name == "epilogue"


class Replacement:
    """A function, a pattern or a kernel. It takes what it names; a kernel may take the parameters in order instead."""

    def __init__(self, pattern: Pattern, thing: Any) -> None:
        if not callable(thing):
            raise pattern.error(f"a replacement is a kernel, a pattern or a function, not {thing!r}")
        self.thing: Callable[..., Any] = thing
        self._pattern = pattern
        signature = thing.signature if isinstance(thing, Pattern) else inspect.signature(thing)
        parameters = (thing.signature.inputs if isinstance(thing, Kernel) else signature).parameters
        own = list(pattern.signature.parameters)
        self._sources = {name: "epilogue" if _is_epilogue(p) else name for name, p in parameters.items()}
        self._required = {name for name, p in parameters.items() if p.default is p.empty}
        self.takes_epilogue = "epilogue" in self._sources.values()
        if isinstance(thing, Kernel | Pattern) and not set(own) <= set(parameters):
            free = [name for name, source in self._sources.items() if source not in _EXTRAS]
            if len(free) < len(own):
                lacking = next(name for name in own[::-1] if name not in parameters)
                raise pattern.error(f"'{thing.name}' has no parameter for '{lacking}', so it cannot compute the same")
            self._sources |= dict(zip(free, own, strict=False))
        if isinstance(thing, Kernel):
            self._check_ranks(thing)

    def _check_ranks(self, kernel: Kernel) -> None:
        for name, spec in kernel.signature.tensors.items():
            parameter = self._pattern.signature.parameters.get(self._sources.get(name, ""))
            own = parameter.annotation if parameter else spec
            starred = bool(spec.shape) and getattr(spec.shape[0], "starred", False)
            if not isinstance(own, TensorSpec) or (len(own.shape) != len(spec.shape) and not starred):
                raise self._pattern.error(f"'{kernel.name}' takes {name}: {spec}, and the pattern has {own}")

    def __call__(self, known: Mapping[str, Any], results: list[Array]) -> Any:
        """`known` has everything that it may name. `results` have the shapes and types that it must give."""
        arguments = {name: known[source] for name, source in self._sources.items() if source in known}
        if missing := sorted(self._required - arguments.keys()):
            name = getattr(self.thing, "__name__", self.thing)
            raise self._pattern.error(f"'{name}' takes '{missing[0]}'; a match gives {', '.join(known)}")
        if isinstance(self.thing, Kernel):
            arguments |= _fitted(self.thing, arguments, known, results)
        return self.thing(**arguments)


def _fitted(kernel: Kernel, arguments: Mapping[str, Any], known: Mapping[str, Any], results: list[Array]) -> Any:
    """The dims and types that no argument gives. No match unless the kernel's signature surely fits."""
    specs = kernel.signature.tensors
    outputs = [name for name, spec in specs.items() if spec.role != "Tensor"]
    dims: dict[str, Any] = {}
    types: dict[TypeVar, DType] = {}
    extra: dict[str, Any] = {}
    checks = []
    for name, array in [
        *((n, arguments.get(n)) for n in specs if n not in outputs),
        *zip(outputs, results, strict=False),
    ]:
        spec = specs[name]
        if array is None:
            if not spec.optional:
                raise NoMatch(f"the program has no '{name}', and '{kernel.name}' needs one")
            continue
        if isinstance(spec.element, TypeVar) and spec.element not in types:
            own_type, choices = with_sign(spec.element, array.dtype), spec.element.__constraints__
            types[spec.element] = own_type if own_type in choices or not choices else choices[0]
            extra |= {spec.element.__name__: own_type} if spec.role == "Out" else {}
        if types.get(spec.element, spec.element).mlir != array.dtype.mlir:  # type: ignore[arg-type]
            raise NoMatch(f"'{name}' is of {array.dtype}, and '{kernel.name}' takes {spec}")
        first = array.ndim - len(spec.shape) + 1
        shape = (total(array.shape[:first]), *array.shape[first:]) if first > 1 else array.shape
        for size, own in zip(spec.shape, shape, strict=False):
            if isinstance(size, Dim) and size.name not in dims:
                dims[size.name] = own
                extra |= {size.name: own} if spec.role == "Out" else {}
            checks.append((name, size, own))
    for dim in (dim for _, size, _ in checks for dim in dims_in(size) if dim.name not in dims and dim.name in known):
        dims[dim.name] = extra[dim.name] = known[dim.name]
    for name, size, own in checks:
        with binding({}):
            wanted = extent(size)
        if set(unknowns(wanted)) <= dims.keys() and evaluate(wanted, dims.__getitem__) != own:
            raise NoMatch(f"'{name}' has a size of {own} where '{kernel.name}' takes {size}")
    for name, argument in arguments.items():
        if kernel.is_constant(name) and isinstance(argument, Array | Sym):
            raise NoMatch(f"'{name}' is known only at run time, and '{kernel.name}' needs it at compile time")
    return {name: value for name, value in extra.items() if name not in arguments}
