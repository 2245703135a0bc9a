"""The scalar expressions that both programs and patterns become."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from iree.compiler import ir

from iree_graft._types import dtype_of
from iree_graft._view.index import Index
from iree_graft.ops._windows import Window


class Tap(NamedTuple):
    """One axis of a window: `source` runs along the unpadded tensor."""

    source: Index
    position: Index
    offset: Index
    window: Window


class Term:
    """`place` is the op or the Python line that it comes from.

    | kind | name | detail |
    | number | | a number, or a size |
    | capture | the pattern's scalar parameter | |
    | leaf | the pattern's tensor parameter | its indices |
    | position | | the Index whose value it is |
    | map | the function, or "cast" | |
    | reduce | the combiner | the indices that it runs over |
    | window | | the Taps; the operands are the element and the fill |
    | order | "cumsum", "sort", … | the position in the result, and the index that runs over the operand |
    | either, opaque | | |
    """

    __slots__ = ("detail", "dtype", "kind", "memo", "name", "operands", "place")

    def __init__(
        self, kind: str, name: str, operands: Sequence["Term"], dtype: Any, place: Any, detail: Any = None
    ) -> None:
        self.kind = kind
        self.name = name
        self.operands = tuple(operands)
        self.dtype = dtype
        self.place = place
        self.detail = detail
        self.memo: dict[str, Any] = {}


class Read(Term):
    """An element of a program's tensor, or a scalar. What it is made of is worked out when first asked for."""

    __slots__ = ("_define", "index", "value")

    def __init__(self, value: ir.Value, index: tuple[Index, ...], define: Callable[["Read"], Term]) -> None:
        super().__init__("read", "", (), None, None)
        self.value = value
        self.index = index
        self._define = define

    def resolve(self) -> tuple[tuple["Read", ...], Term]:
        """This read and those that it is a view of, and the term that computes the last."""
        if "resolved" not in self.memo:
            chain, term = [], self
            while isinstance(term, Read):
                chain.append(term)
                term = term.memo.get("definition") or term.memo.setdefault("definition", term._define(term))
            self.memo["resolved"] = tuple(chain), term
        return self.memo["resolved"]


def resolve(term: Term) -> tuple[tuple[Read, ...], Term]:
    return term.resolve() if isinstance(term, Read) else ((), term)


def type_of(term: Term) -> Any:
    return dtype_of(term.value.type) if isinstance(term, Read) else term.dtype


def tensor_reads(term: Term) -> list[Read]:
    return [read for read in resolve(term)[0] if isinstance(read.value.type, ir.RankedTensorType)]
