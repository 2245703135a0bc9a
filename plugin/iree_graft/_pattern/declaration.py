"""`@pattern`: a typed function over `ops`, traced once for each way to choose its optional parts."""

import functools
import inspect
import itertools
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from iree_graft import _locations
from iree_graft._dims import Dim
from iree_graft._signature import TensorSpec, annotated
from iree_graft._types import DType, dtype_for
from iree_graft.errors import GraftError, RuleError
from iree_graft.ops._array import Array, array, nodes
from iree_graft.ops._bound import binding, bound, element
from iree_graft.ops._extent import Extent, Sym, extent, unknowns

if TYPE_CHECKING:
    from iree_graft._pattern.rule import PatternRule

MAX_VARIANTS = 64
MAX_NODES = 256  # in one variant


class Pattern:
    """Calling it computes it: on `ops.Array`s, as in another pattern, or on NumPy arrays."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.name = function.__name__
        self.defined_at = _locations.definition(function)
        try:
            self.signature = annotated(function)
            self._choices = {name: _choices(name, p.annotation) for name, p in self.signature.parameters.items()}
        except TypeError as error:
            raise self.error(error) from None
        if functools.reduce(lambda count, choices: count * len(choices), self._choices.values(), 1) > MAX_VARIANTS:
            raise self.error(f"its optional parameters and flags make more than {MAX_VARIANTS} variants")
        self._first = Variant(self, {name: choices[0] for name, choices in self._choices.items()})

    def __repr__(self) -> str:
        return f"<pattern {self.name}>"

    def error(self, cause: object, line: str | None = None) -> RuleError:
        return RuleError(f"{line or self.defined_at}: pattern '{self.name}': {cause}")

    @functools.cached_property
    def variants(self) -> list["Variant"]:
        """Those with the most parts first. The function may return None for one that makes no sense."""
        _, *others = itertools.product(*self._choices.values())
        made = [self._first, *(Variant(self, dict(zip(self._choices, row, strict=True))) for row in others)]
        return sorted((variant for variant in made if variant.outputs), key=lambda variant: -variant.size)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Dims and type variables that no argument gives may be passed by name."""
        variables = {variable.__name__: variable for variable in self._first.type_variables}
        names = ({dim.name for dim in self._first.dims} | variables.keys()) - self.signature.parameters.keys()
        known = {variables.get(name, name): kwargs.pop(name) for name in names & kwargs.keys()}
        known = {key: extent(value) if isinstance(key, str) else element(value) for key, value in known.items()}
        given = self.signature.bind(*args, **kwargs)
        given.apply_defaults()
        for name, value in given.arguments.items():
            spec = self.signature.parameters[name].annotation
            if isinstance(spec, TensorSpec) and value is not None:
                pairs = zip(spec.shape[::-1], value.shape[::-1], strict=False)
                known |= {size.name: own for size, own in pairs if isinstance(size, Dim)}
                if isinstance(spec.element, TypeVar):
                    known[spec.element] = value.dtype if isinstance(value, Array) else dtype_for(value.dtype)
        if any(isinstance(argument, Array) for argument in given.arguments.values()):
            with binding({**bound(), **known}):
                return self.function(**given.arguments)
        for variable in (variable for variable in variables.values() if variable not in known):
            # A type to compute in is the operands' own, unless another is named.
            known[variable] = next((t for t in known.values() if t in variable.__constraints__), None)
            if known[variable] is None:
                raise TypeError(f"no argument of '{self.name}' gives {variable.__name__}; pass it by name")
        results = self._first.reference(given.arguments, known, {})
        return results[0] if len(results) == 1 else results

    def replace_with(self, replacement: Any = None, /, **options: Any) -> "PatternRule":
        """A rule that puts a kernel, a function or another pattern in this one's place.

        The options are `cpu=` and `vulkan=`, for one replacement each; `where=`; `name=` and `phase=`.
        With no replacement, it is a decorator.
        """
        from iree_graft._pattern.rule import make_rule

        if replacement is None and not options.keys() & {"cpu", "vulkan"}:
            return functools.partial(self.replace_with, **options)  # type: ignore[return-value]
        return make_rule(self, replacement, **options)


def pattern(function: Callable[..., Any]) -> Pattern:
    """Declare a pattern: what to find in a program, and the reference that its replacement must agree with."""
    return Pattern(function)


def is_scalar(annotation: Any) -> bool:
    return annotation is float or annotation is int or isinstance(annotation, DType | TypeVar)


def _choices(name: str, annotation: Any) -> Sequence[Any]:
    if isinstance(annotation, TensorSpec) and annotation.role == "Tensor":
        return [annotation, None] if annotation.optional else [annotation]
    if is_scalar(annotation):
        return [annotation]
    if annotation is bool:
        return [False, True]
    if typing.get_origin(annotation) is Literal:
        return typing.get_args(annotation)
    members = typing.get_args(annotation)
    if len(members) == 2 and members[1] is type(None) and is_scalar(members[0]):
        return [members[0], None]
    raise TypeError(f"'{name}' must be a Tensor, a scalar, one of those `| None`, a bool or a Literal")


