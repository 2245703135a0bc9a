"""An `ops` expression as terms."""

from collections.abc import Callable, Sequence
from typing import Any

from iree_graft._view.index import Index, Sizes, fresh, weighted
from iree_graft._view.terms import Tap, Term
from iree_graft.ops._array import VIEWS, Array


class Unreadable(Exception):
    """The expression can be computed, but not matched. The arguments are the cause and the line."""


def step_back(view: Array, index: Sequence[Index], sizes: Sizes) -> tuple[Index, ...] | None:
    """The index in a view's operand."""
    if view.kind == "axes":
        return tuple(Index() if axis is None else index[axis] for axis in view.detail)
    if view.kind == "slice":
        return tuple(weighted([at], [step], start) for at, (start, step) in zip(index, view.detail, strict=True))
    return sizes.regroup(index, view.shape, view.operands[0].shape)


def _is_unsigned(source: Any, result: Any) -> bool:
    """Whether a cast needs an unsigned op. Between integers only the source's sign counts, and only to extend."""
    kinds = [getattr(dtype, "kind", "") for dtype in (source, result)]
    if kinds[0] == "uint":
        return kinds[1] not in ("int", "uint") or result.bits > source.bits
    return kinds[1] == "uint" and kinds[0] not in ("int", "bool")


class Lowering:
    """`read` gives the term for an input's element. Terms get `place`, or else the line that made them."""

    def __init__(self, read: Callable[[Array, tuple[Index, ...]], Term], sizes: Sizes, place: Any = None) -> None:
        self._views = VIEWS if place is not None else ("axes", "reshape")  # a pattern reads its operands whole
        self._read = read
        self._sizes = sizes
        self._place = place
        self._done: dict[tuple[int, tuple[Index, ...]], Term] = {}

    def __call__(self, node: Array, index: tuple[Index, ...]) -> Term:
        key = id(node), index
        if key not in self._done:
            self._done[key] = self._lower(node, index)
        return self._done[key]

    def _lower(self, node: Array, index: tuple[Index, ...]) -> Term:
        def term(kind: str, name: str = "", operands: Sequence[Term] = (), detail: Any = None) -> Term:
            return Term(kind, name, operands, node.dtype, self._place or node.line, detail)

        kind, detail = node.kind, node.detail
        if kind == "input":
            return self._read(node, index)
        if kind in self._views and (inner := step_back(node, index, self._sizes)) is not None:
            return self(node.operands[0], inner)
        if kind == "number":
            return term(kind, detail=detail)
        if kind == "capture":
            return term(kind, detail)
        if kind == "arange":
            return term("position", detail=index[0])
        if kind in ("map", "cast", "either"):
            operands = [self(operand, index) for operand in node.operands]
            if kind == "cast":
                return term(
                    "map", "unsigned " * _is_unsigned(node.operands[0].dtype, node.dtype) + "cast", operands, detail
                )
            return term(kind, detail, operands)
        if kind == "reduce":
            loops, body = self._product(node, index)
            return term(kind, detail[0], [body], loops)
        if kind in ("window", "pad"):
            (source,), (windows, fill) = node.operands, detail
            leading, count = source.ndim - len(windows), len(windows)
            offsets = index[source.ndim :] or [Index()] * count
            taps = list(map(Tap, map(fresh, source.shape[leading:]), index[leading:], offsets, windows))
            element = self(source, (*index[:leading], *(tap.source for tap in taps)))
            return term("window", operands=[element, term("number", detail=fill)], detail=taps)
        if kind == "order":
            (source,), (name, axis) = node.operands, detail
            along = fresh(source.shape[axis])
            return term(kind, name, [self(source, (*index[:axis], along, *index[axis + 1 :]))], (index[axis], along))
        what = {"data": "a NumPy array", "reshape": "this reshape; write a merged size as a product"}.get(
            kind, f"a {kind}"
        )
        raise Unreadable(f"it cannot match {what}", node.line)

    def _product(self, node: Array, index: tuple[Index, ...]) -> tuple[list[Index], Term]:
        _, labels, kept = node.detail
        at, loops, product = dict(zip(kept, index, strict=True)), [], None
        for operand, names in zip(node.operands, labels, strict=True):
            for name, size in zip(names, operand.shape, strict=True):
                if name not in at and size != 1:
                    at[name] = fresh(size)
                    loops.append(at[name])
            own = tuple(Index() if size == 1 else at[name] for name, size in zip(names, operand.shape, strict=True))
            factor = self(operand, own)
            place = self._place or node.line
            product = factor if product is None else Term("map", "multiply", [product, factor], node.dtype, place)
        return loops, product  # type: ignore[return-value]
