"""The `target` fixture, which runs a test on llvm-cpu and on Vulkan, and those for optional tools."""

import functools
import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import validation

import iree_graft as gr

INSTALL = "sudo apt-get install mesa-vulkan-drivers libvulkan1"

# The tools of the environment that runs the tests, whether or not it is activated.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ["GRAFT_CACHE_MB"] = "0"  # every test really compiles

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # in each process that a test starts, the others would spin

VALIDATION = validation.Log() if validation.is_installed() else None


@pytest.fixture(scope="session", autouse=True)
def frugal():
    """Keeps the collector off the imported modules."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def validated():
    """Any test fails if the validation layer found an error while it ran."""
    yield
    if VALIDATION and (errors := VALIDATION.take()):
        pytest.fail(f"{len(errors)} Vulkan validation error(s); the first:\n{errors[0]}", pytrace=False)


def lack(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@functools.cache
def has_vulkan():
    return any(device.target == "vulkan" for device in gr.devices())


@pytest.fixture(scope="session")
def vulkan():
    if not has_vulkan():
        lack(f"no Vulkan device; install Mesa's lavapipe with: {INSTALL}")
    return "vulkan"


@pytest.fixture(params=["cpu", "vulkan"], scope="session")
def target(request):
    return request.getfixturevalue("vulkan") if request.param == "vulkan" else "cpu"


@pytest.fixture
def validation_log(vulkan):
    if VALIDATION is None:
        lack("no Vulkan validation layer; install it with: sudo apt-get install vulkan-validationlayers")
    return VALIDATION


@pytest.fixture(scope="session")
def glslang(vulkan):
    if not shutil.which("glslangValidator"):
        lack("no GLSL compiler; install it with: sudo apt-get install glslang-tools")


@pytest.fixture(scope="session")
def openblas():
    found = subprocess.run(["cc", "-print-file-name=libopenblas.so"], capture_output=True, text=True).stdout
    if not Path(found).is_absolute():
        lack("no OpenBLAS; install it with: sudo apt-get install libopenblas-dev")
