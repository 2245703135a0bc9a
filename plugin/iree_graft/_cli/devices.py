"""`graft devices`."""

import argparse
import shlex
from collections.abc import Sequence

from iree_graft._devices import DeviceInfo, devices
from iree_graft.errors import GraftError


def main(arguments: Sequence[str]) -> int:
    description = "List the devices that can run a model, with the iree-compile flags for each, and check them."
    parser = argparse.ArgumentParser("graft devices", description=description)
    parser.add_argument("--no-check", action="store_true", help="compile and run nothing")
    options = parser.parse_args(arguments)
    found, passed = devices(), True
    for device in found:
        print(f"{device.target}: {device.name}")
        print(f"  run with     --device={device.uri}")
        print(f"  compile with {shlex.join(device.flags)}", flush=True)
        passed &= options.no_check or _check(device)
    if all(device.target != "vulkan" for device in found):
        print("vulkan: no device; without a GPU, Mesa's lavapipe is one (Debian: mesa-vulkan-drivers)")
    return int(not passed)


def _check(device: DeviceInfo) -> bool:
    from iree_graft._self_check import check

    try:
        findings = check(device)
    except GraftError as error:
        print(f"  self-check   FAILED: {str(error).splitlines()[0]}")
        return False
    print(f"  self-check   {'FAILED: wrong ' + ', '.join(findings.wrong) if findings.wrong else 'passed'}")
    if findings.loop_limit is not None:
        print(
            f"  warning      the driver ends a thread's loops after {findings.loop_limit:,} iterations, with no error"
        )
    return not findings.wrong
