"""The device's own target, and the memory of a module that runs on it."""

import ctypes
import resource
import shlex
import subprocess
import sys

import numpy as np
import pytest
from support import BASELINE, random

import iree_graft as gr
import iree_graft.language as gl
from iree_graft import Out, Tensor, f32

N = gr.dims("N")
LARGE = 17 << 20  # elements: past the 64 MiB that IREE's driver pools
MODEL = """
func.func @step(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = math.sin %x : tensor<?xf32>
  return %y : tensor<?xf32>
}
func.func @twice(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = math.sin %x : tensor<?xf32>
  %z = math.sin %y : tensor<?xf32>
  return %z : tensor<?xf32>
}
func.func @same(%x: tensor<?xf32>) -> tensor<?xf32> { return %x : tensor<?xf32> }
func.func @sum(%x: tensor<?x4xf32>, %start: tensor<4xf32>) -> tensor<4xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<?x4xf32>) outs(%start : tensor<4xf32>) dimensions = [0]
  return %y : tensor<4xf32>
}"""


@gr.kernel
def add_one(x: Tensor[f32, N], y: Out[f32, N]):
    for i in gl.parallel(N):
        y[i] = x[i] + 1


@pytest.fixture(scope="module")
def module(target):
    rule = gr.rewrite(root="math.sin")(lambda op, rw: rw.replace(op, add_one(op.operand)))
    return gr.compile(MODEL, rules=rule, target=target)


def test_results_stay_on_the_device(module):
    x = random(1001)
    first = module.to_device(x)
    second = module.step.on_device(first)
    third = module.step.on_device(second)
    assert (third.shape, third.dtype) == ((1001,), np.float32)
    np.testing.assert_array_equal(module.step(third), x + 1 + 1 + 1)
    np.testing.assert_array_equal(np.from_dlpack(second), x + 1)
    with pytest.raises(gr.SignatureError, match=r"argument 0 is float32\[1001\]"):
        module.sum(third, random(4))


def test_a_device_array_never_changes(module):
    x = gr.empty(8192)
    x[:] = 1
    kept, start = module.same.on_device(x), module.to_device(np.ones(4, np.float32))
    x += 1
    module.same(kept)[:] = 5
    kept.numpy()[:] = 6
    assert (np.asarray(kept) == 1).all()
    for _ in range(2):  # IREE sums into its second argument
        assert module.sum(np.ones((3, 4), np.float32), start).tolist() == [4] * 4


def test_arguments_by_dlpack(module):
    class Foreign:
        __dlpack__, __dlpack_device__ = random(5).__dlpack__, random(5).__dlpack_device__

    np.testing.assert_array_equal(module.step(Foreign()), random(5) + 1)


def test_a_size_of_zero(module):
    assert module.twice(module.step.on_device(np.ones(0, np.float32))).shape == (0,)
    np.testing.assert_array_equal(module.sum(np.ones((0, 4), np.float32), random(4)), random(4))


@pytest.mark.parametrize("target", ["vulkan"], indirect=True)
def test_large_buffers_are_used_again_but_never_while_held(module):
    def page_faults():
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

    x = np.arange(LARGE, dtype=np.float32) % 1000
    given = module.to_device(x)
    held = module.same.on_device(module.step.on_device(given))  # outlives the array whose buffer it has
    module.twice.on_device(given)
    before = page_faults()
    result = module.twice.on_device(given)
    assert page_faults() - before < 30  # on lavapipe a fresh buffer takes a fault for each page, even for huge ones
    assert np.array_equal(result, x + 2) and np.array_equal(held, x + 1)


def test_a_device_closes_with_its_last_result(vulkan, tmp_path):
    gr.compile(MODEL, rules=[], target="vulkan").save(tmp_path / "m.vmfb")
    script = """import time, numpy as np, iree_graft as gr
y = gr.load("m.vmfb", device="vulkan").same(np.arange(4, dtype="f4"))[1:]
assert y.tolist() == [1, 2, 3]
y = gr.load("m.vmfb", device="vulkan").same.on_device(y.base)
assert y.numpy().tolist() == [0, 1, 2, 3]
del y
start = time.process_time()
time.sleep(0.3)
assert time.process_time() - start < 0.01  # on lavapipe an open device takes a whole core"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_an_exception_may_outlive_its_device(vulkan, tmp_path):
    gr.compile(MODEL, rules=[], target="vulkan").save(tmp_path / "m.vmfb")
    script = """import gc, numpy as np, iree_graft as gr
from unittest import mock
def fail(where, error, act):
    def interrupt(*buffers):
        del buffers
        raise error
    module = gr.load("m.vmfb", device="vulkan")
    try:
        with mock.patch(f"iree_graft.{where}", interrupt):
            act(module, np.ones(4, "f4"))
    except (KeyboardInterrupt, gr.DeviceError) as caught:
        cycle = caught
        print("caught")
for error in (KeyboardInterrupt, RuntimeError):
    fail("_function.result_at", error, lambda module, x: module.same(x))
    gc.collect()
fail("_iree_runtime.Device._copy", KeyboardInterrupt, lambda module, x: module.to_device(x).numpy())
gc.collect()"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True, text=True)
    assert done.stdout.split() == ["caught"] * 3


def test_the_target_is_the_devices_unless_flags_name_one(vulkan):
    @gr.kernel
    def limits(y: Out[gr.i32, 2]):
        for _ in gl.parallel(1):
            y[0], y[1] = gl.target().workgroup_memory_bytes, gl.target().max_threads

    memory, threads = limits.run(target="vulkan")
    assert f"max_thread_count_per_workgroup={threads},max_workgroup_memory_bytes={memory}," in gr.devices()[1].flags[0]
    assert limits.run(target="vulkan", flags=BASELINE).tolist() == [16384, 128]
    if gr.devices()[1].name.startswith("llvmpipe"):  # as IREE's own table has it
        assert limits.run(target="vulkan", flags=["--iree-vulkan-target=llvmpipe"]).tolist() == [memory, threads]


def test_graft_devices_checks_each_device_and_its_flags_fit_a_shell(vulkan):
    lines = subprocess.run(["graft", "devices"], capture_output=True, text=True, check=True).stdout.splitlines()
    flags = [tuple(shlex.split(line)[2:]) for line in lines if line.startswith("  compile with")]
    assert flags == [device.flags for device in gr.devices()]
    assert sum(line.split()[:2] == ["self-check", "passed"] for line in lines) == len(flags)


@pytest.mark.parametrize("flags", [[], BASELINE], ids=["device", "baseline"])
def test_a_grafted_module_has_valid_shaders_with_no_excuse(validation_log, flags):
    rule = gr.rewrite(root="math.sin")(lambda op, rw: rw.replace(op, add_one(op.operand)))
    gr.compile(MODEL, rules=rule, target="vulkan", flags=flags).step(random(5))
    assert validation_log.take(excused=None) == []


def test_the_validation_layer_is_heard(validation_log):
    loader, instance = ctypes.CDLL("libvulkan.so.1"), ctypes.c_void_p()
    request = (ctypes.c_uint64 * 8)(1)  # an empty VkInstanceCreateInfo
    assert loader.vkCreateInstance(request, None, ctypes.byref(instance)) == 0
    device, untagged = ctypes.c_void_p(), (ctypes.c_uint64 * 64)()
    loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(ctypes.c_uint32(1)), ctypes.byref(device))
    loader.vkGetPhysicalDeviceFeatures2(device, untagged)
    loader.vkDestroyInstance(instance, None)
    assert any("sType" in error for error in validation_log.take())
