"""`graft devices`."""

import argparse
from collections.abc import Sequence

from iree_graft._devices import devices


def main(arguments: Sequence[str]) -> int:
    description = "List the devices that can run a model, with the iree-compile flags for each."
    argparse.ArgumentParser("graft devices", description=description).parse_args(arguments)
    found = devices()
    for device in found:
        print(f"{device.target}: {device.name}")
        print(f"  run with     --device={device.uri}")
        print(f"  compile with {' '.join(device.flags)}")
    if all(device.target != "vulkan" for device in found):
        print("vulkan: no device; without a GPU, Mesa's lavapipe is one (Debian: mesa-vulkan-drivers)")
    return 0
