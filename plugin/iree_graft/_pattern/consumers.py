"""Finds the elementwise ops after a result that can become its epilogue."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from iree.compiler import ir

from iree_graft import _walk
from iree_graft._build.inputs import entry_of
from iree_graft._constants import uniform_value
from iree_graft._elementwise import Step, read_step
from iree_graft._epilogue import Epilogue
from iree_graft._target import Target
from iree_graft._types import dtype_of, f32
from iree_graft._view.algebra import number_of
from iree_graft._view.index import Index, axes_of, fresh
from iree_graft._view.program import RESHAPES, Program
from iree_graft._view.terms import Read
from iree_graft.ops._array import Array, array
from iree_graft.ops._extent import total

MAX_OPS = 32
MAX_TENSORS = 6  # with a kernel's own, within the bindings that Vulkan devices offer


class Chain:
    """The ops taken so far. All their results hold the source's elements in its order, at some shape."""

    def __init__(self, program: Program, target: Target, source: ir.Value) -> None:
        self._program, self._target = program, target
        self._shape = [program.sizes.normal(size) for size in program.shape(source)]
        self._source = source
        self._steps: list[Step] = []
        self._inputs: dict[int, Array | ir.Value] = {}  # by their steps
        self.positions = {source: -1}  # the step that gives each value's element

    def add(self, addend: Read, index: Sequence[Index]) -> bool:
        """Begin with what a contraction accumulates into, read at the source's `index`."""
        position, dtype = self._input(addend, index), dtype_of(self._source.type)
        if position is not None and dtype is not None:
            self._steps.append(Step("arith.addf" if dtype.is_float else "arith.addi", (-1, position), dtype, ()))
            self.positions[self._source] = len(self._steps) - 1
        return position is not None

    def absorb(self, only_addend: bool, any_type: bool = True) -> tuple[ir.Value, Epilogue]:
        """The last of the longest run that leaves no intermediate needed elsewhere, and the epilogue that gives it.

        Without `any_type`, it ends in the source's type.
        """
        last, block = self._source, self._source.owner.operation.block
        sizes, own_type = self._program.sizes, dtype_of(last.type)
        equal = dict(sizes.equal)
        pending = [] if only_addend else _walk.readers(last)
        while pending and len(self.positions) <= MAX_OPS and all(op.block == block for op in pending):
            first = pending[0]
            for op in pending:
                first = op if op.is_before_in_block(first) else first
            if not self._take(first):
                break
            pending.remove(first)
            may_end = first.name not in RESHAPES and (any_type or dtype_of(first.results[0].type) is own_type)
            if not pending and may_end:  # only this op's result is needed from here on
                last, equal = first.results[0], dict(sizes.equal)
            pending += [op for op in _walk.readers(first.results[0]) if op not in pending]
        sizes.equal = equal  # what later ops say of sizes is not yet known where the kernel runs
        return last, self._epilogue(self.positions[last])

    def _take(self, op: ir.Operation) -> bool:
        program, sizes = self._program, self._program.sizes
        if op.name in RESHAPES and op.operands[0] in self.positions:
            self.positions[op.results[0]] = self.positions[op.operands[0]]
            return isinstance(op.results[0].type, ir.RankedTensorType)
        nest = program.structure(op)
        if nest is None or len(nest.yields) != 1:
            return False
        loops = [subscript.loop for subscript in nest.output_map(0)]
        if None in loops or len(set(loops)) < len(loops):
            return False
        shape = program.shape(op.results[0])
        index = [fresh(size) for size in shape]
        at = dict(zip(loops, index, strict=True))
        known: dict[ir.Value, int | None] = {}
        reads = zip(nest.arguments, nest.operands, nest.maps, strict=False)
        # The chain's own values first: an op that broadcasts them has other operands of a larger shape.
        for argument, operand, row in sorted(reads, key=lambda read: read[1] not in self.positions):
            if any(s.loop not in at and (s.terms or s.offset) for s in row):
                return False
            if not any(True for _ in argument.uses):
                continue
            own = [at.get(subscript.loop, Index()) for subscript in row]
            for subscript, size in zip(row, program.shape(operand), strict=True):
                if subscript.loop is not None:  # the first name stays, and that must be the one that the match has
                    sizes.equate(*(size, shape[loops.index(subscript.loop)])[:: 1 if operand in self.positions else -1])
            if operand not in self.positions:
                known[argument] = self._input(program.read(operand, own), index)
            elif axes_of(own) == axes_of(index) and sizes.normal(total(shape)) == sizes.normal(
                total(program.shape(operand))
            ):
                known[argument] = self.positions[operand]
            else:
                return False

        def position(value: ir.Value) -> int | None:
            if value not in known:
                inner = nest.body.get(value)
                if inner is None or inner.name == "arith.constant":
                    is_scalar = not isinstance(value.type, ir.ShapedType)
                    known[value] = self._input(program.read(value), index) if is_scalar else None
                else:
                    operands = [position(operand) for operand in inner.operands]
                    step = None if None in operands else read_step(inner, tuple(operands))  # type: ignore[arg-type]
                    self._steps += [step] if step else []
                    known[value] = len(self._steps) - 1 if step else None
            return known[value]

        result = position(nest.yields[0])
        if result is None:
            return False
        self.positions[op.results[0]] = result
        needed = self._needed(result)
        tensors = sum(isinstance(self._inputs.get(at), Array) for at in needed)
        return tensors <= MAX_TENSORS and all(self._target.has(self._steps[at].dtype) for at in needed)

    def _input(self, read: Read, index: Sequence[Index]) -> int | None:
        dtype = dtype_of(read.value.type)
        if dtype is None:
            return None
        if (number := uniform_value(read.value)) is not None or (number := number_of(read)) is not None:
            self._steps.append(Step.constant(number, dtype))
            return len(self._steps) - 1
        if not isinstance(read.value.type, ir.ShapedType):
            self._inputs[len(self._steps)] = read.value
        elif (entry := entry_of(self._program, read)) is not None and entry.value not in self.positions:
            axes = [axis for at in index for axis, _ in self._program.sizes.steps(at)]
            self._inputs[len(self._steps)] = entry.over(axes).reshape(self._shape)
        else:
            return None
        self._steps.append(Step("input", (), dtype, None))
        return len(self._steps) - 1

    def _needed(self, result: int) -> list[int]:
        """The steps that the result depends on, in order."""
        needed = {result}
        for position in reversed(range(len(self._steps))):
            if position in needed:
                needed.update(self._steps[position].operands)
        return sorted(needed - {-1})

    def _epilogue(self, result: int) -> Epilogue:
        result = self._fold(result)
        needed = self._needed(result)
        numbers = {old: new for new, old in enumerate([-1, *needed], -1)}
        steps = (_renumbered(self._steps[at], numbers) for at in needed)
        inputs = tuple(self._inputs[at] for at in needed if at in self._inputs)
        return replace(Epilogue.identity(self._shape, dtype_of(self._source.type)), steps=tuple(steps), inputs=inputs)

    def _fold(self, result: int) -> int:
        """Make a run of three or more sums and products with constants, as of a batch norm, one of each."""
        needed, at, count = self._needed(result), -1, 0
        scale, shift = np.ones(()), np.zeros(())
        while dtype_of(self._source.type) is f32 and at != result:
            users = [user for user in needed if at in self._steps[user].operands]
            step = self._steps[users[0]] if len(users) == 1 else None
            if step is None or step.name not in ("arith.addf", "arith.subf", "arith.mulf"):
                break
            other = self._inputs.get(step.operands[step.operands[0] == at])
            known = other.value if isinstance(other, Array) and 0 in other.strides else None
            if known is None or (step.name == "arith.subf" and step.operands[0] != at):
                break
            known = known[tuple(slice(None if stride else 1) for stride in known.strides)].astype(np.float64)
            if step.name == "arith.mulf":
                scale, shift = scale * known, shift * known
            else:
                shift = shift + known if step.name == "arith.addf" else shift - known
            at, count = users[0], count + 1
        if count < 3 or not all(np.abs(part).max() < 2**32 for part in (scale, shift)):
            return result
        data = [
            array(part.astype(np.float32)).placed(range(part.ndim), self._shape)
            for part in np.broadcast_arrays(scale, shift)
        ]
        first = [
            *[Step("input", (), f32, None)] * 2,
            Step("arith.mulf", (-1, 0), f32, ()),
            Step("arith.addf", (2, 1), f32, ()),
        ]
        numbers = {old: old + len(first) for old in range(len(self._steps))} | {-1: -1, at: len(first) - 1}
        self._steps = first + [_renumbered(step, numbers) for step in self._steps]
        self._inputs = dict(enumerate(data)) | {old + len(first): item for old, item in self._inputs.items()}
        return numbers[result]


def _renumbered(step: Step, numbers: dict[int, int]) -> Step:
    return replace(step, operands=tuple(numbers[operand] for operand in step.operands))
