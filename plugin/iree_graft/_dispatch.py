"""The dispatch builder: a `flow.dispatch` for each call, and one `stream.executable` for each signature.

Every kind of kernel goes through `dispatch`, and differs only in how it fills the function's body.
"""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from iree.compiler import ir
from iree.compiler.dialects import flow, func, iree_codegen, memref, stream, util

from graft_transforms.codegen import ExtractStridedMetadataOp
from iree_graft import _scope
from iree_graft._constants import is_run_time
from iree_graft._fixes import CHECKS, ONLY_FOR, TARGETS, TIES, request
from iree_graft._operands import Buffer, Extent, Operand, dynamic_sizes, static_sizes
from iree_graft._report import KernelReport
from iree_graft._scope import Scope
from iree_graft._target import Target, affinity
from iree_graft._types import DType, i32, index
from iree_graft.language._narrow import storage_type
from iree_graft.language._values import Value, cast

# Expands the math that SPIR-V lacks, as the pipelines that IREE picks for its own dispatches do.
_VULKAN_PASSES = "iree-codegen-math-transform,canonicalize,cse"
_PUSH_CONSTANTS = 32  # words, which every Vulkan device has


@dataclass(frozen=True, eq=False)
class BoundBuffer:
    """A Buffer as the kernel's body gets it."""

    memref: ir.Value
    dtype: DType
    storage: DType
    shape: tuple[Extent, ...]
    writable: bool


@dataclass(frozen=True, eq=False)
class Launch:
    """Workgroups along x and y, in terms of the body's scalar arguments, and threads in each."""

    workgroups: tuple[Extent, Extent] = (1, 1)
    threads: int = 1


Argument: TypeAlias = Buffer | Value
Body: TypeAlias = Callable[[list[BoundBuffer | Value]], Launch]


def _describe(argument: Argument) -> str:
    if isinstance(argument, Value):
        return argument.dtype.name
    role = "" if not argument.written else "out " if argument.tensor is None else "inout "
    return (
        role + "".join(f"{size if isinstance(size, int) else '?'}x" for size in argument.shape) + f"{argument.dtype}[]"
    )


def dispatch(name: str, identity: Hashable, arguments: Sequence[Argument], body: Body) -> list[ir.Value]:
    """Call a kernel at the insertion point, and return a tensor for each written buffer.

    Calls with an equal `identity` and equal argument types share one executable, which `body` fills.
    """
    scope = _scope.current("calling a kernel")
    signature = ", ".join(map(_describe, arguments))
    target = scope.find_target()
    key = ("executable", identity, signature, target)
    if key not in scope.cache:
        scope.cache[key] = _Executable(scope, name, signature, arguments, body)
    executable: _Executable = scope.cache[key]
    buffers = [argument for argument in arguments if isinstance(argument, Buffer)]
    scalars = [scalar.scalar for scalar in _scalars(arguments)]
    workload = executable.workload(scalars)
    if target.is_gpu:
        _require_few(name, list(dict.fromkeys(scalars)), len(buffers))
        narrow = {scalar: _retyped(scalar, _passed_as(scalar.type, target)) for scalar in dict.fromkeys(scalars)}
        scalars = [narrow[scalar] for scalar in scalars]
    return call(executable, workload, buffers, scalars, target)


def _passed_as(type_: ir.Type, target: Target) -> ir.Type:
    """IREE would give an index two push constants, although it has 32 bits on the device."""
    return i32.mlir if target.is_gpu and type_ == index.mlir else type_


def _retyped(scalar: ir.Value, type_: ir.Type) -> ir.Value:
    return scalar if scalar.type == type_ else ir.Operation.create("arith.index_cast", [type_], [scalar]).result


def _require_few(name: str, scalars: Sequence[ir.Value], buffers: int) -> None:
    """Too many push constants would fail only when the module loads. A run-time offset takes two."""
    words = sum(2 if getattr(scalar.type, "width", 0) == 64 else 1 for scalar in scalars)
    if words + buffers * (2 if any(scalar.type == index.mlir for scalar in scalars) else 1) > _PUSH_CONSTANTS:
        raise _scope.NoMatch(f"'{name}' has more run-time sizes and scalars than Vulkan's push constants may hold")


