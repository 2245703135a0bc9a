"""The last step of an op or of a pattern, in a word. Comparing these spares most ops a match."""

from typing import Any

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._pattern import cuts
from iree_graft._view.algebra import addends, factors
from iree_graft._view.extensions import READERS
from iree_graft._view.index import axes_of
from iree_graft._view.structure import is_elementwise
from iree_graft._view.terms import Term
from iree_graft.ops._extent import total
from iree_graft.ops._scalars import COMPARISONS, NAME_OF

_CASTS = "extf truncf sitofp uitofp fptosi fptoui extsi extui trunci index_cast"
_FAMILIES = {
    **dict.fromkeys(("multiply", "divide", "negative", "sqrt", "rsqrt", "power", "linalg.softmax"), "product"),
    **dict.fromkeys(("add", "subtract"), "sum"),
    **dict.fromkeys(("where", "maximum", "minimum", "fmax", "fmin"), "choice"),
    **dict.fromkeys((*COMPARISONS, "not", "xor", "arith.cmpf", "arith.cmpi"), "test"),
    **dict.fromkeys(("cast", "unsigned cast", *(f"arith.{name}" for name in _CASTS.split())), "cast"),
    **dict.fromkeys(("iree_linalg_ext.attention", "iree_linalg_ext.arg_compare"), "reduce"),
    **dict.fromkeys(("iree_linalg_ext.sort", "iree_linalg_ext.scan"), "order"),
    "tensor.pad": "window",
}


def can_be_root(op: ir.Operation) -> bool:
    name = op.name
    if name in READERS or name in ("tensor.pad", "tensor.extract_slice"):
        return True
    if name.startswith("linalg."):
        return name not in ("linalg.yield", "linalg.index", "linalg.fill")
    return is_elementwise(name) and isinstance(op.results[0].type, ir.RankedTensorType)


def cached(op: ir.Operation, cache: dict[Any, Any]) -> str | None:
    if (key := ("head", op)) not in cache:
        cache[key] = of_op(op)
    return cache[key]


def of_op(op: ir.Operation) -> str | None:
    name = op.name
    if not can_be_root(op) or not len(op.results):
        return None
    if name == "tensor.extract_slice":
        source = _walk.producer(op.operands[0])
        return "top" if source is not None and source.name == "iree_linalg_ext.sort" else None
    if name.startswith("linalg.") and name not in READERS:
        if not len(op.regions):
            return None
        block = op.regions[0].blocks[0]
        *_, terminator = block
        last, old = _walk.producer(terminator.operands[0]), block.arguments[len(block.arguments) - 1]
        if last is None:
            return "view"
        if len(op.results) > 1 or (old in list(last.operands) and not _is_parallel(op)):
            return "reduce"
        name = last.name
    return _FAMILIES.get(NAME_OF.get(name, name), NAME_OF.get(name, name))


def _is_parallel(op: ir.Operation) -> bool:
    return op.name == "linalg.generic" and "reduction" not in str(op.attributes["iterator_types"])


def of_term(term: Term) -> set[str]:
    """Those of the ops that the pattern could end in."""
    if term.kind == "either":
        return {head for spelling in term.operands for head in of_term(spelling)}
    if term.kind == "order" and len({total(axis.size for axis in axes_of([at])) for at in term.detail}) > 1:
        return {"top"}
    if term.kind != "map":
        return {{"leaf": "view"}.get(term.kind, term.kind)}
    heads = {_FAMILIES.get(term.name, term.name)}
    if factors(term) is not None:
        coefficient, items = cuts.product_of(term)
        if len(items) == 1 and (coefficient.captures or items[0][0].kind == "reduce" or addends(items[0][0])):
            heads |= of_term(items[0][0])  # the factor may be absent, or further in
    if term.name in ("add", "subtract", "multiply") or "choice" in heads:
        heads.add("reduce")  # the other operand may be what a reduction starts from
    return heads | of_term(term.operands[0]) if term.name == "cast" else heads
