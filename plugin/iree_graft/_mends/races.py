"""Threads of a workgroup that share memory with no barrier between them.

IREE's fallback pipeline deals each op of a dispatch out to the threads by that op's own loop order, and puts nothing
between the ops. That is right only if each element stays with one thread. So we lower a copy of each such dispatch,
and see which thread touches what.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from iree.compiler import ir

from iree_graft import _walk
from iree_graft._mends import shaders

if TYPE_CHECKING:
    from iree_graft._hooks import Job

# Where the buffer is among an access's operands. The indices follow it.
_READS = {"memref.load": 0, "vector.load": 0, "vector.transfer_read": 0}
_WRITES = {"memref.store": 1, "vector.store": 1, "vector.transfer_write": 1}
_SAME_ELEMENTS = ("memref.assume_alignment", "memref.cast")
# gpu.barrier orders only workgroup memory, and results are summed up in storage buffers.
_BARRIER = {
    "execution_scope": "#spirv.scope<Workgroup>",
    "memory_scope": "#spirv.scope<Workgroup>",
    "memory_semantics": "#spirv.memory_semantics<AcquireRelease|UniformMemory|WorkgroupMemory>",
}


def mend(job: "Job") -> None:
    suspects = [e for e in shaders.executables(job.module) if any(map(_may_race, shaders.functions(e)))]
    for executable in suspects:
        mend_executable(job, executable)


def mend_executable(job: "Job", executable: ir.Operation) -> None:
    _holder, (copy,) = shaders.copies([executable])
    for function, lowered in list(zip(shaders.functions(executable), shaders.functions(copy), strict=True)):
        if not (_may_race(function) and shaders.passes(lowered, shaders.TO_LOOPS)):
            continue
        name, sizes = function.attributes["sym_name"].value, shaders.threads(function)
        if repeated := _Threads(sizes).repeating(lowered):
            # No barrier helps where several threads make the same update. That happens when IREE puts them along y
            # or z for a loop that, since those inside it have one iteration, is dealt out along x.
            spare = 1 if 0 in repeated else math.prod(sizes[axis] for axis in repeated)
            sizes = [1 if axis in repeated else size for axis, size in enumerate(sizes)]
            sizes[0] *= spare
            shaders.configure(function, shaders.DISTRIBUTE, sizes)
            shaders.note(job, "race", function, f"{name}: several threads did the same work")
            return mend_executable(job, executable)
        if count := _Threads(sizes).add_barriers(lowered, set()):
            shaders.note(job, "race", function, f"{name}: threads shared memory; added {count} barrier(s)")
            shaders.configure(lowered, shaders.NO_PIPELINE, sizes)
            shaders.replace(function, lowered)
    return None


def _may_race(function: ir.Operation) -> bool:
    if shaders.pipeline(function) != shaders.DISTRIBUTE or shaders.threads(function) == [1, 1, 1]:
        return False
    ops = [op.operation for op in function.regions[0].blocks[0]]
    work = [op for op in ops if op.name.startswith(("linalg.", "iree_linalg_ext.", "tensor.pad", "tensor.insert"))]
    stores = sum(op.name.endswith(("tensor.store", "store_to_buffer")) for op in ops)
    is_one_map = len(work) == stores == 1 and "reduction" not in str(
        work[0].attributes.get("iterator_types", "reduction")
    )
    return not is_one_map


@dataclass(frozen=True)
class _Access:
    buffer: ir.Value
    writes: bool
    owner: tuple[object, ...]  # how the indices follow from the thread's ids
    shared_along: frozenset[int]  # the axes along which threads all make this same access

    @property
    def is_in_workgroup(self) -> bool:
        return "workgroup" in str(self.buffer.type.memory_space)


class _Threads:
    """Finds which threads make which accesses, in a function of loops and buffers."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._axes = frozenset(axis for axis, size in enumerate(sizes) if size > 1)
        self._terms: dict[ir.Value, tuple[object, frozenset[int]]] = {}

    def repeating(self, function: ir.Operation) -> set[int]:
        """The axes along which threads read and write the same element within one statement."""
        found: set[int] = set()
        for statement in self._statements(function):
            accesses = self._accesses(statement)
            read = {access.buffer for access in accesses if not access.writes}
            found.update(*(access.shared_along for access in accesses if access.writes and access.buffer in read))
        return found

    def add_barriers(self, op: ir.Operation, pending: set[_Access]) -> int:
        """Separates the statements in the op's body. `pending` holds the accesses since the last barrier."""
        count = 0
        for statement in [view.operation for view in op.regions[0].blocks[0]]:
            if statement.name == "gpu.barrier":
                pending -= {access for access in pending if access.is_in_workgroup}
            elif statement.name == "spirv.ControlBarrier":
                pending.clear()
            accesses = self._accesses(statement)
            if any(_conflict(earlier, later) for earlier in pending for later in accesses):
                attributes = {name: ir.Attribute.parse(text) for name, text in _BARRIER.items()}
                ir.Operation.create("spirv.ControlBarrier", attributes=attributes, ip=ir.InsertionPoint(statement))
                pending.clear()
                count += 1
            if not self._is_entered_together(statement):
                pending |= accesses
                continue
            added = self.add_barriers(statement, pending)
            if statement.name == "scf.for":  # one iteration may race with the next
                added += self.add_barriers(statement, pending)
            elif added:  # a workgroup takes several tiles where there are too many, in the same workgroup memory
                added += self.add_barriers(statement, {access for access in pending if access.is_in_workgroup})
            count += added
        return count

    def _statements(self, op: ir.Operation) -> Iterator[ir.Operation]:
        for view in op.regions[0].blocks[0]:
            yield from self._statements(view) if self._is_entered_together(view.operation) else [view.operation]

    def _is_entered_together(self, op: ir.Operation) -> bool:
        """Whether it is a loop that all threads run in step, around work that they share out."""
        is_uniform = op.name == "scf.for" and not any(self._term(x)[1] for x in op.operands)
        return op.name == "scf.forall" or (is_uniform and self._is_dealt_out(op))

    def _is_dealt_out(self, op: ir.Operation) -> bool:
        return any(self._term(x)[1] for inner in _walk.nested(op) for x in inner.operands)

    def _accesses(self, statement: ir.Operation) -> set[_Access]:
        found = set()
        for op in _walk.nested(statement):
            position = _READS.get(op.name, _WRITES.get(op.name))
            if position is None:
                continue
            buffer, *indices = list(op.operands)[position:]
            terms = [self._term(index) for index in indices[: buffer.type.rank]]
            owner = [term if axes else None for term, axes in terms]
            while (view := _walk.producer(buffer)) is not None and len(view.operands) and _is_view(view):
                owner += [] if view.name in _SAME_ELEMENTS else [buffer]
                terms += [self._term(x) for x in list(view.operands)[1:]]
                buffer = view.operands[0]
            guards = [self._term(x) for outer in _walk.ancestors(op.parent) for x in outer.operands]
            told_apart = frozenset().union(*(axes for _, axes in (*terms, *guards)))
            found.add(_Access(buffer, op.name in _WRITES, tuple(owner), self._axes - told_apart))
        return found

    def _term(self, value: ir.Value) -> tuple[object, frozenset[int]]:
        """The value as an expression of the thread's ids, and the axes of those."""
        if value not in self._terms:
            self._terms[value] = self._find_term(value)
        return self._terms[value]

    def _find_term(self, value: ir.Value) -> tuple[object, frozenset[int]]:
        op = _walk.producer(value)
        if op is None:
            loop = value.owner.owner.operation
            # A loop that is dealt out in turn starts at the thread's id, and that says whose each element is.
            start = self._term(loop.operands[0]) if loop.name == "scf.for" else (value, frozenset[int]())
            return start if start[1] else (value, frozenset())
        if op.name == "gpu.thread_id":
            axis = "xyz".index(str(op.attributes["dimension"])[-2])
            return axis, self._axes & {axis}
        terms = [self._term(operand) for operand in op.operands]
        axes = frozenset().union(*(axes for _, axes in terms))
        return ((op.name, str(op.attributes.get("map", "")), *(term for term, _ in terms)) if axes else value), axes


def _is_view(op: ir.Operation) -> bool:
    return isinstance(op.operands[0].type, ir.MemRefType)


def _conflict(earlier: _Access, later: _Access) -> bool:
    if earlier.buffer != later.buffer or not (earlier.writes or later.writes):
        return False
    return earlier.owner != later.owner or bool(earlier.shared_along or later.shared_along)