def call(
    executable: "Executable",
    workload: list[ir.Value],
    buffers: Sequence[Buffer],
    scalars: list[ir.Value],
    target: Target,
    *,
    allocate: bool = False,
) -> list[ir.Value]:
    """Build the `flow.dispatch`. With `allocate`, new results are operands too, so bindings keep their order."""
    scope = _scope.current("calling a kernel")
    scope.on_commit(executable.count_call)
    if target.alternatives or not target.is_only_device:
        scope.on_commit(lambda: request(scope.module, TARGETS))
    if not any(is_run_time(scope, buffer.tensor) for buffer in buffers if buffer.tensor is not None):
        # IREE would compile and run the kernel at compile time, on the host and without our transforms.
        workload[0] = util.OptimizationBarrierOp([index.mlir], workload[:1]).result

    operands = [Operand(buffer, target) for buffer in buffers]
    if any(operand.dims for operand in operands):
        scope.on_commit(lambda: request(scope.module, CHECKS))
    if allocate:
        for operand in operands:
            operand.allocate()
    inputs = [operand for operand in operands if operand.tensor is not None]
    outputs = [operand for operand in operands if operand.buffer.written]
    ties = [inputs.index(operand) if operand in inputs else -1 for operand in outputs]
    if max(ties, default=-1) >= 0:
        scope.on_commit(lambda: request(scope.module, TIES))
    op = flow.DispatchOp(
        [operand.type for operand in outputs],
        workload,
        ir.ArrayAttr.get(executable.entry_points),
        [operand.tensor for operand in inputs] + scalars,
        [size for operand in inputs for size in operand.dims],
        [size for operand in outputs for size in operand.dims],
        tied_operands=ir.ArrayAttr.get([ir.IntegerAttr.get(index.mlir, tie) for tie in ties]),
    )
    if not target.is_only_device:  # the kernel is built for this device, whatever IREE would choose
        op.attributes["stream.affinity"] = affinity(target.device)
    return [operand.restore(result) for operand, result in zip(outputs, op.results, strict=True)]


def _scalars(arguments: Sequence[Argument]) -> list[Value]:
    """The scalar operands: each run-time size of a buffer, and the scalar arguments. IREE merges equal ones."""
    groups = (argument.shape if isinstance(argument, Buffer) else [argument] for argument in arguments)
    return [item for group in groups for item in group if isinstance(item, Value)]


class Executable:
    """An executable that joins the module with its first call. A subclass builds `op`, detached."""

    op: ir.OpView
    entry_points: list[ir.SymbolRefAttr]

    def __init__(self, scope: Scope, name: str, signature: str) -> None:
        self._scope = scope
        self.symbol = scope.fresh_symbol("graft_" + re.sub(r"\W", "_", name, flags=re.ASCII))
        self._entry = KernelReport(name, self.symbol, signature.replace("[]", ""))

    def count_call(self) -> None:
        scope = self._scope
        if not self._entry.calls:
            scope.report.kernels.append(self._entry)
            scope.executables.add(self.symbol)
            ir.InsertionPoint.at_block_begin(scope.module.regions[0].blocks[0]).insert(self.op)
        self._entry.calls += 1


