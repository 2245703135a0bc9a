"""Random kernels that copy between random views agree with NumPy, flattened and as stock IREE compiles them."""

import math

import harness
import numpy as np
import pytest
from random_views import View, Writer, row_major

STOCK_KINDS = [Writer.subview, Writer.subview, Writer.expand, Writer.collapse]
ALL_KINDS = [*STOCK_KINDS, Writer.transpose, Writer.cast, Writer.assume_alignment, Writer.rebuild]
COPIES = {"cpu": 40, "vulkan": 14}  # lavapipe is slow to load a long shader
REGION = 128  # elements of the output that one copy may write
PADDING = 99


class Kernel(Writer):
    """Each copy reads a vector from a view of the source and writes it to a view of the output.

    With `stock`, it uses only what IREE compiles right by itself on the target.
    """

    def __init__(self, seed, target, dtype, *, stock):
        super().__init__(seed)
        self.is_cpu, self.stock = target == "cpu", stock
        self.source = np.arange(1, 2 * REGION, dtype=np.int64).astype(dtype)
        self.element = f"i{8 * self.source.itemsize}"
        self.expected = np.full((2, COPIES[target] * REGION), harness.FILL, dtype)
        self.padding = self.emit(f"arith.constant {PADDING} : {self.element}")
        for copy in range(COPIES[target]):
            rank = self.random.randint(1, 3) if self.is_cpu else 1
            shape = [self.random.randint(1 if self.is_cpu else 2, 4) for _ in range(rank)]
            sources = np.stack([self.source * dtype(2), self.source * dtype(3)])
            vector, values = self.read(self.view("%source", self.random.randrange(REGION - 1)), shape, sources)
            if self.random.random() < 0.3:
                vector = self.through_scratch(vector, shape)
            self.write(self.view("%output", copy * REGION + self.random.randrange(3)), vector, values)

    def view(self, binding, start):
        shape = [self.random.randint(2, 5) for _ in range(self.random.randint(0, 3))]
        root = self.binding(binding, shape, start, element=self.element, element_bytes=self.source.itemsize)
        if self.stock:
            return self.chain(root, self.random.randint(0, 2), STOCK_KINDS if self.is_cpu else [Writer.subview])
        return self.chain(self.rebuild(root), self.random.randint(0, 3), ALL_KINDS)

    def vector_type(self, shape, element=None):
        return f"vector<{''.join(f'{size}x' for size in shape)}{element or self.element}>"

    def at(self, view, indices):
        return f"{view.name}[{', '.join(map(self.index, indices))}]"

    def mask(self, shape):
        limits = [self.random.randint(1, size) for size in shape]
        mask = np.zeros(shape, bool)
        mask[tuple(map(slice, limits))] = True
        return self.emit(
            f"vector.create_mask {', '.join(map(self.unknown, limits))} : {self.vector_type(shape, 'i1')}"
        ), mask

    def choose(self, view, shape):
        """How to move a vector of this shape."""
        array, rank = view.array, len(shape)
        kinds = ["scalars"]
        if rank <= array.ndim and (self.is_cpu or not self.stock):
            kinds += ["transfer"] * 3
            fits = all(a <= b for a, b in zip(shape, array.shape[-rank:], strict=True))
            if fits and view.strides[-1] == 1 and (rank == 1 or not self.stock):
                kinds += ["vector", "masked"] * 2
        return self.random.choice(kinds)

    def lanes(self, view, start, dims, shape):
        """The position in the tensor of each lane, or -1 where it is out of bounds."""
        positions = np.full(shape, -1)
        for lane in np.ndindex(*shape):
            index = list(start)
            for dim, step in zip(dims, lane, strict=True):
                if dim is not None:
                    index[dim] += step
            if all(i < size for i, size in zip(index, view.array.shape, strict=True)):
                positions[lane] = view.array[tuple(index)]
        return positions

    def plan_transfer(self, view, shape, *, may_broadcast):
        """The operand with its indices, what follows it, and the lanes."""
        array = view.array
        dims = self.random.sample(range(array.ndim), len(shape))
        if self.stock:  # stock IREE checks the wrong bounds for a permuted transfer
            dims = list(range(array.ndim)[-len(shape) :])
        elif may_broadcast and len(shape) > 1 and self.random.random() < 0.3:
            dims[self.random.randrange(len(dims))] = None
        start = [self.random.choice([0, self.random.randrange(size)]) for size in array.shape]
        positions = self.lanes(view, start, dims, shape)
        inside = [
            dim is None or (start[dim] + size <= array.shape[dim] and self.random.random() < 0.7)
            for dim, size in zip(dims, shape, strict=True)
        ]
        operand = ""
        # A mask has the memref's order of dimensions, and no broadcast ones.
        order = sorted((i for i, dim in enumerate(dims) if dim is not None), key=dims.__getitem__)
        if self.random.random() < 0.4:
            name, mask = self.mask([shape[i] for i in order])
            for lane in np.ndindex(*shape):
                positions[lane] = positions[lane] if mask[tuple(lane[i] for i in order)] else -1
            operand = f", {name}"
        inputs = ", ".join(f"d{dim}" for dim in range(array.ndim))
        results = ", ".join("0" if dim is None else f"d{dim}" for dim in dims)
        attributes = f"in_bounds = {str(inside).lower()}, permutation_map = affine_map<({inputs}) -> ({results})>"
        return self.at(view, start), f"{operand} {{{attributes}}}", positions

    def plan_rows(self, view, shape):
        extents = [1] * (view.array.ndim - len(shape)) + list(shape)
        start = [self.random.randint(0, size - n) for size, n in zip(view.array.shape, extents, strict=True)]
        return self.at(view, start), self.lanes(view, start, range(view.array.ndim)[-len(shape) :], shape)

    def read(self, view, shape, sources):
        kind, type_ = self.choose(view, shape), self.vector_type(shape)
        vector = self.emit(f"vector.broadcast {self.padding} : {self.element} to {type_}")
        if kind == "transfer":
            at, rest, positions = self.plan_transfer(view, shape, may_broadcast=True)
            vector = self.emit(f"vector.transfer_read {at}, {self.padding}{rest} : {view.type}, {type_}")
        elif kind == "vector":
            at, positions = self.plan_rows(view, shape)
            vector = self.emit(f"vector.load {at} : {view.type}, {type_}")
        elif kind == "masked":
            (at, positions), (name, mask) = self.plan_rows(view, shape), self.mask(shape)
            types = f"{view.type}, {self.vector_type(shape, 'i1')}, {type_} into {type_}"
            vector = self.emit(f"vector.maskedload {at}, {name}, {vector} : {types}")
            positions[~mask] = -1
        else:
            positions = np.full(shape, -1)
            for lane in list(np.ndindex(*shape))[:6]:
                index = tuple(map(self.random.randrange, view.array.shape))
                value = self.emit(f"memref.load {self.at(view, index)} : {view.type}")
                vector = self.emit(f"vector.insert {value}, {vector} {list(lane)} : {self.element} into {type_}")
                positions[lane] = view.array[index]
        return vector, np.where(positions < 0, PADDING, sources[:, positions])

    def write(self, view, vector, values):
        shape = values.shape[1:]
        kind, type_ = self.choose(view, shape), self.vector_type(shape)
        if kind == "transfer":
            at, rest, positions = self.plan_transfer(view, shape, may_broadcast=False)
            self.emit(f"vector.transfer_write {vector}, {at}{rest} : {type_}, {view.type}", results=0)
        elif kind == "vector":
            at, positions = self.plan_rows(view, shape)
            self.emit(f"vector.store {vector}, {at} : {view.type}, {type_}", results=0)
        elif kind == "masked":
            (at, positions), (name, mask) = self.plan_rows(view, shape), self.mask(shape)
            types = f"{view.type}, {self.vector_type(shape, 'i1')}, {type_}"
            self.emit(f"vector.maskedstore {at}, {name}, {vector} : {types}", results=0)
            positions[~mask] = -1
        else:
            return self.write_scalars(view, vector, values)
        self.expected[:, positions[positions >= 0]] = values[:, positions >= 0]

    def write_scalars(self, view, vector, values):
        shape = values.shape[1:]
        for lane in list(np.ndindex(*shape))[:6]:
            index = tuple(map(self.random.randrange, view.array.shape))
            value = self.emit(f"vector.extract {vector}{list(lane)} : {self.element} from {self.vector_type(shape)}")
            if self.element == "i32" and self.random.random() < 0.3 and (self.is_cpu or not self.stock):
                self.emit(f"memref.atomic_rmw addi {value}, {self.at(view, index)} : (i32, {view.type}) -> i32")
                self.expected[:, view.array[index]] += values[:, *lane]
            else:
                self.emit(f"memref.store {value}, {self.at(view, index)} : {view.type}", results=0)
                self.expected[:, view.array[index]] = values[:, *lane]

    def through_scratch(self, vector, shape):
        """Stores the vector in the second row of an allocation whose rows are not aligned, and loads it again."""
        sizes = [4, *(size + 1 for size in shape)]
        space = "" if self.is_cpu else ", #gpu.address_space<workgroup>"
        scratch = View("", np.empty(math.prod(sizes)), sizes, row_major(sizes), 0, self.element, space, plain=True)
        name = self.emit(f"memref.{'alloca' if self.is_cpu else 'alloc'}() : {scratch.type}")
        at = f"{name}[{', '.join(map(self.unknown, [1] + [0] * len(shape)))}]"
        again = f"{name}[{', '.join(map(self.unknown, [1] + [0] * len(shape)))}]"
        inside, type_ = f"{{in_bounds = {str([True] * len(shape)).lower()}}}", self.vector_type(shape)
        self.emit(f"vector.transfer_write {vector}, {at} {inside} : {type_}, {scratch.type}", results=0)
        return self.emit(f"vector.transfer_read {again}, {self.padding} {inside} : {scratch.type}, {type_}")

    def run(self, target, **options):
        return harness.run(self, target, self.source, self.expected.shape[1], **options)


@pytest.mark.parametrize("seed", range(2))
def test_flattened_and_not_agree(seed, target):
    kernel = Kernel(seed, target, np.int32, stock=True)
    np.testing.assert_array_equal(kernel.run(target, flatten=False), kernel.expected)
    np.testing.assert_array_equal(kernel.run(target, flatten=True), kernel.expected)


@pytest.mark.parametrize(("seed", "dtype"), [(2, np.int32), (3, np.int32), (4, np.int16), (5, np.int8)])
def test_kernels_on_the_codegen_op(seed, dtype, target):
    kernel = Kernel(seed, target, dtype, stock=False)
    np.testing.assert_array_equal(kernel.run(target), kernel.expected)


@pytest.mark.parametrize("stock", [True, False])
def test_the_check_sees_a_dropped_offset(stock, target, dropped_offsets):
    kernel = Kernel(0, target, np.int32, stock=stock)
    assert not np.array_equal(kernel.run(target, flatten=stock), kernel.expected)
