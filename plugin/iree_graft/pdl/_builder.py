"""Builds a `pdl.pattern` from Python."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, overload

from iree.compiler import ir
from iree.compiler.dialects import pdl

from iree_graft import _locations
from iree_graft._rules import OpKind, Rule, op_names
from iree_graft.errors import GraftError, RuleError
from iree_graft.pdl._builtins import OFFLOAD
from iree_graft.pdl._check import diagnosed
from iree_graft.pdl._natives import Native
from iree_graft.pdl._pattern import constant, kind_of, refuse
from iree_graft.pdl._spec import make_rule, own_context


def _here() -> ir.Location:
    """The line of the user's that is being run."""
    frame = inspect.currentframe()
    while frame is not None and not _locations.is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return ir.Location.file(frame.f_code.co_filename, frame.f_lineno, 1) if frame else ir.Location.current


def _pdl_type(kind: str) -> ir.Type:
    return ir.Type.parse(f"!pdl.{kind}")


class Builder:
    """The `p` of a pattern. Its methods return PDL's variables, which the bindings' `pdl` builders take too.

    An op stands for its first result where a value is wanted. Types and attributes may be given in MLIR's syntax.
    """

    def __init__(self) -> None:
        self._natives: dict[str, Native] = {}
        self._is_rewriting = False

    def type(self, equal_to: Any = None) -> ir.Value:
        """Any type, or the given one."""
        if isinstance(equal_to, ir.Value):
            return equal_to
        known = ir.Type.parse(equal_to) if isinstance(equal_to, str) else getattr(equal_to, "mlir", equal_to)
        return pdl.TypeOp(known, loc=_here()).result

    def types(self) -> ir.Value:
        """A range of any types."""
        return ir.Operation.create("pdl.types", [_pdl_type("range<type>")], loc=_here()).result

    def attribute(self, equal_to: Any = None) -> ir.Value:
        """Any attribute, or the given one, such as `"0.0 : f32"`."""
        if isinstance(equal_to, ir.Value):
            return equal_to
        known = ir.Attribute.parse(equal_to) if isinstance(equal_to, str) else equal_to
        return pdl.AttributeOp(value=known, loc=_here()).result

    def operand(self, type: Any = None) -> ir.Value:
        """Any value, or any of that type."""
        return pdl.OperandOp(None if type is None else self.type(type), loc=_here()).result

    def operands(self, types: ir.Value | None = None) -> ir.Value:
        """A range of any values."""
        return pdl.OperandsOp(types, loc=_here()).result

    def op(
        self,
        kind: OpKind | None,
        *operands: ir.Value,
        attributes: Mapping[str, Any] | None = None,
        types: Sequence[Any] | None = None,
    ) -> ir.Value:
        """An op to match or, in the rewrite, to build. Without `types`, any results match, or they are inferred."""
        (name,) = op_names(kind) if kind is not None else (None,)
        if isinstance(types, str | ir.Value):
            raise TypeError("types= is a list")
        results = [self.type(type_) for type_ in types or ()]
        if types is None and not self._is_rewriting:
            results = [self.types()]
        named = {key: self.attribute(value) for key, value in (attributes or {}).items()}
        return pdl.OperationOp(name, list(map(self._value, operands)), named, results, loc=_here()).result

    def result(self, op: ir.Value, index: int = 0) -> ir.Value:
        return pdl.ResultOp(op, index, loc=_here()).result

    def results(self, op: ir.Value) -> ir.Value:
        """The range of all the op's results."""
        return pdl.ResultsOp(_pdl_type("range<value>"), op, loc=_here()).result

    def constant(self, value: Any) -> ir.Value:
        """The result of an `arith.constant`."""
        attribute = self.attribute(value)
        known = constant(attribute)
        types = None if known is None else [known.type]
        return self.result(self.op("arith.constant", attributes={"value": attribute}, types=types))

    def dim(self, tensor: ir.Value, axis: int, type: Any = None) -> ir.Value:
        """In the rewrite: a size of a tensor, as an index or as an integer of that type."""
        position = self.constant(ir.IntegerAttr.get(ir.IndexType.get(), axis))
        size = self.op("tensor.dim", tensor, position, types=["index"])
        return self.result(size if type is None else self.op("arith.index_cast", size, types=[type]))

    def require(self, constraint: str | Callable[..., Any], *arguments: Any, negated: bool = False) -> Any:
        """Match only if a Python function, or the built-in constraint of that name, holds. Returns its results."""
        name, types = self._declare(constraint)
        variables = list(map(self._argument, arguments))
        return _unpack(pdl.ApplyNativeConstraintOp(types, name, variables, isNegated=negated, loc=_here()))

    @contextlib.contextmanager
    def rewrite(self, root: ir.Value) -> Iterator[None]:
        """Ends the match. The block says what to do with it."""
        with ir.InsertionPoint(pdl.RewriteOp(root, loc=_here()).add_body()):
            self._is_rewriting = True
            yield

    def replace(self, op: ir.Value, *replacement: ir.Value) -> None:
        """Replace the results of `op` by those of another op, or by values."""
        if len(replacement) == 1 and kind_of(replacement[0]) == "operation":
            pdl.ReplaceOp(op, with_op=replacement[0], loc=_here())
        else:
            pdl.ReplaceOp(op, with_values=list(map(self._value, replacement)), loc=_here())

    def erase(self, op: ir.Value) -> None:
        pdl.EraseOp(op, loc=_here())

    def call(self, function: str | Callable[..., Any], *arguments: Any) -> Any:
        """In the rewrite: call a Python function. Its return annotation says what it returns."""
        name, types = self._declare(function)
        return _unpack(pdl.ApplyNativeRewriteOp(types, name, list(map(self._argument, arguments)), loc=_here()))

    def dispatch(
        self,
        op: ir.Value,
        function: str,
        inputs: Sequence[ir.Value],
        *,
        sizes: Sequence[ir.Value] = (),
        scalars: Sequence[ir.Value] = (),
    ) -> None:
        """Replace `op` by a call of the outside `function(inputs, results, scalars)`. `sizes` are the results'."""
        name = self.attribute(ir.StringAttr.get(function))
        self.call(OFFLOAD.name, op, name, list(inputs), self.results(op), list(sizes), list(scalars))

    def _value(self, variable: ir.Value) -> ir.Value:
        return self.result(variable) if kind_of(_variable(variable)) == "operation" else variable

    def _argument(self, argument: Any) -> ir.Value:
        if not isinstance(argument, list):
            return _variable(argument)
        members = list(map(self._value, argument))
        kind = "range<type>" if members and "type" in kind_of(members[0]) else "range<value>"
        return pdl.RangeOp(_pdl_type(kind), members, loc=_here()).result

    def _declare(self, function: str | Callable[..., Any]) -> tuple[str, list[ir.Type]]:
        if isinstance(function, str):
            return function, []
        name = getattr(function, "__name__", "native")
        while name in self._natives and self._natives[name].function is not function:
            name += "_"
        self._natives[name] = Native(name, function)
        return name, list(map(_pdl_type, self._natives[name].result_kinds() or ()))


