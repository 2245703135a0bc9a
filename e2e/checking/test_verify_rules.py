"""Rules against their patterns: right kernels pass, and each planted fault is caught and shrunk."""

import json
import re
import subprocess

import pytest

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, f32, ops

M, N, K, S = gr.dims("M N K S")
LEAST = 0.2  # an effort that makes one program, with dynamic sizes


@gr.pattern
def doubled(x: Tensor[f32, N]) -> Tensor[f32, N]:
    return x * 2


@gr.pattern
def softmax(x: Tensor[f32, M, N]) -> Tensor[f32, M, N]:
    return ops.softmax(x)


@gr.pattern
def row_sums(x: Tensor[f32, M, N]) -> Tensor[f32, M]:
    return ops.sum(x, 1)


def failure(rule, **options):
    with pytest.raises(gr.VerifyError) as caught:
        gr.verify(rule, **{"target": "cpu", "effort": LEAST} | options)
    (found,) = caught.value.result.failures
    assert found.rule == rule.name and found.problem in str(caught.value)
    return found


def sizes(found):
    return {name: int(size) for name, size in re.findall(r"(\w+)=(\d+)", found.case)}


def test_a_lost_tail(target):
    @gr.kernel
    def whole_tiles(x: Tensor[f32, N], y: Out[f32, N]) -> None:
        for i in gl.parallel(gl.where(N < 16, N, N // 16 * 16)):
            y[i] = 2 * x[i]

    found = failure(doubled.replace_with(whole_tiles), target=target)
    assert "1 of 17 elements never written" in found.problem
    assert sizes(found) == {"N": 17} and "x = [" in found.values


def test_a_write_past_the_end(target):
    @gr.kernel
    def unmasked(x: Tensor[f32, N], y: Out[f32, N]) -> None:
        for tile in gl.grid(gl.cdiv(N, 4)):
            gl.store(y[4 * tile :], 2 * gl.load(x[4 * tile :], 4, masked=True))

    found = failure(doubled.replace_with(unmasked), target=target)
    assert "'unmasked' wrote 3 elements past the end" in found.problem
    assert sizes(found) == {"N": 1}


def test_a_c_kernel_that_writes_before_the_start(tmp_path):
    source = tmp_path / "twice.c"
    source.write_text(
        "void twice(const float* x, float* y, size_t N) { for (long i = -1; i < (long)N; i++) y[i] = 1; }"
    )

    @gr.c_kernel(source)
    def twice(x: Tensor[f32, N], y: Out[f32, N]) -> None: ...

    assert "wrote 1 element before the start" in failure(doubled.replace_with(twice)).problem


def test_a_read_past_the_end_that_is_multiplied_by_zero():
    @gr.kernel
    def reads_on(x: Tensor[f32, N], y: Out[f32, N]) -> None:
        for i in gl.parallel(N):
            y[i] = 2 * x[i] + 0 * x[i + 1]

    assert sizes(failure(doubled.replace_with(reads_on), values=["normal"])) == {"N": 1}


def test_an_overflowing_softmax():
    @gr.kernel
    def without_the_maximum(x: Tensor[f32, M, N], y: Out[f32, M, N]) -> None:
        for i in gl.parallel(M):
            total = 0.0
            for j in range(N):
                total += gl.exp(x[i, j])
            for j in range(N):
                y[i, j] = gl.exp(x[i, j]) / total

    found = failure(softmax.replace_with(without_the_maximum), values=["normal", "large"])
    assert "large values" in found.case and sizes(found)["M"] == 1


@pytest.mark.parametrize("has_barrier", [False, True])
def test_a_missing_barrier(vulkan, has_barrier):
    @gr.kernel
    def shared_sums(x: Tensor[f32, M, N], y: Out[f32, M]) -> None:
        for i in gl.grid(M, threads=128):
            partial, me, total = gl.shared(f32, 128), gl.thread_id(), 0.0
            for j in range(me, N, 128):
                total += x[i, j]
            partial[me] = total
            if has_barrier:
                gl.barrier()
            if me == 0:
                y[i] = sum(partial[t] for t in range(128))

    rule = row_sums.replace_with(shared_sums)
    if has_barrier:
        assert gr.verify(rule, target=vulkan, effort=LEAST).checks[0].cases > 10
    else:
        assert "wrong" in failure(rule, target=vulkan).problem


def test_a_lost_nan():
    @gr.pattern
    def relu(x: Tensor[f32, N]) -> Tensor[f32, N]:
        return ops.maximum(x, 0)

    found = failure(relu.replace_with(lambda x: ops.where(x > 0, x, 0)))
    assert "is 0, not nan" in found.problem and sizes(found) == {"N": 1}


def test_a_fault_that_only_constant_weights_and_an_epilogue_show():
    @gr.pattern
    def product(x: Tensor[f32, M, K], w: Tensor[f32, K, N]) -> Tensor[f32, M, N]:
        return x @ w

    @gr.kernel
    def loops(
        x: Tensor[f32, M, K], w: Tensor[f32, K, N], epilogue: gr.Epilogue, y: Out[f32, M, N], skips: bool
    ) -> None:
        for i, j in gl.parallel(M, N):
            total = 0.0
            for k in range(K):
                total += x[i, k] * w[k, j]
            y[i, j] = total if skips else epilogue(total, i, j)

    rule = product.replace_with(lambda x, w, epilogue: loops(x, w, epilogue, w.is_constant))
    found = failure(rule, effort=0, at={"M": 1, "K": 2, "N": 1})
    assert "constant: w" in found.case and "an epilogue" in found.case


def test_tied_sizes_and_a_fault_at_a_given_size():
    @gr.pattern
    def pooled(x: Tensor[f32, M, N], scale: float) -> Tensor[f32, M, (N - K) // S + 1]:
        return ops.sum_pool(x, [K], S) * scale

    @gr.kernel
    def windows(x: Tensor[f32, M, N], y: Out[f32, M, K], size: int, stride: int, scale: float) -> None:
        for i, j in gl.parallel(M, K):
            y[i, j] = scale * sum(x[i, j * stride + k] for k in range(min(size, 8)))

    rule = pooled.replace_with(lambda x, scale, N, K, S: windows(x, K, S, scale, K=(N - K) // S + 1))
    assert gr.verify(rule, target="cpu", effort=0.4).checks[0].programs == 2
    assert sizes(failure(rule, effort=0, at={"K": 9, "S": 1, "N": 9, "M": 1}))["K"] == 9


def test_a_rule_that_never_matches_does_not_pass():
    rule = doubled.replace_with(lambda x, rw: rw.reject("it is too small"))
    assert "it is too small" in failure(rule).problem
    with pytest.raises(gr.UsageError, match="no pattern has a dim, type or parameter 'Q'"):
        gr.verify(rule, at={"Q": 1})


def test_the_command(tmp_path):
    (tmp_path / "rules.py").write_text("""
import iree_graft as gr
from iree_graft import Tensor, f32

N = gr.dims("N")

@gr.pattern
def doubled(x: Tensor[f32, N]) -> Tensor[f32, N]:
    return x * 2

right = doubled.replace_with(lambda x: x + x, name="right")
wrong = doubled.replace_with(lambda x, N: x + x + (N == 1), name="wrong")
""")
    command = ["graft", "verify", "--rules=rules.py", "--target=cpu", "--effort=0", "--at=N=1", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    right, wrong = json.loads(done.stdout)["checks"]
    assert right["cases"] and not right["failures"]
    assert wrong["failures"][0]["case"].startswith("at N=1,")
