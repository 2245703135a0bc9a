"""A SPIR-V binary as a `hal.executable`. Unlike a stream executable, IREE leaves its interface as it is."""

from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import flow, func, hal

from iree_graft import _fixes, _walk
from iree_graft._dispatch import Executable
from iree_graft._operands import Buffer
from iree_graft._outside.spirv import Shader
from iree_graft._scope import Scope
from iree_graft._types import index

_VARIANT = "graft_shader"
_ALIASES = ("flow.tensor.reshape", "flow.tensor.bitcast", "flow.tensor.clone", "flow.tensor.transfer")


class ShaderExecutable(Executable):
    def __init__(
        self, scope: Scope, name: str, signature: str, shader: Shader, buffers: Sequence[Buffer], constants: int
    ) -> None:
        super().__init__(scope, name, signature)
        target = scope.find_target()
        data = shader.data
        # The bindings have no builders for HAL attributes.
        flags = ("Indirect" if buffer.written else '"ReadOnly|Indirect"' for buffer in buffers)
        bindings = ", ".join(f"#hal.pipeline.binding<storage_buffer, {flag}>" for flag in flags)
        self._layout = ir.Attribute.parse(
            f"#hal.pipeline.layout<constants = {constants}, bindings = [{bindings}], flags = Indirect>"
        )
        binary = ir.Attribute.parse(
            f'#hal.executable.object<{{path = "shader.spv", data = dense<"0x{data.hex()}"> : vector<{len(data)}xi8>}}>'
        )
        self.entry_points = []
        self.op = hal.ExecutableOp(self.symbol, sym_visibility="private", ip=False)
        with ir.InsertionPoint(self.op.body.blocks.append()):
            self._variant(_VARIANT, target.attribute, shader.entry, binary)
            for position, other in enumerate(target.alternatives):  # a device needs a variant to load, if not to run
                self._variant(f"idle_{position}", other, self.symbol, None)
            hal.ExecutableEndOp()

    def _variant(self, name: str, target: str, entry: str, binary: ir.Attribute | None) -> None:
        self.entry_points.append(ir.SymbolRefAttr.get([self.symbol, name, entry]))
        objects = None if binary is None else ir.ArrayAttr.get([binary])
        variant = hal.ExecutableVariantOp(name, ir.Attribute.parse(target), objects=objects)
        with ir.InsertionPoint(variant.body.blocks.append()):
            export = hal.ExecutableExportOp(entry, self._layout, ordinal=ir.IntegerAttr.get(index.mlir, 0))
            block = export.workgroup_count.blocks.append(ir.Type.parse("!hal.device"), *[index.mlir] * 3)
            with ir.InsertionPoint(block):
                hal.ReturnOp(list(block.arguments)[1:])
            if binary is None:
                with ir.InsertionPoint(ir.Operation.create("builtin.module", regions=1).regions[0].blocks.append()):
                    function = func.FuncOp(entry, ([], []))
                with ir.InsertionPoint(function.add_entry_block()):
                    func.ReturnOp([])
            hal.ExecutableVariantEndOp()


def copy_slices(module: ir.Operation) -> None:
    """IREE would bind a slice where it lies, and Vulkan needs a binding's offset to be aligned."""
    for op in _walk.nested(module):
        if op.name == "flow.dispatch" and f"::@{_VARIANT}::" in str(op.attributes["entry_points"]):
            own = "stream.affinity" in op.attributes
            device = op.attributes["stream.affinity"] if own else module.attributes["stream.affinity.default"]
            for position in range(len(op.operands)):
                user, source = op, _walk.producer(op.operands[position])
                while source is not None and source.name in _ALIASES:
                    user, position, source = source, 0, _walk.producer(source.operands[0])
                if source is not None and source.name == "flow.tensor.slice":
                    with ir.InsertionPoint(user), op.location:
                        sizes = list(source.opview.result_dims)
                        user.operands[position] = flow.TensorBarrierOp(source.result, sizes, device).result


def pad_variants(module: ir.Operation) -> None:
    """IREE's CPU linker crashes on a variant without a module, even Vulkan's. A private one goes after linking."""
    executables = _fixes.children(module, "hal.executable")
    variants = [op for executable in executables for op in _fixes.children(executable, "hal.executable.variant")]
    if any('"llvm-cpu"' in str(variant.attributes["target"]) for variant in variants):
        for variant in variants:
            if variant.attributes["sym_name"].value == _VARIANT and not _fixes.children(variant, "builtin.module"):
                names = {"sym_name": ir.StringAttr.get("unused"), "sym_visibility": ir.StringAttr.get("private")}
                with ir.InsertionPoint.at_block_terminator(variant.regions[0].blocks[0]):
                    ir.Operation.create("builtin.module", attributes=names, regions=1).regions[0].blocks.append()