class Variant:
    """`parameters` has a TensorSpec, a scalar's type, or the value that this variant fixes.

    `sizes` map dims, or their names, to ints; `types` map type variables to element types.
    """

    def __init__(self, pattern: Pattern, parameters: dict[str, Any]) -> None:
        self.pattern = pattern
        self.parameters = parameters
        self.tensors = {name: spec for name, spec in parameters.items() if isinstance(spec, TensorSpec)}
        inputs = {
            name: Array("input", (), name, [extent(size) for size in spec.shape], spec.element)
            for name, spec in self.tensors.items()
        }
        inputs |= {name: Array("capture", (), name, (), None) for name, kind in parameters.items() if is_scalar(kind)}
        try:
            with binding({}):
                self.outputs = self._trace(parameters | inputs)
                steps = nodes(*self.outputs)
                self.results = self._declared()
        except GraftError:
            raise
        except Exception as error:
            place = _locations.blame(error)
            line = place and f"{place[0]}:{place[1]}"
            raise pattern.error(f"{error}{_locations.quote(*place) if place else ''}", line) from None
        self.size = len(steps)
        used = {node.detail for node in steps if node.kind in ("input", "capture")}
        if self.size > MAX_NODES:
            raise pattern.error(f"it has more than {MAX_NODES} steps")
        if self.outputs and (unused := [name for name in inputs if name not in used]):
            raise pattern.error(f"its result does not depend on '{unused[0]}'")
        if any(output.kind in ("input", "capture", "number") for output in self.outputs):
            raise pattern.error("it computes nothing")
        extents = [size for node in steps for size in _extents([node.shape, node.detail])]
        extents += [extent(size) for spec in self.results for size in spec.shape]
        self.dims = [Dim(name) for name in dict.fromkeys(name for size in extents for name in unknowns(size))]
        self.type_variables = [t for t in dict.fromkeys(node.dtype for node in steps) if isinstance(t, TypeVar)]
        self.memo: dict[str, Any] = {}

    def _trace(self, arguments: Mapping[str, Any]) -> tuple[Array, ...]:
        returned = self.pattern.function(**arguments)
        results = () if returned is None else tuple(returned) if isinstance(returned, tuple | list) else (returned,)
        if not all(isinstance(result, Array) and result.dtype is not None for result in results):
            raise TypeError(f"it must return one or more tensors, not {returned!r}")
        return results

    def _declared(self) -> list[TensorSpec]:
        declared = self.pattern.signature.return_annotation
        if declared is inspect.Signature.empty or not self.outputs:
            return [TensorSpec("Tensor", output.dtype, output.shape) for output in self.outputs]  # type: ignore[arg-type]
        specs = list(typing.get_args(declared) or [declared])
        if len(specs) != len(self.outputs) or not all(isinstance(spec, TensorSpec) for spec in specs):
            raise TypeError(f"it returns {self.outputs}, and is annotated {declared}")
        known = {name for spec in self.tensors.values() for size in spec.shape for name in unknowns(extent(size))}
        for spec, output in zip(specs, self.outputs, strict=True):
            # A dim of the result alone names a size, such as a convolution's.
            sizes = zip(map(extent, spec.shape), output.shape, strict=False)
            fits = all(a == b or not known.issuperset(unknowns(a)) for a, b in sizes)
            if not fits or len(spec.shape) != output.ndim or spec.element is not output.dtype:
                raise TypeError(f"it returns {output}, and is annotated {spec}")
        return specs

    def compute(self, arguments: Mapping[str, Any], sizes: Mapping[Any, Any], types: Any) -> tuple[Array, ...]:
        """The results for these Arrays and scalars."""
        with binding({getattr(dim, "name", dim): size for dim, size in sizes.items()} | dict(types)):
            return self._trace({**self.parameters, **arguments})

    def reference(self, arguments: Mapping[str, Any], sizes: Any, types: Any, precise: bool = False) -> tuple[Any, ...]:
        """The results by NumPy; if `precise`, floats are float64 throughout. ValueError if the sizes make no sense."""
        from iree_graft.ops._numpy import Evaluation

        arrays = {
            name: Array("data", (), value, value.shape, dtype_for(value.dtype))
            for name, value in arguments.items()
            if hasattr(value, "shape")
        }
        return tuple(map(Evaluation(precise=precise), self.compute({**arguments, **arrays}, sizes, types)))

    def build(self, arguments: Mapping[str, Any], sizes: Any, types: Any) -> tuple[Any, ...]:
        """The pattern itself as IR, on IR values, at the insertion point. `sizes` need not have the tensors' own."""
        from iree.compiler import ir

        from iree_graft._build.builder import Builder

        arrays = {name: array(value) for name, value in arguments.items() if isinstance(value, ir.Value)}
        known = {getattr(dim, "name", dim): size for dim, size in sizes.items()}
        for name, spec in self.tensors.items():
            pairs = zip(spec.shape, arrays[name].shape, strict=True)
            known |= {size.name: own for size, own in pairs if isinstance(size, Dim)}
        return tuple(map(Builder(copies={}).value, self.compute({**arguments, **arrays}, known, types)))


def _extents(thing: Any) -> list[Extent]:
    if isinstance(thing, tuple | list):
        return [size for item in thing for size in _extents(item)]
    return [thing] if isinstance(thing, Sym) else []
