"""The tuned level: vectors, scratch memory, threads, workgroup memory and subgroups."""

import numpy as np
import pytest
from support import assert_close, random, rich_flags

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, f32, i32
from iree_graft.language._arrays import Array

M, N = gr.dims("M N")


@pytest.mark.parametrize("columns", [3, 8, 29])
def test_vectors_with_masked_tails(target, columns):
    @gr.kernel
    def softmax(x: Tensor[f32, M, N], y: Out[f32, M, N]):
        lanes = gl.target().lanes(f32)
        for i in gl.parallel(M):
            top = gl.full(lanes, -np.inf)
            for j in range(0, N, lanes):
                top = max(top, gl.load(x[i, j:], lanes, masked=True, fill=-np.inf))
            peak, total = gl.reduce_max(top), 0.0
            for j in range(0, N, lanes):
                total += gl.exp(gl.load(x[i, j:], lanes, masked=True, fill=-np.inf) - peak)
            for j in range(0, N, lanes):
                value = gl.exp(gl.load(x[i, j:], lanes, masked=True) - peak) / gl.reduce_sum(total)
                gl.store(y[i, j:], value, masked=True)

    x = random(11, columns) * 30
    weights = np.exp(x - x.max(1, keepdims=True))
    assert_close(softmax.run(x, target=target), weights / weights.sum(1, keepdims=True))


def test_lanes_and_strided_vectors(target):
    @gr.kernel
    def lanes(x: Tensor[i32, 7, 14], y: Out[i32, 5, 7]):
        column, stepped = gl.load(x[:, 2], 7), gl.load(x[1, ::-2], 7)
        gl.store(y[0], column * gl.iota(7))
        gl.store(y[1, ::-1], stepped)
        gl.store(y[2], gl.where(column > stepped, column, 0))
        gl.store(y[3], gl.vector([column[6 - lane] for lane in range(column.width)]))
        totals = [gl.reduce_sum(column), gl.reduce_min(column), gl.reduce_sum(column > 0), gl.reduce_max(column > 999)]
        gl.store(y[4], gl.full(7, -1, i32))
        gl.store(y[4, :3], gl.vector(totals), masked=True)

    x = random(7, 14, dtype=np.int8).astype(np.int32)
    column, stepped = x[:, 2], x[1, ::-2]
    totals = [column.sum(), column.min(), (column > 0).sum(), -1, -1, -1, -1]
    expected = [column * np.arange(7), stepped[::-1], np.where(column > stepped, column, 0), column[::-1], totals]
    np.testing.assert_array_equal(lanes.run(x, target=target), expected)


@pytest.mark.parametrize("dtype", [f32, gr.f16, gr.bf16, gr.i8], ids=str)
def test_scratch_memory(target, dtype):
    @gr.kernel
    def sort_rows(x: Tensor[dtype, M, 9], y: Out[dtype, M, 9]):
        for i in gl.parallel(M):
            row = gl.scratch(dtype, 9)
            for j in range(9):
                at = j
                while at > 0 and row[at - 1] > x[i, j]:
                    row[at] = row[at - 1]
                    at -= 1
                row[at] = x[i, j]
            gl.store(y[i], gl.load(row, 9))

    x = random(150, 9, dtype=dtype.numpy)
    np.testing.assert_array_equal(sort_rows.run(x, target=target).astype(float), np.sort(x.astype(float)))


@pytest.mark.parametrize("dtype", [f32, gr.f16, gr.i8], ids=str)
def test_threads_share_workgroup_memory(target, dtype):
    @gr.kernel
    def row_max(x: Tensor[dtype, M, N], y: Out[dtype, M]):
        threads = min(64, gl.target().max_threads)
        for i in gl.grid(M, threads=threads):
            partial, me = gl.shared(dtype, threads), gl.thread_id()
            best = x[i, 0]
            for j in range(me, N, threads):
                best = max(best, x[i, j])
            partial[me] = best
            half = threads // 2
            while half:
                gl.barrier()
                if me < half:
                    partial[me] = max(partial[me], partial[me + half])
                half //= 2
            if me == 0:
                y[i] = partial[0]

    x = random(9, 100, dtype=dtype.numpy)
    np.testing.assert_array_equal(row_max.run(x, target=target), x.max(1))


