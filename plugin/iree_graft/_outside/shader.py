"""`@shader`: a GLSL or SPIR-V compute shader behind a typed signature."""

import codecs
import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from iree.compiler import ir
from iree.compiler.dialects import arith, cf

from iree_graft import _dispatch, _fixes, _reads
from iree_graft._dims import cdiv, evaluate
from iree_graft._operands import Buffer, Extent
from iree_graft._outside import tools
from iree_graft._outside.kernel import Call, File, Grid, OutsideKernel
from iree_graft._outside.prototype import identifier
from iree_graft._outside.shader_executable import ShaderExecutable
from iree_graft._outside.spirv import Binding, PushConstant, Scalar, Shader
from iree_graft._scope import NoMatch, Scope
from iree_graft._types import DType, bf16, i32, index
from iree_graft.errors import KernelError, SignatureError
from iree_graft.language._values import Value, cast

_INSTALL = "install glslang (sudo apt-get install glslang-tools), or give the shader as a .spv file"
_MOST_WORKGROUPS = 65535  # along each axis, on any Vulkan device
_WORD = Scalar("uint", 32)


def _stored(dtype: DType) -> Scalar:
    """How a shader declares the elements of a tensor."""
    if dtype.kind in ("int", "float") and dtype is not bf16:
        return Scalar("int" if dtype.kind == "int" else "float", dtype.bits)
    return Scalar("uint", dtype.bytes * 8)


def _translate(source: Path, macros: Sequence[str]) -> bytes:
    with tempfile.TemporaryDirectory() as name:
        folder, file = Path(name), source
        if (text := source.read_bytes()).startswith(codecs.BOM_UTF8):  # which glslang refuses
            (file := folder / "source.comp").write_bytes(text.removeprefix(codecs.BOM_UTF8))
        options = ["--quiet", "--target-env", "vulkan1.1", "-S", "comp", f"-I{source.parent}", *macros]
        try:
            tools.run(["glslangValidator", *options, "--depfile", "read.d", "-o", "out.spv", file], _INSTALL, folder)
        except tools.ToolFailed as failure:
            raise KernelError(str(failure).replace(str(file), str(source))) from None
        _reads.note_depfile((folder / "read.d").read_text(errors="surrogateescape"), folder)
        return (folder / "out.spv").read_bytes()


