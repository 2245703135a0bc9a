"""The body of a dispatch that calls a C function, linked in or imported at run time."""

from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import func

from graft_transforms.codegen import ExtractStridedMetadataOp
from iree_graft import _scope
from iree_graft._dispatch import BoundBuffer
from iree_graft._outside import objects, system
from iree_graft._outside.prototype import Prototype
from iree_graft._scope import NoMatch, Scope
from iree_graft._target import Target
from iree_graft._types import boolean, i32
from iree_graft.language._narrow import storage_type, to_storage
from iree_graft.language._values import Value, cast


def cpu_target(scope: Scope, name: str) -> Target:
    target = scope.find_target()
    if target.kind != "cpu":
        raise NoMatch(f"'{name}' is a C function, which cannot run on {target.kind}")
    return target


def built(scope: Scope, prototype: Prototype, inputs: objects.Inputs) -> objects.Object:
    """The function's object, built once a compile. It joins the module if the running rule matches."""
    target = cpu_target(scope, prototype.name)
    if "-elf-" not in target.format:
        raise NoMatch(f"C kernels are linked as ELF, and the target's format is {target.format}")
    key = ("object", prototype, inputs, target)
    if key not in scope.cache:
        scope.cache[key] = objects.build(prototype, inputs, target)
        objects.require_distinct([item for item in scope.cache.values() if isinstance(item, objects.Object)])
    found: objects.Object = scope.cache[key]
    if found.linker:
        scope.on_commit(lambda: system.require(scope.module, found.linker))
    return found


def call_linked(found: objects.Object, arguments: Sequence[BoundBuffer | Value]) -> None:
    def widen(scalar: Value) -> ir.Value:
        return (cast(scalar, i32) if scalar.dtype is boolean else scalar).scalar

    operands = [part for item in arguments for part in ([widen(item)] if isinstance(item, Value) else _address(item))]
    declaration = _call(found.symbol, operands)
    declaration.attributes["hal.import.static"] = ir.UnitAttr.get()
    # The bindings have no builders for HAL attributes.
    kind, path = (ir.StringAttr.get(text) for text in (_scope.current("C").find_target().format, str(found.path)))
    declaration.operation.parent.parent.attributes["hal.executable.objects"] = ir.Attribute.parse(
        f'#hal.executable.objects<{{#hal.executable.target<"llvm-cpu", {kind}> = '
        f"[#hal.executable.object<{{path = {path}}}>]}}>"
    )


def call_imported(name: str, arguments: Sequence[BoundBuffer | Value]) -> None:
    """IREE packs the operands into the struct that a run-time plugin's function takes."""

    def narrow(scalar: Value) -> Sequence[ir.Value]:
        return to_storage(scalar, storage_type(scalar.dtype, None))

    operands = [part for item in arguments for part in (narrow(item) if isinstance(item, Value) else _address(item))]
    # Linking renames a declaration when another executable has it at other types.
    _call(f"graft_import_{name}", operands).attributes["hal.import.name"] = ir.StringAttr.get(name)


def _address(buffer: BoundBuffer) -> list[ir.Value]:
    metadata = ExtractStridedMetadataOp(buffer.memref)
    return [metadata.base_buffer, metadata.offset]


def _call(symbol: str, operands: list[ir.Value]) -> func.FuncOp:
    """Call the function, and return its declaration."""
    call = func.CallOp([], symbol, operands)
    with ir.InsertionPoint(call.operation.parent):
        declaration = func.FuncOp(symbol, ([operand.type for operand in operands], []), visibility="private")
    declaration.attributes["llvm.bareptr"] = ir.BoolAttr.get(True)
    return declaration
