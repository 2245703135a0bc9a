"""Variables and functions while a kernel is interpreted."""

import ast
import builtins
import inspect
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from iree_graft.language import _source
from iree_graft.language._context import Mistake
from iree_graft.language._state import Captures, Unset


@dataclass(eq=False)
class Frame:
    """One call's variables. Other names come from `parent`, and last from the Python function `origin`."""

    origin: FunctionType
    parent: "Frame | None" = None
    own: tuple[str, ...] = ()  # the names that the function assigns
    variables: dict[str, Any] = field(default_factory=dict)
    line: int = 0

    @property
    def file(self) -> str:
        return self.origin.__code__.co_filename

    @property
    def chain(self) -> list[dict[str, Any]]:
        """Its variables, and those of the frames around it."""
        return [self.variables, *(self.parent.chain if self.parent else ())]

    def lookup(self, name: str) -> Any:
        if name in self.variables:
            if isinstance(value := self.variables[name], Unset):
                raise Mistake(f"'{name}' cannot be used here: {value.why}")
            return value
        if name in self.own:
            raise Mistake(f"'{name}' is used before it is assigned")
        return self.parent.lookup(name) if self.parent else outer_name(self.origin, name)


def outer_name(function: FunctionType, name: str) -> Any:
    """A name as Python would find it from inside the function."""
    if name in function.__code__.co_freevars:
        return (function.__closure__ or ())[function.__code__.co_freevars.index(name)].cell_contents
    for space in (function.__globals__, vars(builtins)):
        if name in space:
            return space[name]
    raise Mistake(f"'{name}' is not defined")


@dataclass(eq=False)
class Function(Captures):
    """A function whose body the interpreter runs: a Python function's, or one defined inside a kernel."""

    node: _source.Definition
    origin: FunctionType
    parent: Frame | None
    signature: inspect.Signature

    def captured(self) -> list[dict[str, Any]]:
        return self.parent.chain if self.parent else []

    def enter(self, args: Any, kwargs: Any) -> Frame:
        bound = self.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        own = _source.assigned_names(self.node)
        return Frame(self.origin, self.parent, own, dict(bound.arguments), self.node.lineno)


def signature_of(arguments: ast.arguments, defaults: list[Any], keyword_defaults: list[Any]) -> inspect.Signature:
    Parameter = inspect.Parameter
    positional = [(a, Parameter.POSITIONAL_ONLY) for a in arguments.posonlyargs]
    plain = [*positional, *((a, Parameter.POSITIONAL_OR_KEYWORD) for a in arguments.args)]
    padded = [Parameter.empty] * (len(plain) - len(defaults)) + defaults
    parameters = [Parameter(a.arg, kind, default=default) for (a, kind), default in zip(plain, padded, strict=True)]
    if arguments.vararg:
        parameters.append(Parameter(arguments.vararg.arg, Parameter.VAR_POSITIONAL))
    for argument, default in zip(arguments.kwonlyargs, keyword_defaults, strict=True):
        parameters.append(Parameter(argument.arg, Parameter.KEYWORD_ONLY, default=default))
    if arguments.kwarg:
        parameters.append(Parameter(arguments.kwarg.arg, Parameter.VAR_KEYWORD))
    return inspect.Signature(parameters)
