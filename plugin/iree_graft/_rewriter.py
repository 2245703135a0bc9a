"""The `rw` that a rule is given."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._rules import OpKind, op_names
from iree_graft._scope import NoMatch, Scope
from iree_graft._transaction import Misuse, Transaction

if TYPE_CHECKING:
    from iree_graft._target import Target


class Rewriter:
    """Looks around the root and records changes, which take effect when the rule returns."""

    def __init__(self, scope: Scope, transaction: Transaction) -> None:
        self._scope = scope
        self._own = transaction

    @property
    def transaction(self) -> Transaction:
        if self._scope.transaction is not self._own:
            raise Misuse("this rewriter belongs to a call of the rule that has already returned")
        return self._own

    @property
    def target(self) -> "Target":
        """The compile's target. No match where kernels cannot run on it."""
        return self._scope.find_target()

    def reject(self, why: str) -> NoReturn:
        """End the rule with no match. The report gives the reason."""
        raise NoMatch(why)

    def require(self, condition: object, why: str) -> None:
        """No match, for that reason, unless the condition holds."""
        if not condition:
            self.reject(why)

    def find_producer(self, value: ir.Value, *kinds: OpKind) -> Any:
        """The op that defines `value` if it is one of `kinds` (or any op, with none given), else None."""
        op = _walk.producer(value)
        if op is None or (kinds and op.name not in op_names(kinds)):
            return None
        self.transaction.handles.append(op)
        return op.opview

    def producer(self, value: ir.Value, *kinds: OpKind) -> Any:
        """As `find_producer`, but no match where that gives None."""
        found = self.find_producer(value, *kinds)
        if found is None:
            actual = _walk.producer(value)
            wanted = " or ".join(op_names(kinds)) if kinds else "an op"
            self.reject(f"an operand comes from {actual.name if actual else 'a block argument'}, not from {wanted}")
        return found

    def users(self, value: ir.Value) -> list[Any]:
        """The ops that use `value`, each once, without those that this rule has built."""
        found = [op for op in _walk.users(value) if not self.transaction.is_new(op)]
        self.transaction.handles += found
        return [op.opview for op in found]

    def value(self, array: Any) -> ir.Value:
        """Build an `ops.Array`, for an op that takes a tensor."""
        return _values(array)[0]

    def replace(self, op: ir.OpView, *replacement: Any) -> None:
        """Replace the results of `op` by values, a sequence of values, or the results of another op."""
        op = _operation(op)
        values = [value for item in replacement for value in _values(item)]
        if len(values) != len(op.results):
            raise Misuse(f"'{op.name}' has {len(op.results)} result(s), and the replacement has {len(values)}")
        self.transaction.remove(op, [_fit(v, result.type) for v, result in zip(values, op.results, strict=True)])

    def fuse(self, result: ir.Value, compute: Callable[[Any], Any]) -> None:
        """Replace an op's result and its elementwise consumers by `compute(epilogue)`, which calls a kernel."""
        from iree_graft._pattern.rewriting import fuse

        fuse(result, compute, self)

    def erase(self, op: ir.OpView) -> None:
        """Erase an op that nothing uses once the rule's changes are made. Dead pure ops go by themselves."""
        self.transaction.remove(_operation(op), None)

    def update(
        self,
        op: ir.OpView,
        *,
        operands: Mapping[int, ir.Value] | None = None,
        attributes: Mapping[str, ir.Attribute | None] | None = None,
    ) -> None:
        """Change an op in place. An attribute set to None is removed."""
        op = _operation(op)
        for index, value in (operands or {}).items():
            values = _values(value)
            if len(values) != 1 or index not in range(len(op.operands)):
                raise Misuse(f"operands= maps positions below {len(op.operands)} to one value each")
            self.transaction.updates.append((op, op.operands, index, _fit(values[0], op.operands[index].type)))
        for name, attribute in (attributes or {}).items():
            if not isinstance(name, str) or not isinstance(attribute, ir.Attribute | None):
                raise Misuse(f"attributes= maps names to ir.Attribute or None, not {name!r} to {attribute!r}")
            self.transaction.updates.append((op, op.attributes, name, attribute))


def _operation(op: object) -> ir.Operation:
    if not isinstance(op, ir.Operation | ir.OpView):
        raise Misuse(f"expected an op, not {type(op).__name__}")
    return op.operation


def _values(item: object) -> list[ir.Value]:
    if isinstance(item, ir.Value):
        return [item]
    if isinstance(item, ir.Operation | ir.OpView):
        return list(item.results)
    if isinstance(item, Sequence | ir.OpResultList) and not isinstance(item, str | bytes):
        return [value for member in item for value in _values(member)]
    from iree_graft._build.builder import Builder
    from iree_graft.ops import Array

    if isinstance(item, Array):
        return [Builder().value(item)]
    raise Misuse(f"expected a value or an op, not {item!r}")


def _fit(value: ir.Value, wanted: ir.Type) -> ir.Value:
    """The value at the wanted type. Tensors may differ in which sizes are static."""
    actual = value.type
    if actual == wanted:
        return value
    if (
        isinstance(actual, ir.RankedTensorType)
        and isinstance(wanted, ir.RankedTensorType)
        and (actual.element_type, actual.rank) == (wanted.element_type, wanted.rank)
        and all(a == b or min(a, b) < 0 for a, b in zip(actual.shape, wanted.shape, strict=True))
    ):
        return ir.Operation.create("tensor.cast", [wanted], [value]).result
    raise Misuse(f"a value of type {actual} cannot stand for one of type {wanted}")
