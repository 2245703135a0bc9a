"""Compiles for several devices: which device an op belongs to, and kernels that differ by target."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import func, hal, scf

from iree_graft import _walk
from iree_graft._fixes import ONLY_FOR, children
from iree_graft._kernel import Kernel
from iree_graft._scope import NoMatch, Scope
from iree_graft._target import SeveralTargets, Target, affinity
from iree_graft._transaction import erase_now
from iree_graft.errors import KernelError

_PLACES = ("stream.affinity", "affinity", "target", "iree.abi.affinity")


def device_of(root: ir.Operation) -> str | None:
    """The device that the op, or what holds it, or else the nearest source of its operands is assigned to."""
    for op in (root, *_walk.ancestors(root)):
        if found := _named(op.attributes):
            return found
    pending, seen = [root], {root}
    for op in pending:
        for value in op.operands:
            if not isinstance(value.type, ir.RankedTensorType):
                continue
            source = _walk.producer(value)
            if found := _named(_argument_attributes(value) if source is None else source.attributes):
                return found
            if source is not None and source not in seen:
                seen.add(source)
                pending.append(source)
    return None


def _named(attributes: Any) -> str | None:
    texts = (str(attributes[name]) for name in _PLACES if name in attributes)
    # The bindings have no accessors for HAL attributes.
    found = (re.match(r'#hal\.device\.(?:promise|affinity)<@"?([^",>]+)', text) for text in texts)
    return next((match[1] for match in found if match), None)


def _argument_attributes(value: ir.Value) -> Any:
    block = value.owner
    function = block.owner.operation
    if "arg_attrs" not in function.attributes or block != function.regions[0].blocks[0]:
        return {}
    return function.attributes["arg_attrs"][value.arg_number]


class ByTarget(Kernel):
    def __init__(self, kernels: dict[str, Kernel]) -> None:
        super().__init__(next(iter(kernels.values())).function)
        self._kernels = kernels

    def build(self, *args: Any, **kwargs: Any) -> Any:
        scope = self._scope_of_call()
        try:
            target = scope.find_target()
        except SeveralTargets as several:
            if len({target.kind for target in several.targets}) < len(several.targets):
                raise
            results = self._choose_at_run_time(scope, several.targets, lambda kernel: kernel.build(*args, **kwargs))
            return results[0] if len(results) == 1 else tuple(results)
        return self._kernel(target).build(*args, **kwargs)

    def _kernel(self, target: Target) -> Kernel:
        if target.kind not in self._kernels:
            raise NoMatch(f"'{self.name}' has no kernel for {target.kind}")
        return self._kernels[target.kind]

    def _choose_at_run_time(
        self, scope: Scope, targets: Sequence[Target], call: Callable[[Kernel], Any]
    ) -> list[ir.Value]:
        gpu, cpu = sorted(targets, key=lambda target: not target.is_gpu)
        # Both calls come first, since they give the result types, and either may end in no match.
        stage = ir.Operation.create("builtin.module", regions=2, ip=False)
        find_target, types = scope.find_target, []
        try:
            for target, region in zip((gpu, cpu), stage.regions, strict=True):
                scope.find_target = lambda target=target: target  # type: ignore[misc]
                with ir.InsertionPoint(region.blocks.append()):
                    results = call(self._kernel(target))
                    values = list(results) if isinstance(results, tuple) else [results]
                    scf.YieldOp(values)
                types.append([value.type for value in values])
            if types[0] != types[1]:
                raise KernelError(f"the kernels of '{self.name}' give different results: {types[1]} and {types[0]}")
            device = hal.DeviceResolveOp([ir.Type.parse("!hal.device")], affinity=affinity(gpu.device)).results[0]
            bit = ir.IntegerType.get_signless(1)
            query = hal.DeviceQueryOp(bit, bit, device, "hal.device.id", "vulkan", default_value=ir.BoolAttr.get(False))
            choice = ir.Operation.create("scf.if", types[0], [query.value], regions=2)
            for staged, region in zip(stage.regions, choice.regions, strict=True):
                staged.blocks[0].append_to(region)
        finally:
            scope.find_target = find_target
            erase_now(stage)
        return list(choice.results)


def by_target(*, cpu: Kernel | None = None, vulkan: Kernel | None = None) -> Kernel:
    """One kernel that is `cpu` or `vulkan`, whichever suits the device of each call."""
    kernels = {kind: kernel for kind, kernel in (("cpu", cpu), ("vulkan", vulkan)) if kernel is not None}
    if not kernels or not all(isinstance(kernel, Kernel) for kernel in kernels.values()):
        raise KernelError("by_target takes a kernel as cpu=, as vulkan=, or as both")
    return ByTarget(kernels)


def empty_idle_variants(program: ir.Operation) -> None:
    """IREE gives an executable a variant for each target of its device, but a kernel is built for one."""
    executables = children(program, "hal.executable")
    for variant in (op for executable in executables for op in children(executable, "hal.executable.variant")):
        functions = [op for module in children(variant, "builtin.module") for op in children(module, "func.func")]
        kinds = {op.attributes[ONLY_FOR].value for op in functions if ONLY_FOR in op.attributes}
        if kinds and ("vulkan" in kinds) != ('"vulkan-spirv"' in str(variant.attributes["target"])):
            for function in functions:
                if ONLY_FOR in function.attributes:
                    with ir.InsertionPoint(function), function.location:
                        idle = func.FuncOp(function.attributes["sym_name"].value, ([], []))
                        with ir.InsertionPoint(idle.add_entry_block()):
                            func.ReturnOp([])
                function.erase()


def keep_unlinked(program: ir.Operation) -> None:
    """IREE's linking leaves an executable for several backends only its CPU code. It passes over lazy ones."""
    for executable in children(program, "hal.executable"):
        variants = children(executable, "hal.executable.variant")
        if len({str(variant.attributes["target"]).split('"')[1] for variant in variants}) > 1:
            executable.attributes["lazy"] = ir.UnitAttr.get()
