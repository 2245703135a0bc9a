"""`graft-flatten-memref-subspan`: gives every buffer one dimension and every access one index.

    %m = hal.interface.binding.subspan ... offset(%bytes) : memref<4x8xf32, ...>
    memref.load %m[%i, %j]

becomes

    %m = hal.interface.binding.subspan ... offset(%c0) : memref<?xf32>
    memref.load %m[%bytes / 4 + %i * 8 + %j]

A buffer is flattened with all its views and users, or not at all.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import memref

from graft_transforms import _accesses, _vectors
from graft_transforms._accesses import Access, CannotFlattenError, Step, dynamic_part, flat_type
from graft_transforms._bindings import Binding, holds_i1
from graft_transforms._cleanup import Replacements, sweep
from graft_transforms._globals import flatten_global
from graft_transforms._index import ZERO, Arithmetic, Index
from graft_transforms._layout import Layout, Layouts, base_buffer, declared_layout, in_memory_space
from graft_transforms._views import BUFFERS, GET_GLOBAL, HAL_BINDING, METADATA, STREAM_BINDING, is_view
from graft_transforms.codegen import is_strided, ops_named
from graft_transforms.expand_strided_metadata import expand_strided_metadata

_PLANNERS: dict[str, Callable[[Access], Step]] = {
    **dict.fromkeys(_accesses.INDEXED, _accesses.plan_indexed),
    **dict.fromkeys(_vectors.LOADS_AND_STORES, _vectors.plan_load_or_store),
    **dict.fromkeys(_vectors.TRANSFERS, _vectors.plan_transfer),
    "builtin.unrealized_conversion_cast": _accesses.plan_conversion_cast,
    "memref.dealloc": _accesses.plan_dealloc,
    "memref.dim": _accesses.plan_dim,
}


@dataclass(frozen=True)
class Refusal:
    """A buffer that was left whole."""

    location: ir.Location
    message: str
    is_binding_of_i1: bool


def flatten_memref_subspan(root: ir.Operation, *, packed_i1: bool = False) -> list[Refusal]:
    """Flattens the buffers under `root`, and returns those that it left whole.

    A binding of i1 has a byte per element, as IREE stores tensors, unless `packed_i1` is set.
    """
    expand_strided_metadata(root)
    refusals = []
    replaced = Replacements()
    with root.context:
        arithmetic = Arithmetic()
        for owner, makers in _find_buffers(root):
            with owner.location:
                try:
                    group = _plan(owner, makers, lambda op: _Buffer(op, arithmetic, replaced, packed_i1))
                except CannotFlattenError as reason:
                    type_ = owner.type_.value if isinstance(owner, memref.GlobalOp) else owner.result.type
                    is_i1 = owner.operation.name == HAL_BINDING and holds_i1(type_)
                    refusals.append(Refusal(owner.location, f"{type_} is not flattened: {reason}", is_i1))
                    continue
                for buffer in group:
                    buffer.flatten()
    replaced.apply()
    sweep(root)
    return refusals


def _find_buffers(root: ir.Operation) -> list[tuple[ir.OpView, list[ir.OpView]]]:
    """Each piece of memory: the op that owns it, and the ops that make a memref of it."""
    ops = ops_named(root, {*BUFFERS, "memref.global"})
    globals_: dict[tuple[ir.Operation, str], tuple[ir.OpView, list[ir.OpView]]] = {
        (op.parent, op.sym_name.value): (op, []) for op in ops if isinstance(op, memref.GlobalOp)
    }
    found = list(globals_.values())
    for op in ops:
        if isinstance(op, memref.GlobalOp) or not isinstance(op.result.type, ir.MemRefType):
            continue
        if op.operation.name == GET_GLOBAL:
            scope, symbol = op.parent, op.attributes["name"].value
            while scope is not None and (scope, symbol) not in globals_:
                scope = scope.parent
            if scope is not None:
                globals_[scope, symbol][1].append(op)
                continue
        found.append((op, [op]))
    return found


def _plan(owner: ir.OpView, makers: list[ir.OpView], make: Callable[[ir.OpView], _Buffer]) -> list[_Buffer]:
    """The buffers to flatten for one piece of memory. A global's own type changes here, after every check."""
    if owner.operation.name == STREAM_BINDING:
        raise CannotFlattenError("its offset is not final before it is a 'hal.interface.binding.subspan'")
    buffers = [make(op) for op in makers]
    is_global = isinstance(owner, memref.GlobalOp)
    is_reshaped = (owner.type_.value if is_global else owner.result.type).rank != 1
    if not is_reshaped:
        buffers = [buffer for buffer in buffers if not buffer.is_flat]
    elif owner.operation.name == GET_GLOBAL:
        raise CannotFlattenError("its global lies outside the op that the pass runs on")
    for buffer in buffers:
        buffer.plan()
    if is_global and is_reshaped:
        flatten_global(owner)
    return buffers


