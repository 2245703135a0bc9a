"""A kernel's name must lead to the user's function, whatever else has that name."""

import subprocess

import numpy as np
import pytest

import iree_graft as gr
from iree_graft import Out, Tensor, f32

X = np.zeros(1, np.float32)


def source(path, name, value, extra=""):
    path.write_text(f"{extra}\nvoid {name}(const float* x, float* y) {{ y[0] = {value}; }}")
    return path


def library(path, name, value, *flags):
    command = ["cc", "-shared", "-fPIC", "-w", *flags, source(path.with_suffix(".c"), name, value), "-o", path]
    subprocess.run(command, check=True)
    return path


def declare(file, symbol):
    @gr.c_kernel(file, symbol=symbol)
    def kernel(x: Tensor[f32, 1], y: Out[f32, 1]): ...

    return kernel


def test_the_c_library_does_not_stand_in(tmp_path):
    with pytest.raises(gr.KernelError, match="there is no function 'tanh'"):
        declare(source(tmp_path / "k.c", "other", 1), "tanh").run(X)
    with pytest.raises(gr.KernelError, match="the C library has a 'tanh' too"):
        declare(library(tmp_path / "libk.so", "tanh", 1), "tanh").run(X)


def test_two_libraries_with_one_name(tmp_path):
    first, second = (declare(library(tmp_path / f"lib{n}.so", "f", n), "f") for n in (1, 2))
    both = gr.rewrite(root="math.sin")(lambda op, rw: rw.replace(op, second(first(op.operand))))
    text = "func.func @f(%x: T) -> T { %y = math.sin %x : T return %y : T }".replace("T", "tensor<1xf32>")
    with pytest.raises(gr.KernelError, match=r"lib1\.so and .*lib2\.so define 'f'"):
        gr.compile(text, rules=both)


def test_a_soname_that_leads_nowhere(tmp_path):
    with pytest.raises(gr.KernelError, match=r"SONAME, libv\.so\.1"):
        declare(library(tmp_path / "libv.so", "f", 1, "-Wl,-soname,libv.so.1"), "f").run(X)


def test_constructors_run(tmp_path):
    setup = "static volatile float ready; __attribute__((constructor)) static void setup(void) { ready = 7; }"
    assert declare(source(tmp_path / "k.so.c", "f", "ready", setup), "f").run(X) == 7