def test_subgroups(target):
    @gr.kernel
    def collective(x: Tensor[f32, 64], y: Out[f32, 7, 64]):
        threads = min(64, gl.target().max_threads)
        for block in gl.grid(64 // threads, threads=threads):
            i, size = block * threads + gl.thread_id(), gl.subgroup_size()
            y[0, i], y[1, i], y[2, i] = size, gl.lane_id(), block * gl.subgroup_count() + gl.subgroup_id()
            y[3, i], y[4, i] = gl.subgroup_sum(x[i]), gl.subgroup_max(x[i])
            y[5, i] = gl.subgroup_min(i32(x[i] * 100))
            y[6, i] = gl.shuffle(x[i], (gl.lane_id() + 1) % size)

    x = random(64)
    y = collective.run(x, target=target, flags=rich_flags(target))
    size = int(y[0, 0])
    groups = x.reshape(-1, size)
    assert size == 1 if target == "cpu" else size >= 4
    np.testing.assert_array_equal(y[1:3], np.divmod(np.arange(64), size)[::-1])
    reduced = [groups.sum(1), groups.max(1), (groups * 100).astype(np.int32).min(1)]
    assert_close(y[3:6], np.repeat(reduced, size, axis=1))
    np.testing.assert_array_equal(y[6], np.roll(groups, -1, axis=1).ravel())


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--iree-llvmcpu-target-triple=x86_64-linux-gnu", "--iree-llvmcpu-target-cpu=haswell"], ("x86_64", 8, 16)),
        (["--iree-llvmcpu-target-triple=x86_64-linux-gnu", "--iree-llvmcpu-target-cpu=znver4"], ("x86_64", 16, 32)),
        (["--iree-llvmcpu-target-triple=aarch64-linux-gnu", "--iree-llvmcpu-target-cpu=generic"], ("aarch64", 4, 32)),
    ],
)
def test_the_target_is_the_flags_not_this_machine(flags, expected):
    seen = []

    @gr.rewrite(root="arith.negf")
    def ask(op, rw):
        seen.append((rw.target.arch, rw.target.lanes(f32), rw.target.vector_registers))

    gr.compile("func.func @f(%x: f32) -> f32 { %y = arith.negf %x : f32 return %y : f32 }", rules=ask, flags=flags)
    assert seen == [expected]


def test_strided_views(target):
    @gr.kernel
    def views(x: Tensor[f32, 400], step: gr.index, y: Out[f32, 3, 19]):
        rows, same = Array.strided(x, 5, (3, 19), (step, 1)), Array.strided(x, step, (3, 19), (2, 0))
        for i, j in gl.parallel(3, 19):
            y[i, j] = rows[i, j] + same[i, j]

    @gr.kernel
    def vectors(x: Tensor[f32, 400], step: gr.index, y: Out[f32, 3, 8]):
        for row, stride in enumerate([1, 0, step]):
            gl.store(y[row], gl.load(Array.strided(x, 5, (step - 15,), (stride,))[1:], 8, masked=True, fill=-1))

    x = random(400)
    assert_close(views.run(x, 21, target=target), x[5:68].reshape(3, 21)[:, :19] + x[21:27:2, None])
    expected = [[x[5 + stride * lane] for lane in range(1, 6)] + [-1] * 3 for stride in (1, 0, 21)]
    assert_close(vectors.run(x, 21, target=target), expected)


def test_a_loop_may_assign_what_a_variable_holds(target):
    @gr.kernel
    def flags(x: Tensor[f32, 3, 8], y: Out[i32, 2]):
        state, seen, counts = (), False, [0, 0]
        for row in x:
            state, seen = (), False
            counts = [counts[0] + gl.reduce_max(gl.load(row, 8) > 0), counts[1] + gl.reduce_min(gl.load(row, 8) > 0)]
        y[0], y[1] = counts[0] + len(state), counts[1] + seen

    x = np.array([[1] * 8, [0] * 7 + [1], [0] * 8], np.float32)
    assert flags.run(x, target=target).tolist() == [2, 1]
