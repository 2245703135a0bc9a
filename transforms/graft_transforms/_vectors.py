"""Vector accesses that need more than a new index: n-D vectors, permutations and bounds.

A 1-D buffer can only serve a run of neighbouring elements, and knows nothing of the old bounds.
So the vector is moved in rows, each with a mask for the lanes that were out of bounds.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from iree.compiler import ir
from iree.compiler.dialects import arith, vector

from graft_transforms._accesses import Access, CannotFlattenError, Step, is_vector, plan_indexed, rebuild
from graft_transforms._index import ONE, Index, constant_index

LOADS_AND_STORES = ("vector.load", "vector.store", "vector.maskedload", "vector.maskedstore")
TRANSFERS = ("vector.transfer_read", "vector.transfer_write")


@dataclass(frozen=True)
class _Tile:
    """The memory that an op touches: `shape[i]` elements along the view's dimension `dims[i]`, in rising order."""

    access: Access
    dims: Sequence[int]
    shape: Sequence[int]
    scalable: bool

    @property
    def has_rows(self) -> bool:
        """Whether neighbours in the last dimension are neighbours in memory. If not, a row is one element."""
        return bool(self.dims) and (self.access.layout.strides[self.dims[-1]] == ONE or self.row_is_one_element)

    @property
    def row_is_one_element(self) -> bool:
        return self.shape[-1] == 1 and not self.scalable

    def check(self) -> None:
        if self.scalable and (len(self.shape) > 1 or not self.has_rows):
            raise CannotFlattenError("moves a scalable vector that is not one contiguous row")

    def type(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType.get(self.shape, element, scalable=[self.scalable] * len(self.shape))

    def row_type(self, element: ir.Type) -> ir.VectorType:
        return ir.VectorType.get([self.shape[-1] if self.has_rows else 1], element, scalable=[self.scalable])

    def rows(self) -> Iterator[tuple[list[int], list[Index]]]:
        """Each row's position in the vector, and the indices of its first element in the view."""
        start = self.access.indices
        for position in product(*map(range, self.shape[:-1] if self.has_rows else self.shape)):
            indices = list(start)
            for dim, step in zip(self.dims, position, strict=False):
                indices[dim] += Index.of(step)
            yield list(position), indices

    def address(self, indices: list[Index]) -> ir.Value:
        return self.access.arithmetic.value(self.access.layout.locate(indices))

    def extract(self, whole: ir.Value, position: list[int]) -> ir.Value:
        if self.has_rows:
            return vector.extract(whole, [], position) if position else whole
        return vector.broadcast(self.row_type(whole.type.element_type), vector.extract(whole, [], position))

    def join(self, rows: list[tuple[list[int], ir.Value]]) -> ir.Value:
        first = rows[0][1]
        if self.has_rows and len(self.shape) == 1:
            return first
        whole = vector.broadcast(self.type(first.type.element_type), vector.extract(first, [], [0]))
        for position, row in rows:
            whole = vector.insert(row if self.has_rows else vector.extract(row, [], [0]), whole, [], position)
        return whole


def plan_load_or_store(access: Access) -> Step:
    op, rank = access.op, len(access.layout.sizes)
    is_load = len(op.results) == 1
    type_ = op.results[0].type if is_load else op.operands[0 if access.position else -1].type
    if type_ == access.view.type.element_type or type_.rank == 0:
        return plan_indexed(access)
    if type_.rank > rank and type_.rank > 1:
        raise CannotFlattenError("moves a vector of higher rank than its memref")
    # These ops take the innermost stride to be 1, whatever the layout says at run time.
    if type_.rank == 1:
        return plan_indexed(access)
    tile = _Tile(access, range(rank - type_.rank, rank), type_.shape, type_.scalable)
    tile.check()

    def step(flat: ir.Value) -> None:
        operands, rows = list(op.operands), []
        before, after = operands[: access.position], operands[access.position + 1 + rank :]
        results = [tile.row_type(type_.element_type)] if is_load else []
        for position, indices in tile.rows():
            row_operands = [
                *(tile.extract(value, position) for value in before),
                *(flat, tile.address(indices)),
                *(tile.extract(value, position) for value in after),
            ]
            rows += [(position, row) for row in rebuild(access, row_operands, results, aligned=False)]
        access.replace([tile.join(rows)] if is_load else [])

    return step


def plan_transfer(access: Access) -> Step:
    op, is_read = access.op, access.name == "vector.transfer_read"
    type_ = op.results[0].type if is_read else op.operands[0].type
    # For each dimension of the vector, that of the view; None where it is broadcast.
    sources = [_dim_position(expr) for expr in op.permutation_map.value.results]
    if is_vector(access.view.type.element_type):
        return _plan_transfer_of_vectors(access, sources)
    order = sorted((i for i, dim in enumerate(sources) if dim is not None), key=lambda i: sources[i] or 0)
    dims = sorted(dim for dim in sources if dim is not None)
    tile = _Tile(access, dims, [type_.shape[i] for i in order], type_.scalable)
    if type_.scalable and len(order) != type_.rank:
        raise CannotFlattenError("broadcasts into a scalable vector")
    tile.check()
    unchecked = [dim for i, dim in zip(order, dims, strict=True) if not op.in_bounds[i].value]
    masking = op.parent.opview if op.parent.name == "vector.mask" else None

    def step(flat: ir.Value) -> None:
        identity = ir.AffineMap.get_identity(1)
        mask = op.mask if masking is None else masking.operands[0]  # in memory order, like the tile
        if mask is not None and not dims:
            mask = vector.extract(mask, [], [0] * mask.type.rank)
            mask = vector.broadcast(tile.type(mask.type), mask)
        if is_read:
            row_type = access.stored_type(tile.row_type(type_.element_type))
            padding = access.to_stored(op.padding)
        else:
            stored = access.to_stored(_transposed(op.operands[0], order))
        rows = []
        for position, indices in tile.rows():
            lanes = _row_mask(tile, None if mask is None else tile.extract(mask, position), indices, unchecked)
            address = [tile.address(indices)]
            if is_read:
                row = vector.TransferReadOp(row_type, flat, address, identity, padding, [True], mask=lanes).result
                rows.append((position, row))
            else:
                vector.TransferWriteOp(
                    None, tile.extract(stored, position), flat, address, identity, [True], mask=lanes
                )
        results = []
        if is_read:
            results = [_spread(access.from_stored(tile.join(rows), tile.type(type_.element_type)), order, type_)]
        access.replace(results, masking)

    return step


def _plan_transfer_of_vectors(access: Access, sources: list[int | None]) -> Step:
    """A transfer whose memref holds vectors: the map covers only the dimensions in front of the element's."""
    op, layout = access.op, access.layout
    if len(sources) > 1 or any(dim is None or layout.strides[dim] != ONE for dim in sources):
        raise CannotFlattenError("moves vector elements that are not one contiguous row")
    if op.parent.name == "vector.mask" or not all(flag.value for flag in op.in_bounds):
        raise CannotFlattenError("may move vector elements that are masked or out of bounds")

    def step(flat: ir.Value) -> None:
        operands = list(op.operands)
        index = access.arithmetic.value(layout.locate(access.indices))
        operands[access.position : access.position + 1 + len(layout.sizes)] = [flat, index]
        op.permutation_map = ir.AffineMapAttr.get(ir.AffineMap.get_minor_identity(1, len(sources)))
        access.replace(rebuild(access, operands, [result.type for result in op.results]))

    return step


def _row_mask(tile: _Tile, given: ir.Value | None, indices: list[Index], unchecked: list[int]) -> ir.Value | None:
    """The lanes of a row that the op's mask allows and that lie inside the view."""
    count = _lanes_inside(tile, indices, unchecked)
    if count is None:
        return given
    type_ = tile.row_type(ir.IntegerType.get_signless(1))
    if given is None or tile.scalable:
        inside = vector.create_mask(type_, [count])
        return inside if given is None else arith.andi(given, inside)
    # Lane by lane, because the SPIR-V backend accepts a `create_mask` only where single lanes are taken from it.
    lanes = [
        arith.andi(vector.extract(given, [], [lane]), arith.cmpi(arith.CmpIPredicate.slt, constant_index(lane), count))
        for lane in range(type_.shape[0])
    ]
    return vector.from_elements(type_, lanes)


def _lanes_inside(tile: _Tile, indices: list[Index], unchecked: list[int]) -> ir.Value | None:
    """How many of a row's lanes lie inside the view; None if all are known to."""
    value = tile.access.arithmetic.value
    width = tile.shape[-1] if tile.has_rows else 1
    count = None
    for dim in reversed(unchecked):  # the row's own dimension comes first
        room = tile.access.layout.sizes[dim] - indices[dim]
        is_along_row = tile.has_rows and dim == tile.dims[-1]
        if room.constant is not None and not tile.scalable and room.constant >= (width if is_along_row else 1):
            continue
        if is_along_row:
            count = value(room)
        else:
            has_room = arith.cmpi(arith.CmpIPredicate.sgt, value(room), constant_index(0))
            count = arith.select(has_room, constant_index(width) if count is None else count, constant_index(0))
    return count


def _dim_position(expr: ir.AffineExpr) -> int | None:
    expr = expr.maybe_downcast()
    return expr.position if isinstance(expr, ir.AffineDimExpr) else None


def _transposed(value: ir.Value, permutation: list[int]) -> ir.Value:
    if permutation == sorted(permutation):
        return value
    type_ = ir.VectorType.get([value.type.shape[i] for i in permutation], value.type.element_type)
    return vector.transpose(type_, value, permutation)


def _spread(value: ir.Value, order: list[int], type_: ir.VectorType) -> ir.Value:
    """Broadcasts and transposes `value`, whose dimensions are `order` of `type_`'s, to `type_`."""
    dims = [i for i in range(type_.rank) if i not in order] + order
    if len(dims) > len(order):
        value = vector.broadcast(ir.VectorType.get([type_.shape[i] for i in dims], type_.element_type), value)
    return _transposed(value, [dims.index(i) for i in range(type_.rank)])
