"""What a match has established so far, and how near the best failed attempt came."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from iree_graft._view.algebra import Factor
from iree_graft._view.index import Index
from iree_graft._view.terms import Read, Term
from iree_graft.ops._extent import Extent

# Copied on each change, so that an attempt that fails leaves nothing behind.
Facts: TypeAlias = dict[Any, Any]


@dataclass(frozen=True, eq=False)
class Group:
    """Variables of the pattern, and the program's that they stand for: a result's axes, or a reduction's."""

    pattern: Term
    program: Term
    wanted: Sequence[Index]
    found: Sequence[Index]
    in_order: bool


class Use(NamedTuple):
    """An operand of the pattern, read under `groups`."""

    pattern: Term
    program: Read
    groups: tuple[Group, ...]


class Link(NamedTuple):
    """Two positions that must be the same."""

    pattern: Term
    program: Term
    wanted: Index
    found: Index
    groups: tuple[Group, ...]


class Equation(NamedTuple):
    pattern: Term
    program: Term
    wanted: Extent
    found: Extent
    what: str


class Ratio(NamedTuple):
    """Two constants, which must be equal once the sizes in them are known."""

    pattern: Term
    program: Term
    wanted: Factor
    found: Factor


class Covered(NamedTuple):
    """A value that the pattern computes itself."""

    pattern: Term
    program: Read


def of_kind(facts: Facts, kind: Any) -> list[Any]:
    return [fact for fact in facts.values() if type(fact) is kind]


class Differs(Exception):
    """The one thing that keeps a program's term from being the pattern's."""

    def __init__(self, pattern: Term, program: Term, reason: str) -> None:
        super().__init__(reason)
        self.pattern = pattern
        self.program = program


def describe(term: Term) -> str:
    if term.kind in ("map", "order", "opaque"):
        return term.name
    if term.kind == "reduce":
        return {"add": "a sum", "multiply": "a product", "peak": "a maximum"}.get(
            term.name, f"a reduction by {term.name}"
        )
    if term.kind == "number":
        return f"the constant {term.detail:.9g}" if isinstance(term.detail, float) else f"the constant {term.detail}"
    return {"leaf": f"the tensor '{term.name}'", "capture": f"the scalar '{term.name}'"}.get(
        term.kind, f"a {term.kind}"
    )