class _Executable(Executable):
    def __init__(self, scope: Scope, name: str, signature: str, arguments: Sequence[Argument], body: Body) -> None:
        super().__init__(scope, name, signature)
        self.entry_points = [ir.SymbolRefAttr.get([self.symbol, self.symbol])]
        self.op = stream.ExecutableOp(self.symbol, sym_visibility="private", ip=False)
        with ir.InsertionPoint(self.op.body.blocks.append()):
            export = stream.ExecutableExportOp(self.symbol, self.symbol, sym_visibility="public")
            inner = ir.Operation.create("builtin.module", regions=1)
            stream.ExecutableEndOp()
        # The caller computes the workgroup counts, and passes them as the workload.
        block = export.workgroup_count.blocks.append(index.mlir, index.mlir)
        with ir.InsertionPoint(block):
            stream.ReturnOp([*block.arguments, cast(1, index).scalar])
        with ir.InsertionPoint(inner.regions[0].blocks.append()):
            self._define(arguments, body)

    def _define(self, arguments: Sequence[Argument], body: Body) -> None:
        buffers = [argument for argument in arguments if isinstance(argument, Buffer)]
        inputs = sum(buffer.tensor is not None for buffer in buffers)
        scalars = _scalars(arguments)
        binding = ir.Type.parse("!stream.binding")
        target = self._scope.find_target()
        passed = [_passed_as(scalar.scalar.type, target) for scalar in scalars]
        types = [binding] * inputs + passed + [binding] * (len(buffers) - inputs)
        function = func.FuncOp(self.symbol, (types, []))
        block = function.add_entry_block()
        parameters = list(block.arguments)
        next_input, next_output = iter(parameters), iter(parameters[inputs + len(scalars) :])
        with ir.InsertionPoint(block):
            own_scalars = [
                _retyped(given, own.scalar.type) for own, given in zip(scalars, parameters[inputs:], strict=False)
            ]
            next_scalar = iter(own_scalars)
            bound: list[BoundBuffer | Value] = []
            for argument in arguments:
                if isinstance(argument, Value):
                    bound.append(Value((next(next_scalar),), argument.dtype))
                    continue
                shape = tuple(
                    size if isinstance(size, int) else Value.size(next(next_scalar)) for size in argument.shape
                )
                storage = storage_type(argument.dtype, target)
                view = _view(next(next_output if argument.tensor is None else next_input), storage, shape)
                bound.append(BoundBuffer(view, argument.dtype, storage, shape, argument.written))
            launch = body(bound)
            counts = [cast(count, index).scalar for count in launch.workgroups]
            func.ReturnOp([])
        self._keep_grid(own_scalars, counts)
        if target.alternatives:
            function.attributes[ONLY_FOR] = ir.StringAttr.get(target.kind)
        if target.is_gpu:
            # Without this IREE picks a workgroup size of its own, and the results are silently wrong.
            pipeline = ir.Attribute.parse(f'#iree_codegen.pass_pipeline<"{_VULKAN_PASSES}">')
            info = iree_codegen.TranslationInfoAttr.get(pipeline, workgroup_size=[launch.threads, 1, 1])
            function.attributes["translation_info"] = info

    def _keep_grid(self, scalars: list[ir.Value], counts: list[ir.Value]) -> None:
        """Copy out the ops that compute the counts, since later steps may change the function."""
        self._grid = func.FuncOp("grid", ([scalar.type for scalar in scalars], []), ip=False)
        block = self._grid.add_entry_block()
        with ir.InsertionPoint(block):
            copies = dict(zip(scalars, block.arguments, strict=True))
            self._counts = [_copy(count, copies) for count in counts]

    def workload(self, scalars: list[ir.Value]) -> list[ir.Value]:
        copies = dict(zip(self._grid.arguments, scalars, strict=True))
        return [_copy(count, copies) for count in self._counts]


def _copy(value: ir.Value, copies: dict[ir.Value, ir.Value]) -> ir.Value:
    """Compute `value` again at the insertion point, from the values in `copies`."""
    if value not in copies:
        op = value.owner.operation
        operands = [_copy(operand, copies) for operand in op.operands]
        if op.name == "llvm.inline_asm":  # the language hides quotients from LLVM behind an empty one
            return copies.setdefault(value, operands[0])
        attributes = {name: op.attributes[name] for name in op.attributes}
        copies[value] = ir.Operation.create(op.name, [value.type], operands, attributes).result
    return copies[value]


def _view(binding: ir.Value, dtype: DType, shape: tuple[Extent, ...]) -> ir.Value:
    """The binding as a memref. Its offset comes through our op: IREE decides it only after packing buffers."""
    unknown = ir.ShapedType.get_dynamic_stride_or_offset()
    sizes, strides = static_sizes(shape), [1] * len(shape)
    for axis in reversed(range(1, len(shape))):
        known = unknown not in (strides[axis], sizes[axis])
        strides[axis - 1] = strides[axis] * max(1, sizes[axis]) if known else unknown
    type_ = ir.MemRefType.get(sizes, dtype.mlir, ir.StridedLayoutAttr.get(unknown, strides))
    subspan = stream.binding_subspan(type_, binding, cast(0, index).scalar, dynamic_sizes(shape))
    metadata = ExtractStridedMetadataOp(subspan)
    return memref.ReinterpretCastOp(
        type_,
        metadata.base_buffer,
        [metadata.offset],
        [size for size, static in zip(metadata.sizes, sizes, strict=True) if static == unknown],
        [stride for stride, static in zip(metadata.strides, strides, strict=True) if static == unknown],
        [unknown],
        sizes,
        strides,
    ).result
