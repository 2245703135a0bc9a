"""`@kernel`: a Python function that becomes a dispatch when a rule calls it."""

import functools
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar

from iree_graft import _scope
from iree_graft._signature import Signature, TensorSpec
from iree_graft._types import DType, with_sign


class Kernel:
    """Call it in a rule or pass, with tensor values and without its `Out` parameters, to get its results."""

    def __init__(self, function: Callable[..., None]) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.name = function.__name__
        self.signature = Signature(function)

    def __repr__(self) -> str:
        return f"<kernel {self.name}({self.signature})>"

    def is_constant(self, name: str) -> bool:
        """Whether the parameter is a compile-time one."""
        return not isinstance(self.signature.annotations[name], TensorSpec | DType | TypeVar)

    def _scope_of_call(self) -> _scope.Scope:
        return _scope.for_dispatch(f"calling the kernel '{self.name}' (try {self.name}.run for arrays)")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Given an `ops.Array`, it returns those."""
        from iree_graft.ops._array import Array, array

        results = self.build(*args, **kwargs)
        if not any(isinstance(argument, Array) for argument in (*args, *kwargs.values())):
            return results
        given = dict(zip(self.signature.inputs.parameters, args, strict=False)) | kwargs
        specs = self.signature.tensors
        types = {specs[name].element: x.dtype for name, x in given.items() if name in specs and isinstance(x, Array)}

        def typed(result: Array, element: DType | TypeVar) -> Array:
            """IR integers have no sign."""
            if isinstance(element, DType):
                return result.astype(element)
            return result.astype(with_sign(element, given.get(element.__name__, types.get(element, result.dtype))))

        values = results if isinstance(results, tuple) else [results]
        made = tuple(map(typed, map(array, values), (s.element for s in specs.values() if s.role != "Tensor")))
        return made if isinstance(results, tuple) else made[0]

    def build(self, *args: Any, **kwargs: Any) -> Any:
        """The call, at the insertion point. Returns IR values."""
        scope = self._scope_of_call()
        target = scope.find_target()
        # Imported on the first match: a compile that rewrites nothing must not wait for the language.
        from iree_graft._binding import Binding, constant_key
        from iree_graft._build.views import View
        from iree_graft._dispatch import Argument, Launch, dispatch
        from iree_graft._epilogue import Epilogue, PassedEpilogue
        from iree_graft.language._compiler import compile_body
        from iree_graft.language._values import Value

        call = Binding(self.name, self.signature, args, kwargs, views=True)
        dynamic = [dim for dim, size in call.sizes.items() if isinstance(size, Value)]
        static = {dim: size for dim, size in call.sizes.items() if isinstance(size, int)}
        operands: list[Argument] = [size for size in call.sizes.values() if isinstance(size, Value)]
        constants: dict[str, Hashable] = {}
        composites: dict[str, View | PassedEpilogue] = {}  # each is passed as several operands
        for name, argument in call.arguments.items():
            if isinstance(argument, View | Epilogue):
                composites[name] = argument if isinstance(argument, View) else PassedEpilogue(call.builder, argument)
                operands += composites[name].operands()
                constants[name] = composites[name].key
            elif argument is None or self.is_constant(name):
                constants[name] = constant_key(name, argument)
            else:
                operands.append(argument)
        if scope.transaction and scope.transaction.covered:  # a pattern cannot tell its kernel's needs beforehand
            for operand in operands:
                if not target.has(operand.dtype):
                    raise _scope.NoMatch(target.absent[operand.dtype.name])

        def arguments(bound: Iterator[Any]) -> dict[str, Any]:
            return {
                name: composites[name].bind(bound)
                if name in composites
                else value
                if name in constants
                else next(bound)
                for name, value in call.arguments.items()
            }

        def body(bound: list[Any]) -> Launch:
            sizes = static | {dim: Value.size(size.scalar) for dim, size in zip(dynamic, bound, strict=False)}
            return compile_body(self.function, target, sizes, call.types, bound[len(dynamic) :], arguments)

        identity = (
            self,
            frozenset(static.items()),
            tuple(dynamic),
            tuple(constants.items()),
            frozenset(call.types.items()),
        )
        results = dispatch(self.name, identity, operands, body)
        return results[0] if len(results) == 1 else tuple(results)

    def run(self, *args: Any, target: str = "cpu", flags: tuple[str, ...] | list[str] = (), **kwargs: Any) -> Any:
        """Compile the kernel for these NumPy arrays and run it: for trying it out."""
        from iree_graft._trial import run_kernel

        return run_kernel(self, args, kwargs, target, flags)


def kernel(function: Callable[..., None]) -> Kernel:
    """Declare a kernel. Its body is compiled, for each signature that it is called at, from its source."""
    return Kernel(function)