class ShaderKernel(OutsideKernel):
    def __init__(self, function: Callable[..., None], file: File, grid: Grid | None) -> None:
        super().__init__(function)
        self._file = self.locate(file)
        self._grid = None if grid is None else self.checked_grid(grid)
        if not self._file.is_file():
            raise self.error(f"there is no shader {self._file}")
        if len(self._grid or ()) > 3:
            raise self.error("a shader's grid has at most three axes")

    def emit(self, scope: Scope, call: Call) -> list[ir.Value]:
        target = scope.find_target()
        if target.kind != "vulkan":
            raise NoMatch(f"'{self.name}' is a shader, which cannot run on {target.kind}")
        call.require_types(target)
        macros = (
            *(f"-D{identifier(name)}={_stored(dtype)}" for name, dtype in call.types.items()),
            *(f"-D{identifier(name)}={self.literal(name, value)}" for name, value in call.constants.items()),
        )
        if (key := ("shader", self, macros)) not in scope.cache:
            scope.cache[key] = self._load(macros, bool(call.constants))
        shader: Shader = scope.cache[key]
        if (threads := math.prod(shader.threads)) > target.max_threads:
            raise NoMatch(
                f"'{self.name}' has {threads} threads a workgroup, and the target '{target.arch}' allows "
                f"{target.max_threads}; choose another with --iree-vulkan-target"
            )
        self._check_bindings(shader.bindings, call.buffers)
        constants = self._push_constants(shader.constants, call)
        buffers = list(call.buffers.values())
        if any(binding.element != _stored(buffers[binding.number].dtype) for binding in shader.bindings):
            target = replace(target, features=target.features - {"b8", "b16"})  # so that buffers end on a word
        executable_key = ("executable", *key, target)
        if executable_key not in scope.cache:
            signature = call.summary()
            scope.cache[executable_key] = ShaderExecutable(scope, self.name, signature, shader, buffers, len(constants))
        scope.on_commit(lambda: _fixes.request(scope.module, _fixes.SHADERS))
        workload = [cast(count, index).scalar for count in self._workgroups(shader, call)]
        return _dispatch.call(scope.cache[executable_key], workload, buffers, constants, target, allocate=True)

    def _load(self, macros: Sequence[str], has_constants: bool) -> Shader:
        try:
            if self._file.suffix == ".spv":
                if has_constants:
                    raise KernelError("a binary cannot take compile-time parameters; annotate them as i32 or f32")
                return Shader(self._file.read_bytes())
            return Shader(_translate(self._file, macros))
        except KernelError as error:
            raise self.error(f"cannot use {self._file}: {error}") from None

    def _mismatch(self, cause: str) -> SignatureError:
        return SignatureError(f"{self._file}: {cause}; the kernel is {self.name}({self.signature})")

    def _check_bindings(self, bindings: Sequence[Binding], buffers: dict[str, Buffer]) -> None:
        places = sorted({(binding.set, binding.number) for binding in bindings})
        if places != [(0, number) for number in range(len(buffers))]:
            wanted = ", ".join(f"{number} for '{name}'" for number, name in enumerate(buffers))
            found = ", ".join(f"{number}" + f" in set {set_}" * bool(set_) for set_, number in places) or "none"
            raise self._mismatch(f"the bindings must be {wanted}, and the shader has {found}")
        for binding in bindings:
            name, buffer = list(buffers.items())[binding.number]
            subject, stored = f"binding {binding.number} ('{name}')", _stored(buffer.dtype)
            if binding.element is None:
                raise self._mismatch(f"{subject} must be a std430 buffer that holds only an array of {stored}")
            if binding.element != stored and not (stored.bits < 32 and binding.element == _WORD):
                raise self._mismatch(f"{subject} holds {binding.element}, not {stored}")
            if binding.read_only == buffer.written:
                raise self._mismatch(f"{subject} must {'not ' * buffer.written}be readonly")

    def _push_constants(self, members: Sequence[PushConstant], call: Call) -> list[ir.Value]:
        """The block's words. Members go by name; in a stripped binary they are the scalars and then the dims."""
        values = {name: operand for name, operand in call.operands.items() if isinstance(operand, Value)}
        scalars = list(values)
        values |= {name: cast(size, index) for name, size in call.sizes.items()}
        names = [member.name for member in members]
        if members and not all(names):
            if len(members) != len(values):
                raise self._mismatch(f"its {len(members)} push constants have no names, so must be {', '.join(values)}")
            names = list(values)
        if unknown := [name for name in names if name not in values]:
            raise self._mismatch(f"the push constant '{unknown[0]}' is none of: {', '.join(values)}")
        if unused := [name for name in scalars if name not in names]:
            raise self._mismatch(f"there is no push constant '{unused[0]}'")
        words = {}
        for name, member in zip(names, members, strict=True):
            value = values[name]
            if value.dtype.bits == 64 and value.dtype is not index:
                raise self._mismatch(f"'{name}' is {value.dtype}, and a push constant has at most 32 bits")
            either = value.dtype.kind in ("index", "bool")
            choices = (_WORD, _stored(i32)) if either else (_stored(value.dtype.carrier),)
            if member.type not in choices:
                raise self._mismatch(f"the push constant '{name}' is {member.type or 'no scalar'}, not {choices[0]}")
            word = arith.bitcast(i32.mlir, value.scalar) if value.dtype.is_float else cast(value, i32).scalar
            words[member.offset // 4] = word
        return [words[n] if n in words else cast(0, i32).scalar for n in range(max(words, default=-1) + 1)]

    def _workgroups(self, shader: Shader, call: Call) -> list[Extent]:
        if self._grid is not None:
            counts = [evaluate(size, call.binding.sizes) for size in self._grid]
        elif shader.threads[1:] == (1, 1):
            first = next(buffer for buffer in call.buffers.values() if buffer.written)
            counts = [cdiv(math.prod(first.shape), shader.threads[0])]
        else:
            raise self.error(f"its workgroups are {'x'.join(map(str, shader.threads))}, so it needs a grid=")
        for count in counts:
            problem = f"Vulkan runs 0 to {_MOST_WORKGROUPS} workgroups along an axis"
            fits: Any = (count >= 0) & (count <= _MOST_WORKGROUPS)
            if isinstance(fits, Value):
                cf.AssertOp(fits.scalar, f"{self.name}: {problem}")
            elif not fits:
                raise NoMatch(f"{problem}, and '{self.name}' needs {count}")
        return [*counts, 1, 1, 1][:3]


def shader(file: File, *, grid: Grid | None = None) -> Callable[[Callable[..., None]], ShaderKernel]:
    """Declare a kernel that is a compute shader: a `.spv` binary, or GLSL.

    The tensors are its bindings, in order. Its push constants are named after the scalars and the dims. `grid` counts
    workgroups along x, y and z; by default there is a thread along x for each element of the first result.
    """
    if callable(file):
        raise KernelError('name the shader\'s file, as in @shader("kernel.comp")')
    return lambda function: ShaderKernel(function, file, grid)
