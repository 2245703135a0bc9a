"""What an op or a pattern ends in, and which rare functions lead up to that. These spare most ops a match."""

from typing import NamedTuple

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._match_cache import MatchCache
from iree_graft._pattern import cuts
from iree_graft._view.algebra import addends, constant, factors
from iree_graft._view.index import axes_of
from iree_graft._view.program import RESHAPES
from iree_graft._view.structure import is_elementwise, is_windowed
from iree_graft._view.terms import Term
from iree_graft.ops._extent import total
from iree_graft.ops._scalars import COMPARISONS, NAME_OF

_CASTS = "extf truncf sitofp uitofp fptosi fptoui extsi extui trunci index_cast"
_FAMILIES = {
    **dict.fromkeys(("multiply", "divide", "negative", "sqrt", "rsqrt", "power"), "product"),
    **dict.fromkeys(("add", "subtract"), "sum"),
    **dict.fromkeys(("where", "maximum", "minimum", "fmax", "fmin"), "choice"),
    **dict.fromkeys((*COMPARISONS, "not", "xor", "arith.cmpf", "arith.cmpi"), "test"),
    **dict.fromkeys(("cast", "unsigned cast", *(f"arith.{name}" for name in _CASTS.split())), "cast"),
}
_LANDMARKS = {name: name for name in "plain exp exp2 expm1 log log2 log1p sin cos atan tanh erf".split()}
_LANDMARKS |= dict.fromkeys(("sqrt", "rsqrt", "power"), "root")
_PARALLEL = {f"linalg.{name}" for name in ("map", "elementwise", "copy", "transpose", "broadcast")}
_PRODUCTS = ("linalg.matmul", "linalg.batch_matmul")
_NEAR = 5  # steps of a pattern within which a landmark counts
_FAR = 12  # ops within which a program must then have it


class Outline(NamedTuple):
    head: str | None
    landmarks: frozenset[str] = frozenset()


_WHOLE = {
    "linalg.softmax": Outline("product", frozenset(("exp", "reduction"))),
    "iree_linalg_ext.attention": Outline("reduce sum", frozenset(("exp", "reduction"))),
    "iree_linalg_ext.arg_compare": Outline("reduce choice"),
    "iree_linalg_ext.sort": Outline("order"),
    "iree_linalg_ext.scan": Outline("order"),
    "tensor.pad": Outline("window"),
}


def outline(op: ir.Operation, cache: MatchCache) -> Outline:
    if (found := cache.by_op.get(hash(op))) is None:
        found = cache.by_op[hash(op)] = _outline(op)
    return found


def _family(name: str) -> str:
    name = NAME_OF.get(name, name)
    return _FAMILIES.get(name, name)


def _outline(op: ir.Operation) -> Outline:
    name = op.name
    if name in _WHOLE:
        return _WHOLE[name]
    if name == "tensor.extract_slice":
        return Outline("slice")
    if is_elementwise(name) and isinstance(op.results[0].type, ir.RankedTensorType):
        return Outline(_family(name), _landmarks([name]))
    if not name.startswith("linalg.") or name == "linalg.fill" or not len(op.regions) or not len(op.results):
        return Outline(None)
    *body, terminator = op.regions[0].blocks[0]
    last = _walk.producer(terminator.operands[0])
    head = "view" if last is None else _family(last.name)
    names = [inner.operation.name for inner in body]
    is_generic = name == "linalg.generic"
    if "reduction" in str(op.attributes["iterator_types"]) if is_generic else name not in _PARALLEL:
        head = f"{'window' if name not in _PRODUCTS and is_windowed(op) else 'reduce'} {head}"
        if last is not None and not any(map(_walk.producer, last.operands)):
            names.append("plain")  # it reduces its operand as it is
    return Outline(head, _landmarks(names))


def _landmarks(names: list[str]) -> frozenset[str]:
    return frozenset(filter(None, (_LANDMARKS.get(NAME_OF.get(name, name)) for name in names)))


def reduces(head: str | None) -> bool:
    return head is not None and " " in head


def landmarks_before(root: ir.Operation, cache: MatchCache) -> set[str]:
    """Those of the root and of the ops that lead to it, as far back as the nearest reductions."""
    if (found := cache.get(("landmarks", root))) is None:
        found = cache["landmarks", root] = set(outline(root, cache).landmarks)
        steps = {root: 0}
        for op in (pending := [root]):
            for source in _sources(op, cache) if steps[op] < _FAR else ():
                if source not in steps:
                    own = outline(source, cache)
                    steps[source] = steps[op] + (own.head not in (None, "view", "slice"))
                    found |= {"reduction"} if reduces(own.head) else own.landmarks
                    pending += [] if reduces(own.head) else [source]
    return found


def _sources(op: ir.Operation, cache: MatchCache) -> list[ir.Operation]:
    if (found := cache.get(("sources", op))) is None:
        is_read = outline(op, cache).head is not None or op.name in RESHAPES
        found = cache["sources", op] = list(filter(None, map(_walk.producer, op.operands))) if is_read else []
    return found


def of_term(term: Term) -> set[str]:
    """The heads of the ops that the pattern could end in."""
    if term.kind == "either":
        return {head for spelling in term.operands for head in of_term(spelling)}
    if term.kind == "order" and len({total(axis.size for axis in axes_of([at])) for at in term.detail}) > 1:
        return {"slice"}
    if term.kind == "reduce":
        family = "choice" if term.name in ("argmax", "argmin", "peak") else _family(term.name)
        return {f"{'window' if _has_window(term.operands[0]) else 'reduce'} {family}"}
    if term.kind != "map":
        return {"view" if term.kind == "leaf" else term.kind}
    heads, items = {_family(term.name)}, term.operands
    if factors(term) is not None:
        coefficient, powers = cuts.product_of(term)
        items = tuple(item for item, _ in powers)
        if len(items) == 1 and (coefficient.captures or items[0].kind == "reduce" or addends(items[0])):
            heads |= of_term(items[0])  # the factor may be absent, or further in
    elif addends(term) is not None:
        items = tuple(item for item, _ in cuts.sum_of(term))
    for item in items:  # the others may be what a reduction starts from
        heads |= {head for head in of_term(item) if head.endswith(f" {_family(term.name)}")}
    return heads | of_term(term.operands[0]) if term.name == "cast" else heads


def _has_window(term: Term) -> bool:
    if term.kind == "window":
        return any(tap.offset.terms or tap.window[:2] != (1, 1) for tap in term.detail)
    return term.kind == "map" and any(map(_has_window, term.operands))


def landmarks_of(term: Term, depth: int = 0) -> set[str]:
    if depth > _NEAR or term.kind not in ("map", "reduce") or constant(term) is not None:
        return set()
    if term.kind == "reduce" and depth:
        return {"reduction"}
    if term.kind == "reduce" and term.name == "add" and term.operands[0].kind == "leaf":
        return {"plain"}
    own = {_LANDMARKS[term.name]} if term.name in _LANDMARKS and term.name != "power" else set()
    return own.union(*(landmarks_of(operand, depth + 1) for operand in term.operands))
