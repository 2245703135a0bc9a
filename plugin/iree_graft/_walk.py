"""Small questions about IR that the bindings leave open."""

from collections.abc import Iterator

from iree.compiler import ir


def nested(op: ir.Operation) -> list[ir.Operation]:
    """The op, then everything inside it."""
    found = []

    def visit(inner: ir.Operation) -> ir.WalkResult:
        found.append(inner)
        return ir.WalkResult.ADVANCE

    op.walk(visit, ir.WalkOrder.PRE_ORDER)
    return found


def ancestors(op: ir.Operation | None) -> Iterator[ir.Operation]:
    """The op, then the ops around it."""
    while op is not None:
        yield op.operation
        op = op.operation.parent


def producer(value: ir.Value) -> ir.Operation | None:
    """The op that defines the value; None for a block argument."""
    owner = value.owner
    return None if isinstance(owner, ir.Block) else owner.operation


def users(value: ir.Value) -> list[ir.Operation]:
    return list(dict.fromkeys(use.owner.operation for use in value.uses))


def is_visible(value: ir.Value, op: ir.Operation) -> bool:
    """Whether `op` may use the value. Between the blocks of one region, the verifier decides."""
    source = producer(value)
    block = value.owner if source is None else source.block
    for ancestor in ancestors(op):
        if ancestor.parent is None:
            break
        if ancestor.block == block:
            return source is None or source.is_before_in_block(ancestor)
        if ancestor.block.region == block.region:
            return True
        if ancestor.parent.has_trait(ir.IsIsolatedFromAboveTrait):
            break
    return False


def readers(value: ir.Value) -> list[ir.Operation]:
    """The users that need more of a tensor than its sizes."""
    return [op for op in users(value) if op.name != "tensor.dim"]
