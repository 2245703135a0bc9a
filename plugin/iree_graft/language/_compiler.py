"""Compiles a kernel by running its statements: compile-time ones in Python, the others into IR."""

import ast
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from iree.compiler import ir

from iree_graft import _locations
from iree_graft._dims import Dim
from iree_graft._dispatch import BoundBuffer, Launch
from iree_graft._target import Target
from iree_graft._types import DType
from iree_graft.errors import KernelError
from iree_graft.language import _context, _control, _source
from iree_graft.language._arrays import Array
from iree_graft.language._context import Mistake, NotVectorizable
from iree_graft.language._control import Variables
from iree_graft.language._expressions import Expressions, unrolled
from iree_graft.language._frames import Function
from iree_graft.language._loops import MAX_UNROLLED, Range, RunTimeLoop
from iree_graft.language._state import Slot, can_reach
from iree_graft.language._values import Value, cast

MAX_STATEMENTS = 200_000
MAX_CALL_DEPTH = 40


@dataclass(frozen=True)
class _Exit:
    """How a block was left early."""

    kind: str  # "return", "continue" or "break"
    value: Any = None


class _Interpreter(Expressions):
    def __init__(self, sizes: Mapping[Dim, Any], types: Mapping[TypeVar, DType]) -> None:
        super().__init__(sizes, types)
        self._statements = 0
        self._locations: dict[tuple[str, int], ir.Location] = {}

    def invoke(self, function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if len(self.frames) == MAX_CALL_DEPTH:
            raise Mistake(f"calls nest more than {MAX_CALL_DEPTH} deep; recursion must end at compile time")
        self.frames.append(function.enter(args, kwargs))
        try:
            if isinstance(function.node, ast.Lambda):
                return self.evaluate(function.node.body)
            ending = self._block(function.node.body, "return")
            return ending and ending.value
        finally:
            self.frames.pop()

    def _block(self, statements: Sequence[ast.stmt], natural_end: str = "") -> _Exit | None:
        """`natural_end` says what running off the end amounts to, where that is a return or a continue."""
        for position, node in enumerate(statements):
            # An early exit under a run-time condition: the rest of the block moves into the other branch.
            absorbs = isinstance(node, ast.If) and _source.leaves_early(node)
            ending = self._statement(
                node, statements[position + 1 :] if absorbs else (), natural_end if absorbs else ""
            )
            if ending is not None or absorbs:
                return ending
        return None

    def _statement(self, node: ast.stmt, rest: Sequence[ast.stmt], natural_end: str) -> _Exit | None:
        frame = self.frames[-1]
        frame.line = node.lineno
        try:
            self._statements += 1
            if self._statements > MAX_STATEMENTS:
                raise Mistake(f"the kernel unrolls to more than {MAX_STATEMENTS} statements")
            with self._location(frame.file, node.lineno):
                if isinstance(node, ast.If):
                    return self._if(node, rest, natural_end)
                method = getattr(self, f"_{type(node).__name__}", None)
                if method is None:
                    raise Mistake(f"kernels do not support `{ast.unparse(node).split()[0].rstrip(':')}` statements")
                return method(node)
        except NotVectorizable:
            raise
        except Exception as error:
            if isinstance(error, KernelError) and not isinstance(error, Mistake):
                raise
            if _context.current().spread:  # one iteration at a time will show whether it is an error
                raise NotVectorizable from None
            frame.line = node.lineno
            raise self._located(error) from (None if isinstance(error, Mistake) else error)

    def _location(self, file: str, line: int) -> ir.Location:
        if (file, line) not in self._locations:  # no folder: the output must not depend on where we are
            self._locations[file, line] = ir.Location.file(Path(file).name, line, 1)
        return self._locations[file, line]

    def _located(self, error: Exception) -> KernelError:
        *callers, frame = self.frames
        cause = str(error) if isinstance(error, Mistake) else f"{type(error).__name__}: {error}"
        lines = [f"{frame.file}:{frame.line}: {cause}{_locations.quote(frame.file, frame.line)}"]
        places = dict.fromkeys(f"  called from {caller.file}:{caller.line}" for caller in reversed(callers))
        return KernelError("\n".join([*lines, *places]))

    def _if(self, node: ast.If, rest: Sequence[ast.stmt], natural_end: str) -> _Exit | None:
        condition = self.evaluate(node.test)
        if not isinstance(condition, Value):
            return self._block([*(node.body if condition else node.orelse), *rest], natural_end)

        def branch(statements: Sequence[ast.stmt]) -> Any:
            ending = self._block([*statements, *rest], natural_end)
            if ending is not None and ending.kind != natural_end:
                advice = (
                    "set a flag, and test it in a `while`" if ending.kind != "continue" else "nest the rest instead"
                )
                raise Mistake(f"`{ending.kind}` cannot leave a loop under a run-time condition; {advice}")
            return ending and ending.value

        value = _control.choose(condition, lambda: branch(node.body), lambda: branch(node.orelse), self.roots)
        return _Exit(natural_end, value) if natural_end else None

    def _variables(self, node: ast.stmt) -> Variables:
        own = self.frames[-1].variables
        return Variables(self.roots, [Slot(own, name) for name in _source.assigned_names(node)])

    def _loop_body(self, node: ast.For | ast.While) -> None:
        ending = self._block(node.body, "continue")
        if ending is not None and ending.kind != "continue":
            raise Mistake(f"`{ending.kind}` cannot leave a run-time loop; set a flag, and test it in a `while`")

    def _For(self, node: ast.For) -> _Exit | None:
        if node.orelse:
            raise Mistake("kernels do not support `else` on a loop")
        items = self._Call(node.iter, in_for=True) if isinstance(node.iter, ast.Call) else self.evaluate(node.iter)
        element: Callable[[Any], Any] = operator.pos
        if isinstance(items, Array):
            element = items.__getitem__
            items = Range(items.shape[0])
        if not isinstance(items, RunTimeLoop):
            return self._unroll(node, map(functools.partial(self.assign, node.target), unrolled(items)))

        def body(position: Any) -> None:
            self.assign(node.target, position if isinstance(position, tuple) else element(position))
            self._loop_body(node)

        items.run(body, self._variables(node))
        return None

    def _unroll(self, node: ast.For | ast.While, iterations: Iterator[Any]) -> _Exit | None:
        for _ in iterations:
            ending = self._block(node.body, "continue")
            if ending is not None and ending.kind != "continue":
                return ending if ending.kind == "return" else None
        return None

    def _While(self, node: ast.While) -> _Exit | None:
        """It unrolls for as long as its condition is known at compile time."""
        if node.orelse:
            raise Mistake("kernels do not support `else` on a loop")

        def iterations() -> Iterator[None]:
            for _ in unrolled(range(MAX_UNROLLED + 1)):
                condition = _control.peek(lambda: self.evaluate(node.test), self.roots)
                if isinstance(condition, Value):
                    test, body = functools.partial(self.evaluate, node.test), functools.partial(self._loop_body, node)
                    _control.while_loop(test, body, self._variables(node))
                if isinstance(condition, Value) or not self.evaluate(node.test):
                    return
                yield

        return self._unroll(node, iterations())

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            # A body may be built more than once, and must find the same items each time.
            self.frames[-1].variables[target.id] = tuple(unrolled(value)) if isinstance(value, Iterator) else value
        elif isinstance(target, ast.Subscript):
            self._store(self.evaluate(target.value), self.evaluate(target.slice), value)
        elif isinstance(target, ast.Tuple | ast.List):
            self._unpack(target.elts, list(unrolled(value)))
        else:
            raise Mistake(f"kernels cannot assign to `{ast.unparse(target)}`")

    def _store(self, holder: Any, key: Any, value: Any) -> None:
        context = _context.current()
        if context.depth and not isinstance(holder, Array) and not can_reach(holder, self.roots):
            raise Mistake(
                "under a run-time loop or condition, only the kernel's own lists and dicts can be assigned to"
            )
        holder[key] = value

    def _unpack(self, targets: Sequence[ast.expr], items: list[Any]) -> None:
        star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        if star is not None and len(items) >= len(targets) - 1:
            end = len(items) - (len(targets) - star - 1)
            items = [*items[:star], items[star:end], *items[end:]]
        if len(items) != len(targets):
            raise Mistake(f"cannot unpack {len(items)} values into {len(targets)} names")
        for target, item in zip(targets, items, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, item)

    def _Assign(self, node: ast.Assign) -> None:
        value = self.evaluate(node.value)
        for target in node.targets:
            self.assign(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            value = self.evaluate(node.value)
            annotation = (
                self.evaluate(node.annotation) if isinstance(node.annotation, ast.Name | ast.Attribute) else None
            )
            self.assign(node.target, cast(value, annotation) if isinstance(annotation, DType) else value)

    def _AugAssign(self, node: ast.AugAssign) -> None:
        if isinstance(node.target, ast.Subscript):
            holder, key = self.evaluate(node.target.value), self.evaluate(node.target.slice)
            self._store(holder, key, self.binary(node.op, self._specialize(holder[key]), self.evaluate(node.value)))
        elif isinstance(old := self.evaluate(node.target), list) and isinstance(node.op, ast.Add):
            old += self.evaluate(node.value)
        else:
            self.assign(node.target, self.binary(node.op, old, self.evaluate(node.value)))

    def _Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def _Pass(self, node: ast.Pass) -> None:
        pass

    def _Return(self, node: ast.Return) -> _Exit:
        value = node.value and self.evaluate(node.value)
        if value is not None and len(self.frames) == 1:
            raise Mistake("a kernel returns nothing; write to its Out parameters")
        return _Exit("return", value)

    def _Continue(self, node: ast.Continue) -> _Exit:
        return _Exit("continue")

    def _Break(self, node: ast.Break) -> _Exit:
        return _Exit("break")

    def _FunctionDef(self, node: ast.FunctionDef) -> None:
        if node.decorator_list:
            raise Mistake("kernels do not support decorators on inner functions")
        self.frames[-1].variables[node.name] = self._Lambda(node)

    def _Assert(self, node: ast.Assert) -> None:
        if isinstance(condition := self.evaluate(node.test), Value):
            raise Mistake("an assert is checked at compile time, so it cannot depend on run-time values")
        if not condition:
            raise Mistake(f"assertion failed: {self.evaluate(node.msg) if node.msg else ast.unparse(node.test)}")


def compile_body(
    function: Any,
    target: Target,
    sizes: Mapping[Dim, Any],
    types: Mapping[TypeVar, DType],
    bound: Sequence[BoundBuffer | Value],
    arguments: Callable[[Iterator[Any]], dict[str, Any]],
) -> Launch:
    """Build the function's body at the insertion point. `arguments` names the values that `bound` becomes."""
    node = _source.find_definition(function)
    if node is None:
        place = _locations.definition(function)
        raise KernelError(
            f"{place}: cannot read the source of '{function.__name__}'; a kernel must be in a file or cell"
        )
    context = _context.Context(target, ir.InsertionPoint.current.block)
    with _context.entered(context):
        values = arguments(map(_as_array, bound))
        plain = inspect.Signature([inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in values])
        _Interpreter(sizes, types).invoke(Function(node, function, None, plain), (), values)
    return Launch(context.workgroups or (1, 1), context.threads)


def _as_array(argument: BoundBuffer | Value) -> Array | Value:
    if isinstance(argument, Value):
        return argument
    return Array.whole(
        argument.memref,
        argument.dtype,
        argument.storage,
        argument.shape,
        argument.writable,
        is_result=argument.writable,
    )
