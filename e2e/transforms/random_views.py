"""Random chains of memref views, written as MLIR and carried out in NumPy side by side."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np


def times(a, b):
    """A product as MLIR's types compute it. None is a dynamic number."""
    return 0 if 0 in (a, b) else None if None in (a, b) else a * b


def spell(numbers):
    return ", ".join("?" if n is None else str(n) for n in numbers)


def row_major(sizes, innermost=1):
    strides = []
    for size in reversed(sizes):
        strides.insert(0, innermost)
        innermost = times(innermost, size)
    return strides


@dataclass(frozen=True)
class View:
    """An SSA value. `array` is the same view of an array that holds each element's own position."""

    name: str
    array: np.ndarray
    sizes: list  # these three are what the type says
    strides: list
    offset: int | None
    element: str = "i32"
    space: str = ""
    plain: bool = False  # whether the type has no layout

    @property
    def type(self):
        shape = "".join(f"{spell([size])}x" for size in self.sizes)
        layout = "" if self.plain else f", strided<[{spell(self.strides)}], offset: {spell([self.offset])}>"
        return f"memref<{shape}{self.element}{layout}{self.space}>"

    @property
    def is_identity(self):
        return self.plain or (self.offset == 0 and self.strides in ([], [1]))


class Writer:
    """The body of one kernel. Numbers that must be unknown to the compiler are loaded from `%numbers`."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = []
        self.numbers = [0]

    def emit(self, text, results=1):
        name = f"%v{len(self.lines)}"
        self.lines.append(text if not results else f"{name}{f':{results}' if results > 1 else ''} = {text}")
        return name

    def constant(self, number):
        return self.emit(f"arith.constant {number} : index")

    def unknown(self, number):
        self.numbers.append(number)
        word = self.emit(f"memref.load %numbers[{self.constant(len(self.numbers) - 1)}] : !numbers")
        return self.emit(f"arith.index_cast {word} : i32 to index")

    def index(self, number):
        return self.random.choice([self.constant, self.unknown])(number)

    def hide_some(self, numbers):
        """The numbers as a type sees them, and as operands."""
        static = [self.random.choice([int(n), None]) for n in numbers]
        operands = [self.unknown(n) if s is None else str(n) for n, s in zip(numbers, static, strict=True)]
        return static, operands

    def binding(self, binding, shape, start, *, plain=False, element="i32", element_bytes=4):
        """A subspan that begins `start` elements into the tensor."""
        sizes, operands = self.hide_some(shape)
        array = (start + np.arange(math.prod(shape))).reshape(shape)
        view = View("", array, sizes, row_major(sizes), 0 if plain else None, element, plain=plain)
        dynamic = ", ".join(operand for operand in operands if operand.startswith("%"))
        byte_offset = self.index(start * element_bytes)
        text = f"stream.binding.subspan {binding}[{byte_offset}] : !stream.binding -> {view.type}"
        return replace(view, name=self.emit(text + (f"{{{dynamic}}}" if dynamic else "")))

    def metadata(self, view, op="codegen"):
        """The base buffer, the offset, the sizes and the strides."""
        rank = view.array.ndim
        types = f"(memref<{view.element}{view.space}>{', index' * (1 + 2 * rank)})"
        name = self.emit(f'"{op}.extract_strided_metadata"({view.name}) : ({view.type}) -> {types}', 2 + 2 * rank)
        results = [f"{name}#{i}" for i in range(2 + 2 * rank)]
        return results[0], results[1], results[2 : 2 + rank], results[2 + rank :]

    def chain(self, view, length, kinds):
        for _ in range(length):
            view = self.random.choice(kinds)(self, view) or view
        return view

    def _define(self, view, text):
        return replace(view, name=self.emit(f"{text} {view.type}"))

    def subview(self, view):
        starts, counts, steps = [], [], []
        for size in view.array.shape:
            starts.append(self.random.choice([0, self.random.randrange(size)]))
            steps.append(self.random.choice([1, 1, 1, 2]))
            most = len(range(starts[-1], size, steps[-1]))
            counts.append(self.random.choice([1, most, most, most, self.random.randint(1, most)]))
        (offsets, sizes, strides), operands = zip(*map(self.hide_some, (starts, counts, steps)), strict=True)
        terms = [view.offset, *map(times, offsets, view.strides)]
        # MLIR's verifier can tell which of several unit dimensions were dropped only by static strides.
        chance = self.random.choice([0, 1]) if None in (*strides, *view.strides) else 0.5
        kept = [dim for dim, size in enumerate(sizes) if size != 1 or self.random.random() < chance]
        slices = [slice(a, a + n * step, step) for a, n, step in zip(starts, counts, steps, strict=True)]
        result = replace(
            view,
            array=view.array[(*(s if dim in kept else s.start for dim, s in enumerate(slices)), ...)],
            sizes=[sizes[dim] for dim in kept],
            strides=[times(strides[dim], view.strides[dim]) for dim in kept],
            offset=None if None in terms else sum(terms),
            plain=False,
        )
        lists = " ".join(f"[{', '.join(part)}]" for part in operands)
        return self._define(result, f"memref.subview {view.name}{lists} : {view.type} to")

    def transpose(self, view):
        order = self.random.sample(range(view.array.ndim), view.array.ndim)
        if len(order) < 2:
            return None
        result = replace(
            view,
            array=view.array.transpose(order),
            sizes=[view.sizes[dim] for dim in order],
            strides=[view.strides[dim] for dim in order],
            plain=False,
        )
        before, after = (", ".join(f"d{dim}" for dim in dims) for dims in (sorted(order), order))
        return self._define(result, f"memref.transpose {view.name} ({before}) -> ({after}) : {view.type} to")

    def expand(self, view):
        if not 1 <= view.array.ndim <= 4:
            return None
        dim = self.random.randrange(view.array.ndim)
        factors = [view.array.shape[dim]]
        for _ in range(self.random.randint(1, 2)):
            divisor = self.random.choice([n for n in range(1, factors[0] + 1) if factors[0] % n == 0])
            factors[:1] = [factors[0] // divisor, divisor]
        shape = [*view.array.shape[:dim], *factors, *view.array.shape[dim + 1 :]]
        split = factors
        if view.sizes[dim] is None:  # a dynamic size must stay dynamic
            split = [self.random.choice([n, None]) for n in factors]
            split[self.random.randrange(len(split))] = None
        sizes = [*view.sizes[:dim], *split, *view.sizes[dim + 1 :]]
        strides = [*view.strides[:dim], *row_major(split, view.strides[dim]), *view.strides[dim + 1 :]]
        result = self._reshaped(view, shape, sizes, strides)
        groups = _groups(len(shape), dim, dim + len(factors))
        operands = ", ".join(self.unknown(n) if s is None else str(n) for n, s in zip(shape, sizes, strict=True))
        return self._define(
            result, f"memref.expand_shape {view.name} {groups} output_shape [{operands}] : {view.type} into"
        )

    def collapse(self, view):
        rank, shape = view.array.ndim, view.array.shape
        if rank < 2:
            return None
        first = self.random.randrange(rank - 1)
        end = self.random.randint(first + 2, rank)
        last = end - 1
        while last > first and view.sizes[last] == 1:
            last -= 1
        stride = view.strides[last] if view.sizes[last] is not None or last == first else None
        # The verifier wants static strides to be contiguous even where a size will be 1.
        wanted = row_major(view.sizes[first:end], stride)
        for size, actual, dense in zip(view.sizes[first : end - 1], view.strides[first:], wanted, strict=False):
            if size != 1 and None not in (actual, dense) and actual != dense:
                return None
        group = view.sizes[first:end]
        sizes = [*view.sizes[:first], None if None in group else math.prod(group), *view.sizes[end:]]
        merged = [*shape[:first], math.prod(shape[first:end]), *shape[end:]]
        result = self._reshaped(view, merged, sizes, [*view.strides[:first], stride, *view.strides[end:]])
        if not np.shares_memory(result.array, view.array):
            return None  # NumPy had to copy, so no strides describe it
        return self._define(result, f"memref.collapse_shape {view.name} {_groups(rank, first, end)} : {view.type} into")

    def _reshaped(self, view, shape, sizes, strides):
        strides = row_major(sizes) if view.is_identity else strides
        return replace(view, array=view.array.reshape(shape), sizes=sizes, strides=strides, plain=view.is_identity)

    def cast(self, view):
        """Forgets part of what the type knows."""
        sizes, strides = ([self.random.choice([n, None]) for n in part] for part in (view.sizes, view.strides))
        result = replace(view, sizes=sizes, strides=strides, offset=None, plain=False)
        return self._define(result, f"memref.cast {view.name} : {view.type} to")

    def assume_alignment(self, view):
        return self._define(view, f"memref.assume_alignment {view.name}, 1 :")

    def rebuild(self, view):
        """The same view, made anew from its metadata."""
        base, offset, *parts = self.metadata(view)
        sizes, strides = (
            ", ".join(value if n is None else str(n) for value, n in zip(values, static, strict=True))
            for values, static in zip(parts, (view.sizes, view.strides), strict=True)
        )
        text = f"memref.reinterpret_cast {base} to offset: [{offset}], sizes: [{sizes}], strides: [{strides}]"
        return self._define(replace(view, offset=None, plain=False), f"{text} : memref<{view.element}{view.space}> to")


def _groups(rank, first, end):
    return [*([dim] for dim in range(first)), list(range(first, end)), *([dim] for dim in range(end, rank))]
