"""Reads a compute shader's interface from its SPIR-V."""

import struct
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from iree_graft.errors import KernelError

_MAGIC = 0x07230203
# Opcodes.
_MEMBER_NAME, _ENTRY_POINT, _EXECUTION_MODE, _EXECUTION_MODE_ID = 6, 15, 16, 331
_INT, _FLOAT, _VECTOR, _ARRAY, _RUNTIME_ARRAY, _STRUCT, _POINTER = 21, 22, 23, 28, 29, 30, 32
_CONSTANT, _COMPOSITE, _SPEC_CONSTANT, _SPEC_COMPOSITE = 43, 44, 50, 51
_VARIABLE, _DECORATE, _MEMBER_DECORATE = 59, 71, 72
# Decorations, storage classes and others.
_BUFFER_BLOCK, _ARRAY_STRIDE, _BUILT_IN, _NON_WRITABLE, _BINDING, _SET, _OFFSET = 3, 6, 11, 24, 33, 34, 35
_PUSH_CONSTANT, _STORAGE_BUFFER = 9, 12
_COMPUTE, _LOCAL_SIZE, _LOCAL_SIZE_ID, _WORKGROUP_SIZE = 5, 17, 38, 25


@dataclass(frozen=True)
class Scalar:
    kind: Literal["float", "int", "uint"]
    bits: int

    def __str__(self) -> str:
        return self.kind if self.bits == 32 else f"{self.kind}{self.bits}_t"


@dataclass(frozen=True)
class Binding:
    """`element` is None unless it is a storage buffer of one array, without gaps, of scalars or vectors."""

    set: int
    number: int
    element: Scalar | None
    read_only: bool


@dataclass(frozen=True)
class PushConstant:
    name: str  # empty in a stripped binary
    offset: int
    type: Scalar | None


def _text(words: Sequence[int]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")


class Shader:
    def __init__(self, data: bytes) -> None:
        if len(data) < 20 or len(data) % 4 or struct.unpack_from("<I", data)[0] != _MAGIC:
            raise KernelError("it is not SPIR-V")
        self.data = data
        self._words = list(struct.unpack(f"<{len(data) // 4}I", data))
        self._ops: dict[int, list[list[int]]] = defaultdict(list)
        self._definitions: dict[int, tuple[int, list[int]]] = {}
        self._decorations: dict[tuple[int, int | None], dict[int, list[int]]] = defaultdict(dict)
        try:
            self._read()
            self.entry, self.threads = self._entry_point()
            variables = [(v, kind, self._definitions[pointer][1][1]) for pointer, v, kind, *_ in self._ops[_VARIABLE]]
            self.bindings = [self._binding(*v) for v in variables if _BINDING in self._decorations[v[0], None]]
            self.constants = [c for _, kind, type_ in variables if kind == _PUSH_CONSTANT for c in self._members(type_)]
        except (KeyError, IndexError, ValueError):
            raise KernelError("its SPIR-V is malformed") from None

    def _read(self) -> None:
        position = 5
        while position < len(self._words):
            length, opcode = divmod(self._words[position], 0x10000)
            if not length or position + length > len(self._words):
                raise ValueError
            operands = self._words[position + 1 : position + length]
            self._ops[opcode].append(operands)
            if _INT <= opcode <= _POINTER:
                self._definitions[operands[0]] = opcode, operands[1:]
            elif opcode in (_CONSTANT, _COMPOSITE, _SPEC_CONSTANT, _SPEC_COMPOSITE):
                self._definitions[operands[1]] = opcode, operands[2:]
            elif opcode == _MEMBER_DECORATE:
                self._decorations[operands[0], operands[1]][operands[2]] = operands[3:]
            elif opcode == _DECORATE:
                self._decorations[operands[0], None][operands[1]] = operands[2:]
            position += length

    def _entry_point(self) -> tuple[str, tuple[int, ...]]:
        entries = [operands for operands in self._ops[_ENTRY_POINT] if operands[0] == _COMPUTE]
        if len(entries) != 1:
            raise KernelError(f"it must have one compute entry point, and has {len(entries)}")
        _, function, *name = entries[0]
        all_modes = self._ops[_EXECUTION_MODE] + self._ops[_EXECUTION_MODE_ID]
        modes = {mode: values for owner, mode, *values in all_modes if owner == function}
        # A constant that is marked as the workgroup size overrides the modes.
        marked = [key[0] for key, marks in self._decorations.items() if marks.get(_BUILT_IN) == [_WORKGROUP_SIZE]]
        ids = self._definitions[marked[0]][1] if marked else modes.get(_LOCAL_SIZE_ID)
        return _text(name), tuple([self._definitions[size][1][0] for size in ids] if ids else modes[_LOCAL_SIZE])

    def _scalar(self, type_: int) -> Scalar | None:
        opcode, operands = self._definitions.get(type_, (0, []))
        if opcode == _INT:
            return Scalar("int" if operands[1] else "uint", operands[0])
        return Scalar("float", operands[0]) if opcode == _FLOAT else None

    def _binding(self, variable: int, kind: int, block: int) -> Binding:
        marks, first = self._decorations[variable, None], self._decorations[block, 0]
        opcode, members = self._definitions[block]
        is_storage = opcode == _STRUCT and (kind == _STORAGE_BUFFER or _BUFFER_BLOCK in self._decorations[block, None])
        element = self._element(members[0]) if is_storage and len(members) == 1 and first[_OFFSET] == [0] else None
        return Binding(marks.get(_SET, [0])[0], marks[_BINDING][0], element, _NON_WRITABLE in marks | first)

    def _element(self, array: int) -> Scalar | None:
        opcode, operands = self._definitions[array]
        if opcode not in (_ARRAY, _RUNTIME_ARRAY):
            return self._scalar(array)
        inner, parts = self._definitions[operands[0]]
        scalar, lanes = (self._scalar(parts[0]), parts[1]) if inner == _VECTOR else (self._scalar(operands[0]), 1)
        stride = self._decorations[array, None][_ARRAY_STRIDE][0]
        return scalar if scalar and stride * 8 == scalar.bits * lanes else None

    def _members(self, block: int) -> list[PushConstant]:
        names = {member: _text(name) for owner, member, *name in self._ops[_MEMBER_NAME] if owner == block}
        return [
            PushConstant(names.get(member, ""), self._decorations[block, member][_OFFSET][0], self._scalar(type_))
            for member, type_ in enumerate(self._definitions[block][1])
        ]