def _variable(given: Any) -> ir.Value:
    if not isinstance(given, ir.Value):
        raise TypeError(f"expected a variable of the pattern, such as p.operand() or p.attribute(…), not {given!r}")
    return given


def _unpack(op: ir.OpView) -> Any:
    return tuple(op.results) if len(op.results) > 1 else next(iter(op.results), None)


@overload
def pattern(function: Callable[[Builder], None], /) -> Rule: ...
@overload
def pattern(*, phase: str | None = None, name: str | None = None) -> Callable[[Callable[[Builder], None]], Rule]: ...
def pattern(function: Any = None, /, *, phase: str | None = None, name: str | None = None) -> Any:
    """Declare the PDL pattern that `function(p)` builds. It is built and checked at once."""

    def declare(function: Callable[[Builder], None]) -> Rule:
        title, builder = name or function.__name__, Builder()
        start = function.__code__.co_filename, function.__code__.co_firstlineno
        with own_context(), ir.Location.file(*start, 1) as location:
            module = ir.Module.create()
            op = pdl.PatternOp(1, title, ip=ir.InsertionPoint(module.body))
            try:
                with ir.InsertionPoint(op.body):
                    function(builder)
            except GraftError:
                raise
            except Exception as error:
                file, line = _locations.blame(error) or start
                why = f"cannot build '{title}': {type(error).__name__}: {error}"
                raise RuleError(f"{file}:{line}: {why}{_locations.quote(file, line)}") from error
            if not any(isinstance(last, pdl.RewriteOp) for last in list(op.body)[-1:]):
                refuse(location, f"'{title}' must end with `with p.rewrite(root):`")
            with diagnosed(location):
                module.operation.verify()
            return make_rule(op, title, builder._natives, phase)

    return declare if function is None else declare(function)
