"""Ops that stand for a whole algorithm: softmax, attention, sorts and scans."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from iree.compiler import ir

from iree_graft._types import boolean, dtype_of
from iree_graft._view import shapes
from iree_graft._view.algebra import number_of
from iree_graft._view.index import Index, fresh
from iree_graft._view.loops import accumulated
from iree_graft._view.lowering import Lowering
from iree_graft._view.scalars import scalar_op, scalar_term
from iree_graft._view.structure import subscripts
from iree_graft._view.terms import Read, Term, resolve
from iree_graft.ops._array import Array
from iree_graft.ops._reductions import contract, masked, softmax
from iree_graft.ops._scalars import COMPARISONS, compute, identity

if TYPE_CHECKING:
    from iree_graft._view.program import Program


# An op with any other attribute of its own may mean something else.
_UNDERSTOOD = {"dimension", "inclusive", "is_stable", "indexing_maps", "decomposition_config", "operandSegmentSizes"}


def element(program: "Program", op: ir.Operation, read: Read) -> Term | None:
    if op.name not in _READERS or any(name not in _UNDERSTOOD and "." not in name for name in op.attributes):
        return None
    return _READERS[op.name](program, op, read)


def _input(program: "Program", value: ir.Value) -> Array:
    return Array("input", (), value, program.shape(value), dtype_of(value.type))


def _lowered(program: "Program", op: ir.Operation, result: Array, index: tuple[Index, ...]) -> Term:
    return Lowering(lambda node, at: program.read(node.detail, at), program.sizes, op)(result, index)


def _softmax(program: "Program", op: ir.Operation, read: Read) -> Term | None:
    _same_shape(program, op.operands[0], read.value)
    return _lowered(program, op, softmax(_input(program, op.operands[0]), op.attributes["dimension"].value), read.index)


def _attention(program: "Program", op: ir.Operation, read: Read) -> Term | None:
    block, maps = op.regions[0].blocks[0], subscripts(op.attributes["indexing_maps"])
    if maps is None or len(block.operations) != 1 or block.operations[0].operands[0] != block.arguments[0]:
        return None  # its region changes the scores
    labels = [[subscript.loop for subscript in row] for row in maps]
    q, k, v, scale, *mask, output = arrays = [_input(program, value) for value in op.operands]
    types = {item.dtype for item in (q, k, v, output, *mask)} - {boolean}
    if len(types) != 1 or None in types or any(None in row for row in labels):
        return None
    sizes: dict[Any, Any] = {}
    for item, row in zip(arrays, labels, strict=True):
        for label, size in zip(row, item.shape, strict=True):
            program.sizes.equate(sizes.setdefault(label, size), size)
    kept = [label for label in dict.fromkeys(labels[0] + labels[1]) if label in labels[2] + labels[-1]]
    if mask and not set(labels[4]) <= set(kept):
        return None
    scores = contract("add", [q, k], labels[:2], kept) * scale.astype(q.dtype)
    bias = mask[0].placed([kept.index(label) for label in labels[4]], scores.shape) if mask else None
    weights = softmax(masked(scores, bias), [at for at, label in enumerate(kept) if label not in labels[-1]])
    return _lowered(program, op, contract("add", [weights, v], [kept, labels[2]], labels[-1]), read.index)


def _same_shape(program: "Program", a: ir.Value, b: ir.Value) -> None:
    for pair in zip(program.shape(a), program.shape(b), strict=True):
        program.sizes.equate(*pair)


def _along(program: "Program", op: ir.Operation, source: ir.Value, index: Sequence[Index]) -> tuple[Index, Read]:
    """A new index along the op's dimension, and the source's element there. `index` has the other axes."""
    axis = op.attributes["dimension"].value
    along = fresh(program.shape(source)[axis])
    return along, program.read(source, (*index[:axis], along, *index[axis:]))


def _ordered(program: "Program", op: ir.Operation, source: ir.Value, read: Read, name: str) -> Term:
    _same_shape(program, source, read.value)
    axis = op.attributes["dimension"].value
    along, body = _along(program, op, source, read.index[:axis] + read.index[axis + 1 :])
    return Term("order", name, [body], dtype_of(read.value.type), op, (read.index[axis], along))


def _region(program: "Program", op: ir.Operation) -> tuple[list[Term], Term]:
    """Terms for the region's arguments, and for what it yields."""
    block = op.regions[0].blocks[0]
    terms = {value: Term("opaque", "", (), dtype_of(value.type), op) for value in block.arguments}
    arguments = list(terms.values())
    *inner, terminator = (child.operation for child in block)
    for child in inner:
        if len(child.results) == 1:
            terms[child.results[0]] = scalar_term(
                scalar_op(child), lambda value: terms.get(value) or program.read(value), op
            )
    return arguments, terms.get(terminator.operands[0]) or program.read(terminator.operands[0])


