"""Random chains of views with run-time sizes have NumPy's offset, sizes and strides."""

import harness
import numpy as np
import pytest
from random_views import Writer

KINDS = [Writer.subview, Writer.expand, Writer.collapse] * 3 + [
    Writer.transpose,
    Writer.cast,
    Writer.assume_alignment,
    Writer.rebuild,
]
CHAINS = 90
BATCH = {"cpu": 90, "vulkan": 15}  # the time that lavapipe takes to load a shader grows as the square of its length
SOURCE = np.arange(400, dtype=np.int32)


def wrong_chains(seed, target, op="codegen"):
    batches = [range(first, first + BATCH[target]) for first in range(0, CHAINS, BATCH[target])]
    return {chain for batch in batches for chain in wrong_in(batch, seed * CHAINS + batch[0], target, op)}


def wrong_in(batch, seed, target, op):
    """Each chain reports its offset from the binding, its sizes, its strides, and the element at its offset."""
    writer = Writer(seed)
    words, expected = [], []  # expected: (chain, number, whether the number is data)
    for chain in batch:
        shape = [writer.random.choice([1, 2, 3, 4, 6]) for _ in range(writer.random.randint(0, 3))]
        start = writer.random.randrange(100)
        root = writer.binding("%source", shape, start, plain=writer.random.random() < 0.5)
        view = writer.chain(root, writer.random.randint(1, 7), KINDS)
        base, offset, sizes, strides = writer.metadata(view, op)
        first = int(view.array.flat[0])
        indices = {writer.emit(f"arith.subi {offset}, {writer.metadata(root, op)[1]} : index"): first - start}
        for dim, size in enumerate(view.array.shape):
            indices[sizes[dim]] = size
            if size > 1:  # otherwise NumPy's stride is arbitrary
                indices[strides[dim]] = view.array.strides[dim] // view.array.itemsize
        words += [writer.emit(f"arith.index_cast {index} : index to i32") for index in indices]
        expected += [(chain, number, False) for number in indices.values()]
        scalar = "memref<i32, strided<[], offset: ?>>"
        cast = f"memref.reinterpret_cast {base} to offset: [{offset}], sizes: [], strides: [] : memref<i32> to {scalar}"
        words.append(writer.emit(f"memref.load {writer.emit(cast)}[] : {scalar}"))
        expected.append((chain, first, True))

    output = writer.binding("%output", [len(words)], 0)
    for position, word in enumerate(words):
        writer.emit(f"memref.store {word}, {output.name}[{writer.constant(position)}] : {output.type}", results=0)
    results = harness.run(writer, target, SOURCE, len(words))
    return {
        chain
        for scale, result in zip((2, 3), results, strict=True)
        for (chain, number, is_data), actual in zip(expected, result, strict=True)
        if actual != number * (scale if is_data else 1)
    }


@pytest.mark.parametrize(("seed", "op"), [(0, "codegen"), (2, "memref"), (3, "iree_codegen")])
def test_metadata_is_numpys(seed, op, target):
    assert wrong_chains(seed, target, op) == set()


def test_the_check_sees_a_dropped_offset(target, dropped_offsets):
    assert len(wrong_chains(0, target)) > CHAINS // 2
