"""What the language does not have is an error at the user's line."""

import numpy as np
import pytest
from support import BASELINE, marked_line

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, f32

N, UNUSED = gr.dims("N UNUSED")
X, Y = Tensor[f32, N], Out[f32, N]
OUTSIDE = [0.0]
CASES = []


def fails(message, target="cpu"):
    return lambda function: CASES.append(pytest.param(function, message, target, id=function.__name__))


@fails("do not support `try`")
def statement(x: X, y: Y):
    try:  # here
        y[0] = 1
    finally:
        y[1] = 1


@fails("do not support `{1, 2}`")
def expression(x: X, y: Y):
    y[0] = len({1, 2})  # here


@fails("'missing' is not defined")
def undefined(x: X, y: Y):
    for i in gl.parallel(N):
        y[i] = missing  # noqa: F821  # here


@fails("read-only")
def writes_an_input(x: X, y: Y):
    x[0] = 1  # here


@fails("index 16 is out of range for an axis of 16")
def out_of_range(x: X, y: Y):
    y[0] = x[N]  # here


@fails("an index must be an integer")
def float_index(x: X, y: Y):
    y[0] = x[x[0]]  # here


@fails("2 indices are too many")
def too_many_indices(x: X, y: Y):
    y[0] = x[0, 0]  # here


@fails("not on whole arrays")
def array_arithmetic(x: X, y: Y):
    y[0] = x + 1  # here


@fails("iterations of gl.parallel and gl.grid are independent")
def races_on_a_variable(x: X, y: Y):
    total = 0.0
    for i in gl.parallel(N):
        total += x[i]  # here
        y[i] = total


@fails("one gl.parallel or gl.grid loop")
def second_stage(x: X, y: Y):
    for i in gl.parallel(N):
        y[i] = x[i]
    for i in gl.parallel(N):  # here
        y[i] += y[0]


@fails("written outside")
def stores_after_the_grid(x: X, y: Y):
    for i in gl.parallel(N):
        y[i] = x[i]
    y[0] = 0  # here


@fails("written before")
def stores_before_the_grid(x: X, y: Y):
    y[0] = 0
    for i in gl.parallel(N):  # here
        y[i] = x[i]


@fails("read or written before")
def reads_a_result_before_the_grid(x: X, y: Y):
    first = y[0]
    for i in gl.parallel(N):  # here
        y[i] = first


@fails("which of several named lists")
def chooses_a_list(x: X, y: Y):
    positive, negative = [0.0], [0.0]
    bucket = positive if x[0] > 0 else negative  # here
    bucket[0] += x[0]


@fails("which of several named lists")
def swaps_lists(x: X, y: Y):
    a, b = [0.0], [1.0]
    if x[0] > 0:
        a[0] += 1
        a, b = b, a
    y[0] = b[0]  # here


def count_a_call():
    OUTSIDE[0] += 1


@fails("may depend on sizes and scalar arguments only")
def grid_from_data(x: X, y: Y):
    for i in gl.grid(int(x[0])):  # here
        y[i] = 0


@fails("no value on every path")
def set_on_one_path(x: X, y: Y):
    if x[0] > 0:
        value = 1
    y[0] = value  # here


@fails("set only inside a run-time loop")
def set_in_a_loop(x: X, y: Y):
    for i in range(N):
        value = x[i]
    y[0] = value  # here


@fails("`break` cannot leave a loop under a run-time condition")
def breaks(x: X, y: Y):
    for i in range(N):
        if x[i] > 0:  # here
            break


@fails("gl.unroll")
def indexes_a_list_at_run_time(x: X, y: Y):
    for i in range(2):
        y[i] = [1, 2][i]  # here


@fails("cannot grow or shrink")
def appends(x: X, y: Y):
    values = []
    for i in range(N):  # here
        values.append(x[i])


@fails("only the kernel's own lists")
def assigns_a_global(x: X, y: Y):
    for i in range(N):
        OUTSIDE[0] += x[i]  # here


@fails("use gl.where")
def branches_on_a_vector(x: X, y: Y):
    if gl.load(x, 4) > 0:  # here
        y[0] = 1


@fails("does not fit with a vector")
def mixes_widths(x: X, y: Y):
    gl.store(y, gl.load(x, 4) + gl.load(x, 8))  # here


@fails("pass masked=True")
def reads_past_the_end(x: X, y: Y):
    gl.store(y, gl.load(x[12:], 8))  # here


@fails("300 does not fit in i8")
def overflowing_literal(x: X, y: Y):
    y[0] = gr.i8(x[0]) + 300  # here


@fails("UNUSED is not in the kernel's signature")
def foreign_size(x: X, y: Y):
    y[0] = UNUSED  # here


@fails("65536 times at most")
def unrolls_forever(x: X, y: Y):
    while True:  # here
        pass


@fails("recursion must end at compile time")
def recurses(x: X, y: Y):
    def down(value):
        return down(value - 1) if value > 0 else value  # here

    y[0] = down(x[0])


@fails("bytes of scratch memory")
def too_much_scratch(x: X, y: Y):
    gl.scratch(f32, 1 << 20)  # here


@fails("from 1 to 1 threads")
def threads_on_a_cpu(x: X, y: Y):
    for i in gl.grid(N, threads=32):  # here
        y[i] = 0


@fails("4000000 bytes of workgroup memory, and the target has", "vulkan")
def too_much_shared(x: X, y: Y):
    gl.shared(f32, 1_000_000)  # here


@fails("does not promise", "vulkan")
def subgroups_on_the_default_target(x: X, y: Y):
    for i in gl.grid(N):
        y[i] = gl.subgroup_sum(x[i])  # here


@fails("needs gl.grid", "vulkan")
def barrier_in_parallel(x: X, y: Y):
    for _ in gl.parallel(N):
        gl.barrier()  # here


@fails("returns nothing")
def returns_a_value(x: X, y: Y):
    return x[0]  # here


@fails("ZeroDivisionError")
def python_fails(x: X, y: Y):
    y[0] = 1 // (N - 16)  # here


@pytest.mark.parametrize(("function", "message", "target"), CASES)
def test_error_names_the_line(function, message, target):
    with pytest.raises(gr.KernelError) as caught:
        gr.kernel(function).run(np.zeros(16, np.float32), target=target, flags=BASELINE * (target == "vulkan"))
    assert str(caught.value).startswith(marked_line(function) + ":")
    assert message in str(caught.value)


def test_error_in_a_helper_names_its_caller():
    def helper(array):
        return array[99]  # here

    def outer(x: X, y: Y):
        y[0] = helper(x)  # here

    with pytest.raises(gr.KernelError, match=f"(?s){marked_line(helper)}:.*called from {marked_line(outer)}"):
        gr.kernel(outer).run(np.zeros(16, np.float32))


def test_a_helper_with_hidden_effects():
    def counts(x: X, y: Y):
        for _ in range(N):
            count_a_call()

    with pytest.raises(gr.KernelError, match="only the kernel's own lists"):
        gr.kernel(counts).run(np.zeros(16, np.float32))


def test_bad_signatures():
    def unannotated(x, y: Y): ...
    def no_result(x: X): ...

    with pytest.raises(gr.KernelError, match="annotate 'x'"):
        gr.kernel(unannotated)
    with pytest.raises(gr.KernelError, match="needs an Out or InOut"):
        gr.kernel(no_result)
    with pytest.raises(TypeError, match="starts with an element type"):
        Tensor[np.float32, N]