def _scan(program: "Program", op: ir.Operation, read: Read) -> Term | None:
    arguments, result = _region(program, op)
    adds = result.name == "add" and set(result.operands) == set(arguments)
    if not adds or read.value.result_number or not op.attributes["inclusive"].value:
        return None
    return _ordered(program, op, op.operands[0], read, "cumsum")


def _outcomes(program: "Program", op: ir.Operation) -> dict[tuple[int, ...], bool] | None:
    """A comparator's answer for each order of each pair of its arguments: -1, 0 or 1 as the first is less or more."""
    arguments, result = _region(program, op)
    pairs = [set(arguments[at : at + 2]) for at in range(0, len(arguments), 2)]

    def run(term: Term, values: dict[Term, int]) -> Any:
        if term.name in COMPARISONS and set(term.operands) in pairs:
            return compute(term.name, *(values[operand] for operand in term.operands))
        if term.name in ("and", "or", "xor", "not", "where") and term.dtype is boolean:
            return compute(term.name, *(run(operand, values) for operand in term.operands))
        raise LookupError  # it may depend on more than the order

    try:
        return {
            signs: bool(run(result, dict(zip(arguments, (n for sign in signs for n in (sign, 0)), strict=True))))
            for signs in itertools.product((-1, 0, 1), repeat=len(pairs))
        }
    except LookupError:
        return None


def _sort(program: "Program", op: ir.Operation, read: Read) -> Term | None:
    inputs = shapes.segments(op)[0]
    outcomes = _outcomes(program, op) if len(inputs) == len(op.results) <= 2 else None
    less, more = ({said for signs, said in (outcomes or {}).items() if signs[0] == sign} for sign in (-1, 1))
    if outcomes is None or len(less) != 1 or len(more) != 1 or less == more:
        return None
    direction = "descending " * more.pop()
    if read.value.result_number == 0:
        return _ordered(program, op, inputs[0], read, direction + "sort")
    payload = _ordered(program, op, inputs[1], read, "")
    position = resolve(payload.operands[0])[1]
    is_stable = "is_stable" in op.attributes and op.attributes["is_stable"].value and outcomes[0, -1] == outcomes[0, 1]
    keeps_ties = is_stable or (outcomes[0, -1] and not outcomes[0, 1])
    if position.kind != "position" or position.detail != payload.detail[1] or not keeps_ties:
        return None
    return _ordered(program, op, inputs[0], read, direction + "argsort")


def _arg_compare(program: "Program", op: ir.Operation, read: Read) -> Term | None:
    outcomes = _outcomes(program, op)
    which = {(False, False, True): "max", (True, False, False): "min"}.get(tuple((outcomes or {}).values()))  # type: ignore[arg-type]
    if which is None or len(op.operands) != 3 or "not" in _region(program, op)[1].name:
        return None
    source, best, first = op.operands
    along, body = _along(program, op, source, read.index)
    others = list(program.shape(source))
    del others[op.attributes["dimension"].value]
    for pair in zip(others, program.shape(read.value), strict=True):
        program.sizes.equate(*pair)
    dtype: Any = dtype_of(source.type)
    start = program.read(best, read.index)
    if read.value.result_number == 0:
        return accumulated(f"f{which}" if dtype.is_float else f"{which}imum", [along], body, start, dtype, op)
    if number_of(start) != identity(which, dtype) or number_of(program.read(first, read.index)) != 0:
        return None
    return Term("reduce", f"arg{which}", [body], dtype_of(read.value.type), op, [along])


_READERS: dict[str, Callable[["Program", ir.Operation, Read], Term | None]] = {
    "linalg.softmax": _softmax,
    "iree_linalg_ext.attention": _attention,
    "iree_linalg_ext.scan": _scan,
    "iree_linalg_ext.sort": _sort,
    "iree_linalg_ext.arg_compare": _arg_compare,
}
