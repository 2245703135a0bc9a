"""The element that a `Structure` computes: a function of its operands', or a reduction of one."""

from typing import TYPE_CHECKING, Any

from iree.compiler import ir

from iree_graft._types import dtype_of
from iree_graft._view.algebra import number_of
from iree_graft._view.index import Index, fresh, weighted
from iree_graft._view.scalars import scalar_op, scalar_term
from iree_graft._view.structure import Structure, Subscript
from iree_graft._view.terms import Read, Tap, Term
from iree_graft.ops._extent import Extent
from iree_graft.ops._scalars import identity
from iree_graft.ops._windows import Window

if TYPE_CHECKING:
    from iree_graft._view.program import Program

_COMBINERS = ("add", "multiply", "maximum", "minimum", "fmax", "fmin", "and", "or", "xor")


def element(program: "Program", op: ir.Operation, nest: Structure, read: Read) -> Term | None:
    result = read.value.result_number
    at: dict[int, Index] = {}
    for subscript, index, size in zip(nest.output_map(result), read.index, read.value.type.shape, strict=True):
        if subscript.loop is not None and subscript.loop not in at:
            at[subscript.loop] = index
        elif subscript != Subscript() or size != 1:
            return None  # it writes only a part of its result
    sizes = _loop_sizes(program, nest)
    reduced = [loop for loop in sizes if loop not in at]
    body = _Body(program, op, nest, at | {loop: fresh(sizes[loop]) for loop in reduced}, reduced)
    return body.reduction(result) if reduced else body.term(nest.yields[result])


def _loop_sizes(program: "Program", nest: Structure) -> dict[int, Extent]:
    """In the order that the operands first use them."""
    if "sizes" not in nest.memo:
        rows = (zip(row, program.shape(x), strict=True) for x, row in zip(nest.operands, nest.maps, strict=False))
        found = dict.fromkeys((at.loop, size) for row in rows for at, size in row if at.loop is not None)
        nest.memo["sizes"] = found
    sizes: dict[int, Extent] = {}
    for loop, size in nest.memo["sizes"]:
        program.sizes.equate(sizes.setdefault(loop, size), size)
    return {loop: program.sizes.normal(size) for loop, size in sizes.items()}


def accumulated(combiner: str, loops: list[Index], body: Term, start: Term, dtype: Any, place: Any) -> Term:
    """A reduction that starts from any value."""
    reduction = Term("reduce", combiner, [body], dtype, place, loops)
    first = number_of(start)
    if first == identity(combiner, dtype) or (combiner in ("fmax", "fmin") and first != first):
        return reduction
    return Term("map", combiner, [start, reduction], dtype, place, "accumulates")


class _Body:
    def __init__(
        self, program: "Program", op: ir.Operation, nest: Structure, at: dict[int, Index], reduced: list[int]
    ) -> None:
        self.at = at
        self._program, self._op, self._nest, self._reduced = program, op, nest, reduced
        self._terms: dict[ir.Value, Term] = {}

    def term(self, value: ir.Value) -> Term:
        if value not in self._terms:
            self._terms[value] = self._make(value)
        return self._terms[value]

    def _make(self, value: ir.Value) -> Term:
        nest = self._nest
        if (inner := nest.body.get(value)) is not None and inner.name != "arith.constant":
            if inner.name == "linalg.index":
                return Term("position", "", (), dtype_of(value.type), self._op, self.at[inner.attributes["dim"].value])
            return scalar_term(self._program.cached(scalar_op, inner), self.term, self._op)
        return self._operand(nest.arguments.index(value)) if value in nest.arguments else self._program.read(value)

    def _operand(self, number: int) -> Term:
        operand, row = self._nest.operands[number], self._nest.maps[number]
        if all(subscript.loop is not None for subscript in row):
            return self._program.read(operand, [self.at[subscript.loop] for subscript in row])  # type: ignore[index]
        index, taps = [], []
        for subscript, size in zip(row, self._program.shape(operand), strict=True):
            terms = sorted(subscript.terms, key=lambda term: term[0] in self._reduced)
            if [loop in self._reduced for loop, _ in terms] == [False, True] and not subscript.offset:
                (position, stride), (offset, dilation) = terms
                taps.append(Tap(fresh(size), self.at[position], self.at[offset], Window(stride, dilation)))
                index.append(taps[-1].source)
            elif (loop := subscript.loop) is not None:
                index.append(self.at[loop])
            else:
                index.append(weighted([self.at[at] for at, _ in terms], [step for _, step in terms], subscript.offset))
        read = self._program.read(operand, index)
        return Term("window", "", [read], dtype_of(operand.type), self._op, taps) if taps else read

    def reduction(self, result: int) -> Term | None:
        nest = self._nest
        first = len(nest.arguments) - len(nest.yields)
        # The running values, each with where it starts.
        olds = [Term("opaque", "", (), None, None, self._operand(first + n)) for n in range(len(nest.yields))]
        self._terms.update(zip(nest.arguments[first:], olds, strict=True))
        news = [self.term(value) for value in nest.yields]
        loops, new = [self.at[loop] for loop in self._reduced], news[result]
        if (body := _combined(new, olds[result], olds)) is not None:
            return accumulated(new.name, loops, body, olds[result].detail, new.dtype, self._op)
        if len(olds) == 2 and len(loops) == 1 and new.name == "where" and number_of(olds[result].detail) == 0:
            return self._position_of_best(new, olds[result], news[1 - result], olds[1 - result], loops[0])
        return None

    def _position_of_best(self, new: Term, old: Term, new_best: Term, best: Term, loop: Index) -> Term | None:
        """torch's `max(dim)`: `where(x > best, position, old)`, beside `maximum(x, best)`."""
        (test, position, otherwise), body = new.operands, _combined(new_best, best, [old, best])
        if body is None or new_best.name not in ("maximum", "minimum") or otherwise is not old:
            return None
        sides = (best, body) if new_best.name == "maximum" else (body, best)
        fits = (test.name, test.operands, position.kind, position.detail) == ("<", sides, "position", loop)
        if not fits or number_of(best.detail) != identity(new_best.name, new_best.dtype):
            return None
        return Term("reduce", f"arg{new_best.name[:3]}", [body], new.dtype, self._op, [loop])


def _combined(new: Term, old: Term, olds: list[Term]) -> Term | None:
    """What `new` combines with `old`, if that depends on none of `olds`."""
    if new.kind != "map" or new.name not in _COMBINERS or old not in new.operands:
        return None
    other = new.operands[new.operands[0] is old]
    seen, pending = {other}, [other]
    for term in pending:
        pending += [operand for operand in term.operands if operand not in seen]
        seen.update(term.operands)
    return other if seen.isdisjoint(olds) else None
