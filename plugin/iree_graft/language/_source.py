"""Finds the syntax tree of a Python function, and answers questions about trees."""

import ast
import functools
import linecache
from collections.abc import Iterable, Iterator
from types import FunctionType

Definition = ast.FunctionDef | ast.Lambda
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.GeneratorExp, ast.DictComp, ast.SetComp)


@functools.lru_cache(maxsize=64)
def _definitions(text: str) -> dict[int, list[Definition]]:
    """A file's functions, by the line that their code objects start at."""
    found: dict[int, list[Definition]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, Definition):
            found.setdefault(
                min([node, *getattr(node, "decorator_list", ())], key=lambda n: n.lineno).lineno, []
            ).append(node)
    return found


def find_definition(function: FunctionType) -> Definition | None:
    """None for a function that has no source, as in `python -c`."""
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    try:
        nodes = _definitions(text).get(code.co_firstlineno, [])
    except SyntaxError:  # a notebook cell with magics, or a file that has been edited
        return None
    nodes = [node for node in nodes if getattr(node, "name", "<lambda>") == code.co_name]
    if len(nodes) > 1:  # lambdas on one line: take the one whose body the code ends with
        spans = {(line, end, column, last) for line, end, column, last in code.co_positions()}
        return next((node for node in nodes if isinstance(node, ast.Lambda) and _span(node.body) in spans), None)
    return nodes[0] if nodes else None


def _span(node: ast.expr) -> tuple[int | None, ...]:
    return node.lineno, node.end_lineno, node.col_offset, node.end_col_offset


def _own_nodes(nodes: Iterable[ast.AST], stop: tuple[type, ...]) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        if not isinstance(node, stop):
            yield from _own_nodes(ast.iter_child_nodes(node), stop)


@functools.lru_cache(maxsize=4096)
def assigned_names(node: ast.AST) -> tuple[str, ...]:
    """The variables that a statement assigns, in order."""
    nodes = _own_nodes(ast.iter_child_nodes(node), _SCOPES)
    return tuple(dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)))


def has_effects(node: Definition) -> bool:
    """Whether the function assigns to an entry, an attribute or an outer variable."""
    return any(
        isinstance(n, ast.Global | ast.Nonlocal)
        or (isinstance(n, ast.Subscript | ast.Attribute) and isinstance(n.ctx, ast.Store))
        for n in ast.walk(node)
    )


@functools.lru_cache(maxsize=4096)
def leaves_early(node: ast.If) -> bool:
    """Whether the `if` holds a `return`, or a `continue` or `break` of a loop around it."""
    nodes = _own_nodes([node], (*_SCOPES, ast.For, ast.While))
    return any(isinstance(n, ast.Return | ast.Continue | ast.Break) for n in nodes)
