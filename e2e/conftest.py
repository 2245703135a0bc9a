"""The `target` fixture, which runs a test on llvm-cpu and on Vulkan."""

import functools
import os
import sys
from pathlib import Path

import pytest

import iree_graft as gr

INSTALL = "sudo apt-get install mesa-vulkan-drivers libvulkan1"

# The tools of the environment that runs the tests, whether or not it is activated.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@functools.cache
def has_vulkan():
    return any(device.target == "vulkan" for device in gr.devices())


@pytest.fixture(scope="session")
def vulkan():
    if not has_vulkan():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"no Vulkan device; install Mesa's lavapipe with: {INSTALL}")
    return "vulkan"


@pytest.fixture(params=["cpu", "vulkan"], scope="session")
def target(request):
    return request.getfixturevalue("vulkan") if request.param == "vulkan" else "cpu"
