"""`codegen.extract_strided_metadata`: the base buffer, offset, sizes and strides of a memref.

The upstream op reads the offset from the memref's type and folds. IREE decides a binding's offset
much later, so this op has no folder: it stays linked to its source until `lower_codegen` runs.

The wheel cannot register a dialect from Python. To MLIR the op is therefore unregistered: it has
the generic syntax only, and its verifier, CSE and DCE are the functions here.
"""

from __future__ import annotations

from collections.abc import Container

from iree.compiler import ir
from iree.compiler._mlir_libs import _mlir


class TransformError(Exception):
    """The IR is not what a transform can accept."""

    def __init__(self, location: ir.Location, message: str) -> None:
        super().__init__(f"{location}: {message}")
        self.location = location
        self.message = message


# The bindings look for a module named after an op's dialect, and search again each time until they find one.
_mlir.globals.append_dialect_search_prefix(__package__)


@_mlir.register_dialect
class _Dialect(ir.Dialect):
    DIALECT_NAMESPACE = "codegen"


@_mlir.register_operation(_Dialect)
class ExtractStridedMetadataOp(ir.OpView):
    """Element `i, j, ...` of `source` is `offset + i * strides[0] + j * strides[1] + ...` after `base_buffer`."""

    OPERATION_NAME = "codegen.extract_strided_metadata"
    _ODS_REGIONS = (0, True)

    def __init__(self, source: ir.Value, *, loc: ir.Location | None = None, ip: ir.InsertionPoint | None = None):
        if not is_strided(source.type):
            raise TransformError(loc or source.location, _not_strided(source.type))
        source.context.allow_unregistered_dialects = True
        super().__init__(ir.Operation.create(self.OPERATION_NAME, result_types(source.type), [source], loc=loc, ip=ip))

    @property
    def source(self) -> ir.Value:
        return self.operands[0]

    @property
    def base_buffer(self) -> ir.Value:
        return self.results[0]

    @property
    def offset(self) -> ir.Value:
        return self.results[1]

    @property
    def sizes(self) -> list[ir.Value]:
        return list(self.results[2 : 2 + self.source.type.rank])

    @property
    def strides(self) -> list[ir.Value]:
        return list(self.results[2 + self.source.type.rank :])


def is_strided(type_: ir.Type) -> bool:
    """Whether `type_` is a ranked memref whose layout is an offset and strides."""
    if not isinstance(type_, ir.MemRefType):
        return False
    try:
        type_.get_strides_and_offset()
    except RuntimeError:
        return False
    return True


def result_types(source: ir.MemRefType) -> list[ir.Type]:
    """The types of the op's results for a source of this type."""
    context = source.context
    base = ir.MemRefType.get(
        [], source.element_type, memory_space=source.memory_space, loc=ir.Location.unknown(context)
    )
    return [base] + [ir.IndexType.get(context)] * (1 + 2 * source.rank)


def find_ops(root: ir.Operation) -> list[ExtractStridedMetadataOp]:
    """The codegen ops under `root`, in program order."""
    return ops_named(root, {ExtractStridedMetadataOp.OPERATION_NAME})


def ops_named(root: ir.Operation, names: Container[str]) -> list[ir.OpView]:
    """The ops of these names under `root`, in program order."""
    return [op.opview for op in all_ops(root) if op.name in names]


def all_ops(root: ir.Operation) -> list[ir.Operation]:
    """The ops under `root`, each after those that it holds. Not as OpViews, which would import their dialects."""
    found = []
    advance = ir.WalkResult.ADVANCE

    def visit(op: ir.Operation) -> ir.WalkResult:
        found.append(op)
        return advance

    root.walk(visit)
    return found


def verify(root: ir.Operation) -> None:
    """Raises `TransformError` at the first malformed op under `root`."""
    for op in find_ops(root):
        if problem := _problem(op):
            raise TransformError(op.location, problem)


def eliminate_common(root: ir.Operation) -> None:
    """Leaves one op per source. If there were several, it stands where the source is defined."""
    kept: dict[ir.Value, ExtractStridedMetadataOp] = {}
    for op in find_ops(root):
        first = kept.setdefault(op.source, op)
        if first is op:
            continue
        after_definition(op.source).insert(first.detach_from_parent())
        for old, new in zip(op.results, first.results, strict=True):
            old.replace_all_uses_with(new)
        op.erase()


def eliminate_dead(root: ir.Operation) -> None:
    """Erases the ops whose results are all unused."""
    for op in reversed(find_ops(root)):
        if is_unused(op):
            op.erase()


def simplify(root: ir.Operation) -> None:
    """DCE, then CSE. Upstream's passes do neither for an op that is not registered."""
    verify(root)
    eliminate_dead(root)
    eliminate_common(root)


def is_unused(op: ir.Operation) -> bool:
    return not any(map(has_uses, op.results))


def has_uses(value: ir.Value) -> bool:
    return next(value.uses, None) is not None


def after_definition(value: ir.Value) -> ir.InsertionPoint:
    """The earliest place where `value` can be used."""
    owner = value.owner
    return ir.InsertionPoint.at_block_begin(owner) if isinstance(owner, ir.Block) else ir.InsertionPoint.after(owner)


def _not_strided(type_: ir.Type) -> str:
    return f"'{ExtractStridedMetadataOp.OPERATION_NAME}' op needs a ranked memref with a strided layout, not {type_}"


def _problem(op: ExtractStridedMetadataOp) -> str | None:
    subject = f"'{op.OPERATION_NAME}' op"
    if len(op.operands) != 1:
        return f"{subject} takes one operand, not {len(op.operands)}"
    if len(op.regions) or len(op.successors):
        return f"{subject} takes no regions or successors"
    if not is_strided(op.source.type):
        return _not_strided(op.source.type)
    expected = result_types(op.source.type)
    if [result.type for result in op.results] != expected:
        return f"{subject} on {op.source.type} must return ({', '.join(map(str, expected))})"
    return None
