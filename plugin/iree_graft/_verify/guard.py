"""Guard bands: each buffer of a kernel's dispatch moves to the middle of a larger one that is full of poison.

So a kernel runs at a non-zero offset, an element that it leaves out or reads from outside is poison, and a
write out of bounds spoils a band. The written buffers come to us through `flow.tensor.trace`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from iree.compiler import ir
from iree.compiler.dialects import arith, flow, util
from numpy.typing import NDArray

from iree_graft import _fixes, _locations, _walk
from iree_graft._module import Module
from iree_graft._operands import Extent, dynamic_sizes, static_sizes
from iree_graft._report import count
from iree_graft._subject import own_pass
from iree_graft._types import DTYPES, DType, dtype_of, index
from iree_graft._verify.compare import is_poison, poison
from iree_graft.language._values import Value, cast

_BEFORE = 17 * 64  # bytes: no rounder than IREE promises
_AFTER = 4096
_KEY = "graft.guard "


@dataclass(frozen=True)
class _Site:
    kernel: str
    location: str
    before: int


class Guards:
    """Compile with `step` among the rules, and `watch` the module. `take` then says what its calls spoiled."""

    def __init__(self, says_where: bool = True) -> None:
        self._says_where = says_where
        self.step = own_pass("flow", self.guard)
        self._sites: list[_Site] = []
        self._problems: list[str] = []

    def watch(self, module: Module) -> Module:
        module._session.trace = self._inspect
        return module

    def take(self) -> str | None:
        problems, self._problems = self._problems, []
        return next(iter(problems), None)

    def _inspect(self, key: str, buffers: list[NDArray[Any]]) -> None:
        if not key.startswith(_KEY):
            return
        site = self._sites[int(key.removeprefix(_KEY))]
        for position, buffer in enumerate(buffers):
            before, after = buffer[: site.before // buffer.itemsize], buffer[-(_AFTER // buffer.itemsize) :]
            for band, side in ((after, "past the end"), (before[::-1], "before the start")):
                if len(spoiled := np.flatnonzero(~is_poison(band))):
                    self._problems.append(
                        f"the kernel '{site.kernel}'{site.location} wrote {count(len(spoiled), 'element')} {side} of "
                        f"its result {position}, the nearest {spoiled[0] + 1} beyond it"
                    )

    def guard(self, module: ir.OpView) -> None:
        kernels = [op for kind in ("stream", "hal") for op in _fixes.children(module, f"{kind}.executable")]
        calls: dict[str, list[ir.Operation]] = {op.attributes["sym_name"].value: [] for op in kernels}
        for op in _walk.nested(module.operation):
            if op.name == "flow.dispatch":
                calls.get(op.attributes["entry_points"][0].value[0], []).append(op)
        for kernel, (name, ops) in zip(kernels, calls.items(), strict=True):
            types = [value.type for op in ops for value in (*op.operands, *op.results)]
            if not ops or not all(dtype_of(type_) and not getattr(type_, "encoding", None) for type_ in types):
                continue
            before = _shift(kernel)
            for op in ops:
                place = f" at {_locations.describe(op.location)}" * self._says_where
                self._sites.append(_Site(name.removeprefix("graft_").rstrip("0123456789").rstrip("_"), place, before))
                with ir.InsertionPoint(op), op.location:
                    _surround(op.opview, before, f"{_KEY}{len(self._sites) - 1}")


def _shift(executable: ir.Operation) -> int:
    """Make the kernel look for its data further on, if it takes offsets. Returns by how many bytes."""
    subspans = [op for op in _walk.nested(executable) if op.name == "stream.binding.subspan"]
    for op in subspans:
        with ir.InsertionPoint(op), op.location:
            op.operands[1] = arith.addi(op.operands[1], arith.constant(index.mlir, _BEFORE))
    return _BEFORE if subspans else 0


class _Banded:
    """One tensor's place in a larger, flat one."""

    def __init__(self, type_: ir.Type, dims: Iterator[ir.Value], before: int) -> None:
        self._dtype = DTYPES[str(dtype_of(type_))]
        self._shape = [size if size >= 0 else Value.size(next(dims)) for size in type_.shape]
        self._flat = [math.prod(self._shape)]
        whole = [self._flat[0] + (before + _AFTER) // self._dtype.bytes]
        self._start = [cast(before // self._dtype.bytes, index).scalar]
        self.type, self.dims = self._type(whole), dynamic_sizes(whole)

    def _type(self, shape: Sequence[Extent]) -> ir.Type:
        return ir.RankedTensorType.get(static_sizes(shape), self._dtype.mlir)

    def _reshape(self, value: ir.Value, old: Sequence[Extent], new: Sequence[Extent]) -> ir.Value:
        return flow.TensorReshapeOp(self._type(new), value, dynamic_sizes(old), dynamic_sizes(new)).result

    def holding(self, value: ir.Value | None) -> ir.Value:
        whole = _poisoned(self.type, self.dims, self._dtype)
        if value is None:
            return whole
        flat = self._reshape(value, self._shape, self._flat)
        return flow.TensorUpdateOp(whole, self.dims, self._start, flat, dynamic_sizes(self._flat)).result

    def inside(self, whole: ir.Value) -> ir.Value:
        length = [cast(self._flat[0], index).scalar]
        flat = flow.TensorSliceOp(
            self._type(self._flat), whole, self.dims, self._start, length, dynamic_sizes(self._flat)
        )
        return self._reshape(flat.result, self._flat, self._shape)


def _poisoned(type_: ir.Type, dims: list[ir.Value], dtype: DType) -> ir.Value:
    """Filled by halves of words, whatever the type: every device can, and no float arithmetic touches the NaN."""
    half = ir.IntegerType.get_signless(16 if dtype.bytes > 1 else 8)
    length: Any = Value.size(dims[0]) if dims else type_.shape[0]
    shape = [length * (dtype.bytes * 8 // half.width)]
    bits = poison(half.width // 8)
    pattern = arith.constant(half, bits - 256 if half.width == 8 else bits)
    # A value of its own, or two results would become one buffer.
    pattern = util.OptimizationBarrierOp([half], [pattern]).result
    filled = flow.TensorSplatOp(ir.RankedTensorType.get(static_sizes(shape), half), pattern, dynamic_sizes(shape))
    return flow.TensorBitCastOp(type_, filled.result, dynamic_sizes(shape), dims).result


def _surround(op: flow.DispatchOp, before: int, key: str) -> None:
    dims, result_dims = iter(op.argument_dims), iter(op.result_dims)
    arguments = list(op.arguments)
    banded = {
        position: _Banded(value.type, dims, before)
        for position, value in enumerate(arguments)
        if isinstance(value.type, ir.RankedTensorType)
    }
    for position, band in banded.items():
        arguments[position] = band.holding(arguments[position])
    ties = [tie.value for tie in op.attributes.get("tied_operands", ())] or [-1] * len(op.results)
    results = [_Banded(result.type, result_dims, before) for result in op.results]
    for position, band in enumerate(results):
        if ties[position] < 0:  # new results are bound after the operands, so the order stays
            ties[position] = len(arguments)
            banded[len(arguments)] = band
            arguments.append(band.holding(None))
    new = flow.DispatchOp(
        [band.type for band in results],
        list(op.workload),
        op.attributes["entry_points"],
        arguments,
        [size for band in banded.values() for size in band.dims],
        [size for tie in ties for size in banded[tie].dims],
        tied_operands=ir.ArrayAttr.get([ir.IntegerAttr.get(index.mlir, tie) for tie in ties]),
    )
    if "stream.affinity" in op.attributes:
        new.attributes["stream.affinity"] = op.attributes["stream.affinity"]
    flow.TensorTraceOp(key, list(new.results), list(new.result_dims))
    for old, whole, band in zip(op.results, new.results, results, strict=True):
        old.replace_all_uses_with(band.inside(whole))
    op.erase()
