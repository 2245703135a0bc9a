"""Run-time control flow. What a body assigns becomes the results of an `scf` op."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from iree.compiler import ir

from iree_graft._transaction import erase_now
from iree_graft._types import boolean, index
from iree_graft.language import _context
from iree_graft.language._context import Mistake
from iree_graft.language._operators import select
from iree_graft.language._state import (
    MISSING,
    Fixed,
    Leaf,
    Slot,
    Snapshot,
    Unset,
    flatten,
    layout_of,
    rebuild,
    types_of,
)
from iree_graft.language._values import Value, cast, is_natural

_CONFLICT = Unset(
    "a run-time loop or condition decides its type or compile-time value, or which of several named lists it is "
    "(use tuples, or copies)"
)


@dataclass(frozen=True)
class Variables:
    """`roots` hold all that a body could assign; `assigned` is a first guess at what it does."""

    roots: Sequence[Any] = ()
    assigned: Sequence[Slot] = ()


def _inside(block: ir.Block, action: Callable[[], Any], **settings: Any) -> Any:
    with ir.InsertionPoint(block), _context.setting(depth=_context.current().depth + 1, **settings):
        return action()


def _yield(block: ir.Block, values: Callable[[], Iterable[ir.Value]], name: str = "scf.yield") -> None:
    with ir.InsertionPoint(block):
        ir.Operation.create(name, [], list(values()))


def choose(condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any], roots: Sequence[Any] = ()) -> Any:
    """Run one of two functions, by a compile-time or run-time condition, and return its result."""
    if not isinstance(condition, Value):
        return then() if condition else otherwise()
    condition = cast(condition, boolean)
    result = {"value": None}
    snapshot = Snapshot([*roots, result])
    if condition.width is not None:
        _select(condition, snapshot, result, then, otherwise)
    else:
        _branch(condition, snapshot, result, then, otherwise)
    if isinstance(result["value"], Unset):
        raise Mistake(f"this condition has no one result: {result['value'].why}")
    return result["value"]


def _merge(sides: Sequence[dict[Slot, Any]], snapshot: Snapshot) -> dict[Slot, tuple[Any, list[Any]]]:
    """The layout of each assigned slot, and its value on each side. A slot that has none becomes Unset."""
    merged = {}
    for slot in dict.fromkeys(slot for side in sides for slot in side):
        values = [side[slot] if slot in side else slot.get() for side in sides]
        if (layout := layout_of(values, snapshot.entangled)) is not None:
            merged[slot] = (layout, values)
        else:
            slot.set(next((value for value in values if isinstance(value, Unset)), _CONFLICT))
    return merged


def _branch(condition: Value, snapshot: Snapshot, result: dict[str, Any], *branches: Callable[[], Any]) -> None:
    # The results' types are known only when both branches are built, so they are built in a draft.
    draft = ir.Operation.create("scf.if", [], [condition.scalar], regions=2)
    blocks, sides = [region.blocks.append() for region in draft.regions], []
    for block, branch in zip(blocks, branches, strict=True):
        result["value"] = _inside(block, branch)
        sides.append(snapshot.undo())
    merged = _merge(sides, snapshot)
    for side, block in enumerate(blocks):
        with ir.InsertionPoint(block):
            parts = [part for layout, values in merged.values() for part in flatten(layout, values[side])]
            ir.Operation.create("scf.yield", [], parts)
    types = [type_ for layout, _ in merged.values() for type_ in types_of(layout)]
    op = ir.Operation.create("scf.if", types, [condition.scalar], regions=2)
    for block, region in zip(blocks, op.regions, strict=True):
        block.append_to(region)
    erase_now(draft)
    results = iter(op.results)
    for slot, (layout, _) in merged.items():
        slot.set(rebuild(layout, results))


def _select(condition: Value, snapshot: Snapshot, result: dict[str, Any], *branches: Callable[[], Any]) -> None:
    """Where lanes are iterations, each may go its own way: compute both sides, and pick lane by lane."""
    if not _context.current().spread:
        raise Mistake(f"{condition} cannot decide an `if`; use gl.where, or reduce it first")
    sides = []
    for branch in branches:
        with _context.setting(divergent=True):
            result["value"] = branch()
        sides.append(snapshot.undo())

    def pick(layout: Any, a: Any, b: Any) -> Any:
        if isinstance(layout, Leaf | Fixed):
            return select(condition, a, b) if isinstance(layout, Leaf) else a
        return type(layout)(pick(*group) for group in zip(layout, a, b, strict=True))

    for slot, (layout, values) in _merge(sides, snapshot).items():
        slot.set(pick(layout, *values))


class _Loop:
    """Finds what a loop carries from one iteration to the next, by building it until the guess holds."""

    def __init__(self, variables: Variables, independent: bool = False) -> None:
        self._roots = variables.roots
        self._independent = independent
        self._layouts: dict[Slot, Any] = {}
        self._initial: dict[Slot, Any] = {}
        self._seen: dict[Slot, list[Any]] = {}
        self._entangled = Snapshot(self._roots).entangled
        for slot in variables.assigned:
            if not isinstance(slot.get(), Unset):
                self._learn(slot, [])

    def _learn(self, slot: Slot, assigned: list[Any]) -> bool:
        """Take in a value that the body gave the slot. True if the loop must be built again for it."""
        if isinstance(slot.get(), Unset):
            return False
        # What the body made of a slot that was not carried yet has taken its type from a compile-time number.
        seen = self._seen.setdefault(slot, [slot.get()])
        seen += assigned if slot in self._initial else []
        self._initial.setdefault(slot, slot.get())
        layout = None if self._independent else layout_of(seen, self._entangled, varying=True)
        if layout is None:
            shared = Unset(
                "the iterations of gl.parallel and gl.grid are independent, so none sees another's variables"
            )
            slot.set(shared if self._independent else _CONFLICT)
            self._layouts.pop(slot, None)
            return True
        changed, self._layouts[slot] = layout != self._layouts.get(slot), layout
        return changed

    def inits(self) -> list[ir.Value]:
        return [part for slot, layout in self._layouts.items() for part in flatten(layout, self._initial[slot])]

    def current(self) -> list[ir.Value]:
        return [part for slot, layout in self._layouts.items() for part in flatten(layout, slot.get())]

    def bind(self, values: Iterable[ir.Value]) -> None:
        parts = iter(values)
        for slot, layout in self._layouts.items():
            slot.set(rebuild(layout, parts))

    def build(self, make: Callable[[], tuple[ir.Operation, ir.Block | None]]) -> None:
        """`make` builds the op and its body, and returns the block that is to yield the carried values."""
        context = _context.current()
        while True:
            snapshot, allocated = Snapshot(self._roots), len(context.allocations)
            op, block = make()
            assigned = snapshot.undo()
            self._entangled |= snapshot.entangled
            if not any([self._learn(slot, [value]) for slot, value in assigned.items()]):  # noqa: C419 (all must learn)
                break
            erase_now(op)
            del context.allocations[allocated:]
        if block is not None:
            # A slot that got the very object it held is not among the assigned.
            final = [(layout, assigned.get(slot, slot.get())) for slot, layout in self._layouts.items()]
            _yield(block, lambda: [part for layout, value in final for part in flatten(layout, value)])
        for slot in assigned:
            if isinstance(slot.get(), Unset) and slot.get() is MISSING:
                slot.set(Unset("it is set only inside a run-time loop, which may not run at all"))
        self.bind(op.results)


def for_range(start: Any, stop: Any, step: Any, body: Callable[[Value], None], variables: Variables) -> None:
    """`for i in range(start, stop, step)`, for a positive step."""
    bounds = [cast(bound, index).scalar for bound in (start, stop, step)]
    loop = _Loop(variables)

    def make() -> tuple[ir.Operation, ir.Block]:
        inits = loop.inits()
        types = [value.type for value in inits]
        op = ir.Operation.create("scf.for", types, bounds + inits, regions=1)
        block = op.regions[0].blocks.append(index.mlir, *types)
        counter, *carried = block.arguments
        loop.bind(carried)
        _inside(block, lambda: body(Value((counter,), index, natural=is_natural(start))))
        return op, block

    loop.build(make)


def while_loop(test: Callable[[], Any], body: Callable[[], None], variables: Variables) -> None:
    _context.forbid_spread()
    loop = _Loop(variables)

    def make() -> tuple[ir.Operation, ir.Block]:
        inits = loop.inits()
        types = [value.type for value in inits]
        op = ir.Operation.create("scf.while", types, inits, regions=2)
        before, after = (region.blocks.append(*types) for region in op.regions)
        loop.bind(before.arguments)
        snapshot = Snapshot(variables.roots)
        condition = _inside(before, lambda: cast(test(), boolean).scalar)
        if snapshot.undo():
            raise Mistake("the condition of a run-time `while` cannot assign anything")
        _yield(before, lambda: [condition, *before.arguments], "scf.condition")
        loop.bind(after.arguments)
        _inside(after, body)
        return op, after

    loop.build(make)


def independent(body: Callable[[], None], variables: Variables) -> None:
    """Run a body whose assignments neither it, on another iteration, nor what follows may see."""
    loop = _Loop(variables, independent=True)

    def make() -> tuple[ir.Operation, ir.Block]:
        op = ir.Operation.create("scf.if", [], [cast(True, boolean).scalar], regions=2)  # folds away
        block = op.regions[0].blocks.append()
        try:
            _inside(block, body)
        except _context.NotVectorizable:
            erase_now(op)
            raise
        return op, block

    loop.build(make)


def peek(expression: Callable[[], Any], roots: Sequence[Any]) -> Any:
    """What the expression evaluates to, without its effects. A run-time result is good for its type only."""
    draft = ir.Operation.create("builtin.module", regions=1, ip=False)
    snapshot = Snapshot(roots)
    with ir.InsertionPoint(draft.regions[0].blocks.append()):
        value = expression()
    snapshot.undo()
    erase_now(draft)
    return value
