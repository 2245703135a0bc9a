"""Evaluates a kernel's expressions. Python computes what it can; run-time values build IR as they are used."""

import ast
import inspect
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

from iree_graft import _locations
from iree_graft._dims import Dim, Size, dims_in, evaluate
from iree_graft._types import DType, boolean
from iree_graft.language import _context, _control, _source
from iree_graft.language._arrays import Array
from iree_graft.language._builtins import REPLACEMENTS
from iree_graft.language._context import Mistake
from iree_graft.language._frames import Frame, Function, outer_name, signature_of
from iree_graft.language._loops import MAX_UNROLLED, Range
from iree_graft.language._state import Unset
from iree_graft.language._values import Value, cast

BINARY: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Is: operator.is_,
    ast.IsNot: operator.is_not,
    ast.In: lambda a, b: _contains(b, a),
    ast.NotIn: lambda a, b: _not(_contains(b, a)),
}
_LANGUAGE = __name__.rpartition(".")[0]


def _not(value: Any) -> Any:
    return ~cast(value, boolean) if isinstance(value, Value) else not value


def _contains(items: Any, item: Any) -> Any:
    return REPLACEMENTS[any]([item == other for other in items]) if is_run_time((item, items)) else item in items


def is_run_time(thing: Any) -> bool:
    if isinstance(thing, list | tuple | dict):
        return any(map(is_run_time, thing.values() if isinstance(thing, dict) else thing))
    return isinstance(thing, Value | Array | Function)


def unrolled(items: Any) -> Iterator[Any]:
    """The items of a compile-time loop."""
    for count, item in enumerate(items):
        if count == MAX_UNROLLED:
            raise Mistake(
                f"a compile-time loop may run {MAX_UNROLLED} times at most; `for … in range` runs at run time"
            )
        yield item


