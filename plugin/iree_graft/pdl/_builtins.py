"""The natives that every spec can call: the two of stock IREE, and two for what PDL cannot say."""

import contextlib
from collections.abc import Iterator, Sequence

from iree.compiler import ir

from iree_graft import _scope, _walk
from iree_graft._rewriter import Rewriter
from iree_graft._scope import NoMatch
from iree_graft._target import ANY_CPU, NoTarget
from iree_graft._transaction import Misuse
from iree_graft.errors import KernelError
from iree_graft.pdl._natives import Native


def _check_tensor_element_type(tensor: ir.Type, element: ir.Type) -> bool:
    return isinstance(tensor, ir.RankedTensorType) and tensor.element_type == element


def _has_one_use(value: ir.Value) -> bool:
    return len(list(value.uses)) == 1


def _is_relu(op: ir.OpView) -> bool:
    """Whether the op is a `linalg.generic` that gives `max(x, 0)` for its one input, and keeps NaNs."""
    if op.operation.name != "linalg.generic" or list(op.attributes["operandSegmentSizes"]) != [1, 1]:
        return False
    maps = [attribute.value for attribute in op.attributes["indexing_maps"]]
    if any(map_ != ir.AffineMap.get_identity(map_.n_dims) for map_ in maps):
        return False
    body = op.regions[0].blocks[0]
    x, last = body.arguments[0], _walk.producer(list(body)[-1].operands[0])

    def spell(op: ir.Operation | None) -> tuple[object, ...]:
        return (op.name, *("x" if v == x else 0 if _is_zero(v) else "?" for v in op.operands)) if op else ()

    if last is None or last.name != "arith.select":
        return spell(last) in (("arith.maximumf", "x", 0), ("arith.maximumf", 0, "x"))
    test = _walk.producer(last.operands[0])
    if test is None or spell(test) != ("arith.cmpf", "x", 0):
        return False
    from iree.compiler.dialects.arith import CmpFPredicate

    predicate = CmpFPredicate(test.attributes["predicate"].value).name
    return spell(last)[2:] == {"UGT": ("x", 0), "UGE": ("x", 0), "OLT": (0, "x"), "OLE": (0, "x")}.get(predicate)


def _is_zero(value: ir.Value) -> bool:
    op = _walk.producer(value)
    attribute = op.attributes["value"] if op is not None and op.name == "arith.constant" else None
    return isinstance(attribute, ir.FloatAttr) and attribute.value == 0


def _rewrite_as_flow_dispatch(
    root: ir.OpView,
    function: str,
    inputs: list[ir.Value],
    replaced: list[ir.Value],
    sizes: list[ir.Value],
    others: list[ir.Value],
    rw: Rewriter,
) -> None:
    from iree_graft._foreign import call_function  # slow to import, and most patterns do without it
    from iree_graft._outside.objects import nearest_function

    if not (function.isascii() and function.isidentifier()):
        raise Misuse(f"{function!r} is not the name of a C function")
    types = [value.type for value in replaced]
    for type_ in types:
        rw.require(isinstance(type_, ir.RankedTensorType), f"'{function}' can only return tensors, not {type_}")
    if not replaced or not all(isinstance(size.type, ir.IndexType) for size in sizes):
        raise Misuse("rewriteAsFlowDispatch needs a value to replace, and sizes of type index")
    dynamic = iter(_dynamic_sizes(types, sizes, rw))
    shaped = [(type_, [next(dynamic) for size in type_.shape if size < 0]) for type_ in types]
    try:
        with _some_target():
            new = dict(zip(replaced, call_function(function, inputs, shaped, others), strict=True))
    except KernelError as error:
        raise KernelError(f"{error}{nearest_function(function, _scope.current(function).kernels)}") from None

    owners = dict.fromkeys(map(_walk.producer, replaced))
    whole = [op for op in owners if op is not None and all(result in new for result in op.results)]
    for op in whole:
        rw.replace(op, [new.pop(result) for result in op.results])
    for old, value in new.items():
        for use in old.uses:
            rw.update(use.owner, operands={use.operand_number: value})
    if root.operation not in whole:
        rw.erase(root)


@contextlib.contextmanager
def _some_target() -> Iterator[None]:
    """A run-time import is the same for every CPU. So, as with `iree-opt`, the target may be named later."""
    scope = _scope.current("rewriteAsFlowDispatch")
    find_target = scope.find_target
    try:
        find_target()
    except NoMatch as reason:
        if isinstance(reason, NoTarget) and not scope.kernels:
            scope.find_target = lambda: ANY_CPU
    try:
        yield
    finally:
        scope.find_target = find_target


def _dynamic_sizes(types: Sequence[ir.Type], given: list[ir.Value], rw: Rewriter) -> list[ir.Value]:
    """A spec lists every size of its results, or only those that it expects to be dynamic."""
    is_dynamic = [size < 0 for type_ in types for size in type_.shape]
    if len(given) == len(is_dynamic) or not any(is_dynamic):
        return [size for size, wanted in zip(given, is_dynamic, strict=False) if wanted]
    for is_known in (_is_static_size, _is_constant):
        if len(unknown := [size for size in given if not is_known(size)]) == sum(is_dynamic):
            return unknown
    results = ", ".join(map(str, types))
    rw.reject(f"the pattern gives {len(given)} size(s) for {results}; give one for each dimension")


def _is_constant(value: ir.Value) -> bool:
    op = _walk.producer(value)
    return op is not None and op.name == "arith.constant"


def _is_static_size(value: ir.Value) -> bool:
    op = _walk.producer(value)
    if op is None or op.name != "tensor.dim" or not _is_constant(op.operands[1]):
        return _is_constant(value)
    return any(size >= 0 for size in op.operands[0].type.shape[op.operands[1].owner.attributes["value"].value :][:1])


OFFLOAD = Native("rewriteAsFlowDispatch", _rewrite_as_flow_dispatch)
_ELEMENT_TYPE = Native("checkTensorElementType", _check_tensor_element_type)

IN_STOCK_IREE = (OFFLOAD, _ELEMENT_TYPE)
REWRITES = {OFFLOAD.name: OFFLOAD}
CONSTRAINTS = {
    native.name: native for native in (_ELEMENT_TYPE, Native("hasOneUse", _has_one_use), Native("isRelu", _is_relu))
}
