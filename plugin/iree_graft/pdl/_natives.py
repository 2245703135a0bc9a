"""Plain Python functions as PDL's native constraints and rewrites."""

import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any

from iree.compiler import ir

from iree_graft import _locations
from iree_graft._rewriter import Rewriter
from iree_graft._transaction import Misuse
from iree_graft.errors import RuleError
from iree_graft.pdl._pattern import constant, kind_of, refuse

_CLASSES: dict[str, Any] = {
    "operation": ir.Operation | ir.OpView,
    "value": ir.Value,
    "type": ir.Type,
    "attribute": ir.Attribute,
}
# A parameter with one of these annotations takes such an attribute, and is given its value.
_PLAIN: dict[type, Any] = {str: ir.StringAttr, int: ir.IntegerAttr, float: ir.FloatAttr, bool: ir.BoolAttr}


class Native:
    """A function, whose annotations say what it takes. A parameter named `rw` is given the Rewriter."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name = name
        self.function = function
        try:
            self._signature = inspect.signature(function, eval_str=True)
        except (TypeError, ValueError, NameError, AttributeError) as error:
            raise RuleError(f"{_locations.definition(function)}: '{name}' cannot be a native: {error}") from None
        self._given = self._signature.replace(
            parameters=[parameter for parameter in self._signature.parameters.values() if parameter.name != "rw"]
        )

    def check(self, call: ir.OpView, arguments: Sequence[ir.Value]) -> None:
        """Refuse a call whose arguments cannot suit the function."""
        try:
            self._given.bind(*arguments)
        except TypeError:
            names = ", ".join(self._given.parameters)
            refuse(call.location, f"'{self.name}' takes ({names}), and is given {len(arguments)} argument(s)")
        for parameter, variable in zip(self._parameters(len(arguments)), arguments, strict=True):
            wanted, known = _kind(parameter.annotation), constant(variable)
            if wanted not in (None, kind_of(variable)):
                why = f"'{parameter.name}' of '{self.name}' is a !pdl.{wanted}, and is given a {variable.type}"
                refuse(call.location, why)
            if known is not None and (misfit := self._misfit(parameter, known)):
                refuse(variable.owner.location, misfit)

    def _parameters(self, count: int) -> list[inspect.Parameter]:
        found = [p for p in self._given.parameters.values() if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)]
        return (found + found[-1:] * count)[:count]

    def _misfit(self, parameter: inspect.Parameter, actual: Any) -> str | None:
        wanted = parameter.annotation
        if _kind(wanted) in (None, "range<value>", "range<type>") or wanted is ir.Operation:
            return None
        wanted = _PLAIN.get(wanted, wanted)
        if isinstance(actual, wanted):
            return None
        shown = f"'{actual.operation.name}'" if isinstance(actual, ir.OpView) else actual
        noun = "string" if wanted is ir.StringAttr else wanted.__name__
        return f"'{parameter.name}' of '{self.name}' must be a {noun}, not {shown}"

    def __call__(self, rw: Rewriter, actuals: Sequence[Any]) -> Any:
        arguments = []
        for parameter, actual in zip(self._parameters(len(actuals)), actuals, strict=True):
            actual = actual.opview if isinstance(actual, ir.Operation) else actual
            if misfit := self._misfit(parameter, actual):
                rw.reject(misfit)
            if parameter.annotation is ir.Operation:
                actual = actual.operation
            elif isinstance(actual, list):
                actual = actual.copy()
            elif any(parameter.annotation is plain for plain in _PLAIN):
                actual = actual.value
            arguments.append(actual)
        names = list(self._signature.parameters)
        if "rw" not in names:
            return self.function(*arguments)
        if self._signature.parameters["rw"].kind is inspect.Parameter.KEYWORD_ONLY or names.index("rw") > len(actuals):
            return self.function(*arguments, rw=rw)
        arguments.insert(names.index("rw"), rw)
        return self.function(*arguments)

    def results(self, returned: Any, declared: Sequence[ir.Value]) -> list[Any]:
        """What the function returned, as the results that the call declares."""
        items = [returned] if len(declared) == 1 else () if returned is None else returned
        if isinstance(items, list | tuple) and len(items) == len(declared):
            results = [_as_kind(item, kind_of(variable)) for item, variable in zip(items, declared, strict=True)]
            if not any(result is None for result in results):
                return results
        wanted = ", ".join(str(variable.type) for variable in declared) or "nothing"
        raise self.misuse(f"returned {returned!r}, and the pattern expects {wanted}")

    def misuse(self, what: str) -> Misuse:
        return Misuse(f"'{self.name}' ({_locations.definition(self.function)}) {what}")

    def result_kinds(self) -> list[str] | None:
        """What the return annotation promises, or None if it does not say."""
        annotation = self._signature.return_annotation
        if annotation is None or annotation is bool:
            return []
        members = [member for member in typing.get_args(annotation) if member is not type(None)]
        if len(members) == 1 and len(typing.get_args(annotation)) == 2:  # X | None, where None is no match
            annotation = members[0]
        members = list(typing.get_args(annotation)) if typing.get_origin(annotation) is tuple else [annotation]
        kinds = [kind for member in members if (kind := _kind(member)) and member not in _PLAIN]
        return kinds if len(kinds) == len(members) else None


def _kind(annotation: Any) -> str | None:
    origin = typing.get_origin(annotation)
    if origin in (list, Sequence):
        member = _kind(typing.get_args(annotation)[0])
        return f"range<{member}>" if member else None
    if origin is not None or not isinstance(annotation, type):
        return None
    annotation = _PLAIN.get(annotation, annotation)
    return next((kind for kind, classes in _CLASSES.items() if issubclass(annotation, classes)), None)


def _as_kind(item: Any, kind: str) -> Any:
    """The item as an entity of that kind, or None if it is not one."""
    if kind.startswith("range<"):
        if not isinstance(item, Sequence | ir.OpResultList | ir.OpOperandList):
            return None
        members = [_as_kind(member, kind[len("range<") : -1]) for member in item]
        return None if any(member is None for member in members) else members
    if isinstance(item, ir.Operation | ir.OpView):
        item = item.result if kind == "value" and len(item.results) == 1 else item.operation
    return item if isinstance(item, _CLASSES[kind]) else None