class _Buffer:
    """A memref that is not a view, with everything that uses it."""

    def __init__(self, op: ir.OpView, arithmetic: Arithmetic, replaced: Replacements, packed_i1: bool) -> None:
        self.value = op.result
        self._op = op
        self._arithmetic = arithmetic
        self._replaced = replaced
        type_ = self.value.type
        layout = declared_layout(self.value, arithmetic) if is_strided(type_) else None
        if layout is None:
            raise CannotFlattenError("its layout is not given by sizes and strides")
        self._binding = (
            Binding(self.value, arithmetic, packed_i1=packed_i1) if op.operation.name == HAL_BINDING else None
        )
        self._layout: Layout = layout if self._binding is None else self._binding.layout
        self._widens_i1 = self._binding is not None and not packed_i1 and holds_i1(type_)
        self._steps: list[tuple[Access, Step]] = []
        self._offsets: list[ir.Value] = []
        self._pointers: list[tuple[ir.OpView, int]] = []

    @property
    def is_flat(self) -> bool:
        """Whether flattening would give the same IR again."""
        type_ = self.value.type
        if type_.rank != 1 or type_.get_strides_and_offset() != ([1], 0) or self._layout.offset != ZERO:
            return False
        users = [use.owner for use in self.value.uses]
        if type_.has_static_shape and type_.shape[0] % 2 == 0 and self._would_be_regrouped(users):
            return False
        return not self._widens_i1 and not any(map(is_view, users))

    def plan(self) -> None:
        layouts = Layouts(self._arithmetic, lambda _: self._layout)
        views = [self.value]
        for view in views:  # grows as it goes
            layout = layouts.of(view)
            for use in view.uses:
                user, position = use.owner, use.operand_number
                name = user.operation.name
                if name in _PLANNERS:
                    access = Access(user, position, view, layout, self._arithmetic, self._widens_i1, self._replaced)
                    try:
                        self._steps.append((access, _PLANNERS[name](access)))
                    except CannotFlattenError as reason:
                        raise CannotFlattenError(f"'{name}' {reason}") from None
                elif is_view(user):
                    views.append(user.results[0])
                    if name == METADATA:  # after expansion, only on the buffer itself and only for its offset
                        self._offsets.append(user.offset)
                elif not layout.sizes and layout.offset == ZERO and view.type.get_strides_and_offset() == ([], 0):
                    self._pointers.append((user, position))  # a base buffer, as passed to a C function
                else:
                    raise CannotFlattenError(f"'{name}' needs it in its shape")

    def flatten(self) -> None:
        element = self.value.type.element_type
        with ir.InsertionPoint(self._op), self._op.location:
            flat = self._make_flat(ir.IntegerType.get_signless(8) if self._widens_i1 else element)
            start = self._make_flat(element) if self._widens_i1 and self._pointers else flat
            for user, position in self._pointers:
                user.operands[position] = base_buffer(start, user.operands[position].type)
        for access, step in self._steps:
            op = access.op
            with ir.InsertionPoint(op.parent if op.parent.name == "vector.mask" else op), op.location:
                step(in_memory_space(flat, access.view.type.memory_space))
        for offset in self._offsets:
            with ir.InsertionPoint(self._op):
                self._replaced.add(offset, self._arithmetic.value(self._layout.offset))

    def _make_flat(self, element: ir.Type) -> ir.Value:
        if self._binding is not None:
            return self._binding.flat_buffer(element)
        op, count = self._op, self._layout.offset + self._layout.extent
        if count.constant is not None and self._would_be_regrouped(access.op for access, _ in self._steps):
            count = Index.of(count.constant | 1)
        type_, sizes = flat_type(count, element, self.value.type.memory_space), dynamic_part(count, self._arithmetic)
        if op.operation.name == GET_GLOBAL:
            return memref.get_global(type_, op.attributes["name"])
        if isinstance(op, memref.ViewOp):
            return memref.view(type_, op.source, op.byte_shift, sizes)
        flat = type(op)(type_, sizes, [])
        for name, attribute in op.attributes.items():
            if name != "operandSegmentSizes":
                flat.attributes[name] = attribute
        return flat.result

    def _would_be_regrouped(self, users: Iterable[ir.OpView]) -> bool:
        """IREE's SPIR-V backend regroups a binding or workgroup memory of an even, static size into vectors
        if transfers use it, and rounds their indices down. Ours need not be aligned."""
        is_eligible = self._binding is not None or "workgroup" in str(self.value.type.memory_space).lower()
        return is_eligible and any(user.operation.name in _vectors.TRANSFERS for user in users)