class Expressions:
    """The half of the interpreter that evaluates expressions."""

    def __init__(self, sizes: Mapping[Dim, Any], types: Mapping[TypeVar, DType]) -> None:
        self.frames: list[Frame] = []
        self._sizes = sizes
        self._types = types

    def invoke(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def assign(self, target: ast.expr, value: Any) -> None:
        raise NotImplementedError

    @property
    def roots(self) -> list[dict[str, Any]]:
        """All variables that code could assign or reach from here."""
        return [variables for frame in self.frames for variables in frame.chain]

    def evaluate(self, node: ast.expr) -> Any:
        method = getattr(self, f"_{type(node).__name__}", None)
        if method is None:
            raise Mistake(f"kernels do not support `{ast.unparse(node)}`")
        return method(node)

    def _specialize(self, value: Any) -> Any:
        """Dims and type variables stand for what this call made of them."""
        if isinstance(value, Size):
            if missing := next((dim for dim in dims_in(value) if dim not in self._sizes), None):
                raise Mistake(f"the size {missing} is not in the kernel's signature")
            return evaluate(value, self._sizes)
        if isinstance(value, Unset):
            raise Mistake(f"this entry cannot be used here: {value.why}")
        return self._types.get(value, value) if isinstance(value, TypeVar) else value

    def _Constant(self, node: ast.Constant) -> Any:
        return node.value

    def _Name(self, node: ast.Name) -> Any:
        return self._specialize(self.frames[-1].lookup(node.id))

    def _Attribute(self, node: ast.Attribute) -> Any:
        owner = self.evaluate(node.value)
        if isinstance(owner, Value) and node.attr == "width" and owner.width is not None:
            return REPLACEMENTS[len](owner)
        return self._specialize(getattr(owner, node.attr))

    def _Subscript(self, node: ast.Subscript) -> Any:
        return self._specialize(self.evaluate(node.value)[self.evaluate(node.slice)])

    def _Slice(self, node: ast.Slice) -> slice:
        return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))

    def _items(self, nodes: Sequence[ast.expr]) -> Iterator[Any]:
        for node in nodes:
            yield from unrolled(self.evaluate(node.value)) if isinstance(node, ast.Starred) else [self.evaluate(node)]

    def _Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self._items(node.elts))

    def _List(self, node: ast.List) -> list[Any]:
        return list(self._items(node.elts))

    def _Dict(self, node: ast.Dict) -> dict[Any, Any]:
        entries: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            entries |= self.evaluate(value) if key is None else {self.evaluate(key): self.evaluate(value)}
        return entries

    def _JoinedStr(self, node: ast.JoinedStr) -> str:
        return "".join(
            str(self.evaluate(getattr(p, "value", p) if isinstance(p, ast.FormattedValue) else p)) for p in node.values
        )

    def _BinOp(self, node: ast.BinOp) -> Any:
        return self.binary(node.op, self.evaluate(node.left), self.evaluate(node.right))

    def binary(self, op: ast.operator | ast.cmpop, a: Any, b: Any) -> Any:
        if (isinstance(a, Array) or isinstance(b, Array)) and not isinstance(op, ast.Is | ast.IsNot):
            raise Mistake("operators work on elements and vectors, not on whole arrays; index the array")
        return BINARY[type(op)](a, b)

    def _UnaryOp(self, node: ast.UnaryOp) -> Any:
        functions: dict[type, Any] = {ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert}
        return functions.get(type(node.op), _not)(self.evaluate(node.operand))

    def _BoolOp(self, node: ast.BoolOp, position: int = 0) -> Any:
        value = self.evaluate(node.values[position])
        if position == len(node.values) - 1:
            return value
        sides = [lambda: self._BoolOp(node, position + 1), lambda: value]
        then, otherwise = sides if isinstance(node.op, ast.And) else sides[::-1]
        return _control.choose(value, then, otherwise, self.roots)

    def _Compare(self, node: ast.Compare) -> Any:
        def chain(left: Any, position: int) -> Any:
            right = self.evaluate(node.comparators[position])
            holds = self.binary(node.ops[position], left, right)
            if position == len(node.ops) - 1:
                return holds
            return _control.choose(holds, lambda: chain(right, position + 1), lambda: False, self.roots)

        return chain(self.evaluate(node.left), 0)

    def _IfExp(self, node: ast.IfExp) -> Any:
        condition = self.evaluate(node.test)
        return _control.choose(
            condition, lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse), self.roots
        )

    def _ListComp(self, node: ast.ListComp | ast.GeneratorExp) -> list[Any]:
        def generate(position: int) -> Iterator[Any]:
            if position == len(node.generators):
                yield self.evaluate(node.elt)
                return
            clause = node.generators[position]
            for item in unrolled(self.evaluate(clause.iter)):
                self.assign(clause.target, item)
                if all(self.evaluate(condition) for condition in clause.ifs):
                    yield from generate(position + 1)

        outer = self.frames[-1]
        self.frames[-1] = Frame(outer.origin, outer, line=outer.line)
        try:
            return list(unrolled(generate(0)))
        finally:
            self.frames[-1] = outer

    _GeneratorExp = _ListComp

    def _Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Function:
        defaults = [self.evaluate(default) for default in node.args.defaults]
        keywords = [inspect.Parameter.empty if d is None else self.evaluate(d) for d in node.args.kw_defaults]
        frame = self.frames[-1]
        return _Closure(self, Function(node, frame.origin, frame, signature_of(node.args, defaults, keywords)))

    def _Call(self, node: ast.Call, in_for: bool = False) -> Any:
        callee, args = self.evaluate(node.func), list(self._items(node.args))
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            kwargs.update(value if keyword.arg is None else {keyword.arg: value})
        if callee is range and (in_for or is_run_time(args)):
            return Range(*args)
        return self.call(callee, args, kwargs)

    def call(self, callee: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A function is compiled with the kernel if it is given run-time values or uses the language."""
        run_time = is_run_time((args, kwargs))
        if isinstance(callee, MethodType) and isinstance(callee.__func__, FunctionType):
            callee, args = callee.__func__, [callee.__self__, *args]
        if hasattr(callee, "signature") and hasattr(callee, "run"):
            raise Mistake("a kernel cannot call a kernel; move the shared code into a plain function")
        if isinstance(callee, FunctionType) and not _is_ours(callee) and (run_time or _is_for_kernels(callee)):
            if node := _source.find_definition(callee):
                return self.invoke(
                    Function(node, callee, None, inspect.signature(callee, follow_wrapped=False)), args, kwargs
                )
        elif run_time and callable(callee) and getattr(callee, "__hash__", None):
            callee = REPLACEMENTS.get(callee, callee)
        return callee(*args, **kwargs)


class _Closure(Function):
    """A function defined in a kernel. Python code, such as functools.reduce, can call it too."""

    def __init__(self, interpreter: Expressions, function: Function) -> None:
        vars(self).update(vars(function))
        self._interpreter = interpreter

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._interpreter.invoke(self, args, kwargs)


def _is_ours(thing: Any) -> bool:
    name = thing.__name__ if isinstance(thing, ModuleType) else getattr(thing, "__module__", None) or ""
    return name.partition(".")[0] == "iree_graft"


def _is_for_kernels(function: FunctionType) -> bool:
    """Whether it uses the language, or has effects that Python would have once where a run-time loop has many."""
    code = function.__code__
    if _context.current().depth and _locations.is_users(code.co_filename):
        definition = _source.find_definition(function)
        if definition is not None and _source.has_effects(definition):
            return True
    for name in itertools.chain(code.co_names, code.co_freevars):
        try:
            value = outer_name(function, name)
        except (Mistake, ValueError):  # an attribute's name, or an empty cell
            continue
        named = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        if isinstance(value, Size | TypeVar) or str(named).startswith(_LANGUAGE):
            return True
    return False
