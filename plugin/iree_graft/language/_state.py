"""Tracks what run-time control flow assigns: variables, and the entries of lists and dicts."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from iree_graft._types import DType
from iree_graft.language._context import Mistake
from iree_graft.language._values import Value, common_type, convert, is_natural, is_number, is_operand, part_types


@dataclass(frozen=True)
class Unset:
    """What a variable holds where it has no one value. Using it is an error that gives `why`."""

    why: str


MISSING = Unset("it has no value on every path that leads here")
_PLAIN = frozenset((Value, int, float, bool, type(None)))  # the commonest things that hold nothing


class Captures:
    """Something through which variables can be reached, as through a closure."""

    def captured(self) -> list[dict[str, Any]]:
        raise NotImplementedError


class Slot:
    """A variable, or an entry of a list or dict."""

    def __init__(self, holder: Any, key: Any) -> None:
        self.holder = holder
        self.key = key

    def __hash__(self) -> int:
        return hash((id(self.holder), self.key))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slot) and self.holder is other.holder and self.key == other.key

    def get(self) -> Any:
        return self.holder.get(self.key, MISSING) if isinstance(self.holder, dict) else self.holder[self.key]

    def set(self, value: Any) -> None:
        self.holder[self.key] = value


class Snapshot:
    """The contents of every list and dict that can be reached from `roots`."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self._roots = list(roots)
        holders = list(_holders(self._roots))
        self._saved = {key: (holder, holder.copy()) for key, holder in _by_id(holders).items()}
        # Lists that control flow cannot pass on as copies, because a write to one would be lost to the other.
        self.entangled: dict[int, Any] = _shared(holders)

    def __contains__(self, holder: object) -> bool:
        return id(holder) in self._saved

    def undo(self) -> dict[Slot, Any]:
        """Put the contents back, and return what had been assigned since."""
        changes: dict[Slot, Any] = {}
        self.entangled |= _shared(list(_holders(self._roots)))
        for holder, before in self._saved.values():
            if len(holder) != len(before) if isinstance(holder, list) else before.keys() - holder.keys():
                self._restore(holder, before)
                raise Mistake("a list cannot grow or shrink, nor a dict shrink, under a run-time loop or condition")
            if isinstance(holder, list):
                changes |= {Slot(holder, at): new for at, new in enumerate(holder) if new is not before[at]}
            else:
                changes |= {
                    Slot(holder, key): new for key, new in holder.items() if new is not before.get(key, MISSING)
                }
            self._restore(holder, before)
        for slot, new in changes.items():
            moved = (holder for holder in _holders([new]) if holder in self)
            self.entangled |= {id(holder): holder for holder in (slot.holder, *moved)}
        return changes

    @staticmethod
    def _restore(holder: Any, contents: Any) -> None:
        holder.clear()
        (holder.extend if isinstance(holder, list) else holder.update)(contents)


def _holders(roots: Iterable[Any]) -> Iterator[Any]:
    """Each list and dict that can be reached, as often as something refers to it."""
    seen, pending = set(), list(roots)
    while pending:
        item = pending.pop()
        if type(item) in _PLAIN:
            continue
        if isinstance(item, tuple):
            pending += item
        elif isinstance(item, Captures):
            pending += item.captured()
        elif isinstance(item, (list, dict)):
            yield item
            if id(item) not in seen:
                seen.add(id(item))
                pending += item.values() if isinstance(item, dict) else item


def _by_id(holders: Sequence[Any]) -> dict[int, Any]:
    return dict(zip(map(id, holders), holders, strict=True))


def can_reach(holder: Any, roots: Sequence[Any]) -> bool:
    return any(found is holder for found in _holders(roots))


def _shared(holders: Sequence[Any]) -> dict[int, Any]:
    counts = Counter(map(id, holders))
    return {id(holder): holder for holder in holders if counts[id(holder)] > 1}


@dataclass(frozen=True)
class Leaf:
    """The type of a number that flows through control flow."""

    dtype: DType
    width: int | None
    natural: bool


@dataclass(frozen=True, eq=False)
class Fixed:
    """A compile-time value that is the same on every path."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and _same(self.value, other.value)


def _same(a: Any, b: Any) -> bool:
    return a is b or (is_number(a) and type(a) is type(b) and repr(a) == repr(b))


def layout_of(values: Sequence[Any], entangled: Container[int], varying: bool = False) -> Any:
    """One description that fits all the values: a Leaf, a Fixed, or a list or tuple of those. None if none does.

    With `varying`, equal numbers become run-time values too.
    """
    first = values[0]
    if all(is_operand(value) for value in values) and (varying or not all(_same(first, value) for value in values)):
        typed = [value for value in values if isinstance(value, Value)]
        if len({value.dtype.is_float for value in typed}) > 1 or len({value.width for value in typed} - {None}) > 1:
            return None
        try:
            dtype, width = common_type(values)
        except Mistake:
            return None
        return Leaf(dtype, width, dtype.kind == "index" and all(map(is_natural, values)))
    if not varying and all(_same(first, value) for value in values):
        return Fixed(first)
    if type(first) in (list, tuple) and all(
        type(value) is type(first) and len(value) == len(first) for value in values
    ):
        if any(id(value) in entangled for value in values):
            return None
        members = [layout_of(group, entangled, varying) for group in zip(*values, strict=True)]
        return None if any(member is None for member in members) else type(first)(members)
    return Fixed(first) if all(_same(first, value) for value in values) else None


def types_of(layout: Any) -> list[ir.Type]:
    if isinstance(layout, Leaf):
        return part_types(layout.dtype, layout.width)
    return [] if isinstance(layout, Fixed) else [type_ for member in layout for type_ in types_of(member)]


def flatten(layout: Any, value: Any) -> list[ir.Value]:
    """The IR values of `value`, converted at the insertion point to the layout's types."""
    if isinstance(layout, Leaf):
        return list(convert(value, layout.dtype, layout.width).parts)
    if isinstance(layout, Fixed):
        return []
    return [part for member, item in zip(layout, value, strict=True) for part in flatten(member, item)]


def rebuild(layout: Any, parts: Iterator[ir.Value]) -> Any:
    if isinstance(layout, Leaf):
        return Value([next(parts) for _ in types_of(layout)], layout.dtype, layout.width, layout.natural)
    return layout.value if isinstance(layout, Fixed) else type(layout)(rebuild(member, parts) for member in layout)
