"""Turns PDL patterns into rules."""

import codecs
import contextlib
import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from iree.compiler import ir
from iree.compiler.dialects import pdl

from iree_graft import _scope
from iree_graft._iree_compiler import Invocation, Session
from iree_graft._rewriter import Rewriter
from iree_graft._rules import Rule, Rules
from iree_graft._scope import NoMatch
from iree_graft.errors import RuleError, UsageError
from iree_graft.pdl._check import check, diagnosed
from iree_graft.pdl._evaluate import Evaluation
from iree_graft.pdl._matcher import Matcher, reduce_to_shape
from iree_graft.pdl._natives import Native
from iree_graft.pdl._pattern import Pattern, refuse, text, where

Natives: TypeAlias = Mapping[str, Callable[..., Any]] | Iterable[Callable[..., Any]]

# The input phase leaves no op of these.
_FRONT_ENDS = ("torch.", "torch_c.", "tosa.", "stablehlo.", "chlo.")


@dataclass(frozen=True, eq=False)
class Spec:
    """A checked pattern, as the function of a rule. It is kept as bytecode, since each compile has its own context."""

    pattern: bytes
    shape: bytes
    natives: Mapping[str, Native]

    def __call__(self, op: ir.OpView, rw: Rewriter) -> None:
        scope = _scope.current("a PDL pattern")
        assert scope.transaction is not None
        if self not in scope.cache:
            scope.cache[self] = Matcher(Pattern(ir.Module.parse(self.pattern)), ir.Module.parse(self.shape))
        matcher: Matcher = scope.cache[self]
        reason = ""
        for bindings in matcher.matches(op.operation):
            evaluation = Evaluation(matcher.pattern, self.natives, bindings, rw, scope.transaction)
            try:
                evaluation.constrain()
            except NoMatch as refusal:
                reason = str(refusal)
            else:
                return evaluation.rewrite()
        raise NoMatch(reason or matcher.explain(op.operation))


@contextlib.contextmanager
def own_context() -> Iterator[None]:
    with ir.Context() as context, ir.Location.unknown():
        context.load_all_available_dialects()
        yield


def load(path: str | os.PathLike[str], natives: Natives = (), *, phase: str | None = None) -> Rules:
    """The patterns of a spec as rules, highest benefit first. One with no name takes the file's.

    `natives` are the functions that the spec calls, by their own names or as a mapping.
    """
    file = Path(path)
    if not file.is_file():
        raise UsageError(f"there is no PDL spec {file}")
    if not isinstance(natives, Mapping):
        natives = {getattr(function, "__name__", repr(function)): function for function in natives}
    given = {name: Native(name, function) for name, function in natives.items()}
    with own_context():
        start = ir.Location.file(str(file), 1, 1)
        with diagnosed(start):
            module = _parse(file)
        patterns = list(module.body)
        if stray := [op for op in patterns if not isinstance(op, pdl.PatternOp)]:
            refuse(stray[0].location, f"a PDL spec holds only patterns, and this is '{stray[0].operation.name}'")
        if not patterns:
            refuse(start, "there is no pdl.pattern in this file")
        patterns.sort(key=lambda op: -op.benefit.value)
        stem = file.name.removesuffix(".mlir").removesuffix(".pdl")
        return Rules(make_rule(op, text(op, "sym_name") or stem, given, phase) for op in patterns)


def _parse(file: Path) -> ir.Module:
    if not file.read_bytes().startswith(codecs.BOM_UTF8):
        return ir.Module.parseFile(str(file))
    # The bindings can neither skip the mark nor give a file's name to text.
    problems: list[str] = []
    with Session() as session, Invocation(session, lambda _, text: problems.append(text)) as invocation:
        if not invocation.parse(session.open(str(file))):
            raise RuleError(problems[0])
        content = _bytecode(invocation.module)
    return ir.Module.parse(content)


def make_rule(op: ir.OpView, name: str, given: Mapping[str, Native], phase: str | None) -> Rule:
    module = ir.Module.create()
    op.operation.clone(ip=ir.InsertionPoint(module.body))
    pattern = Pattern(module)
    natives = check(pattern, given)
    root = text(pattern.root, "opName")
    if phase is None and is_front_end(pattern):
        phase = "start"
    whole = _bytecode(module)
    reduce_to_shape(pattern)
    with diagnosed(op.location):
        module.operation.verify()
    return Rule(name, phase, where(op), (root,) if root else (), Spec(whole, _bytecode(module), natives))


def is_front_end(pattern: Pattern) -> bool:
    return any(text(op, "opName").startswith(_FRONT_ENDS) for op in pattern.operations)


def _bytecode(module: ir.Module) -> bytes:
    stream = io.BytesIO()
    module.operation.write_bytecode(stream)
    return stream.getvalue()
