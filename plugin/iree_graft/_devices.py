"""The devices of this machine, and the flags that compile for them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from iree_graft.errors import UsageError

TARGET_FLAGS = {
    "cpu": (
        "--iree-hal-target-device=local",
        "--iree-hal-local-target-device-backends=llvm-cpu",
        "--iree-llvmcpu-target-cpu=host",
    ),
    "vulkan": ("--iree-hal-target-device=vulkan",),
}


@dataclass(frozen=True)
class DeviceInfo:
    target: str  # for `compile(target=...)`
    uri: str  # for `load(device=...)` and iree-run-module's --device
    name: str
    flags: tuple[str, ...]  # for iree-compile


def target_flags(target: str, device: str | None = None, flags: Sequence[str] = ()) -> tuple[str, ...]:
    """The iree-compile flags behind `compile(target=..., device=..., flags=...)`.

    A Vulkan device is asked for its limits, unless there is none or `flags` describe a target themselves.
    """
    if target not in TARGET_FLAGS:
        raise UsageError(f"the target is {' or '.join(map(repr, TARGET_FLAGS))}, not {target!r}")
    if target == "vulkan" and not any(flag.lstrip("-").startswith("iree-vulkan-") for flag in flags):
        for ordinal, found in enumerate(_vulkan_devices()):
            if (device or "vulkan").partition("?")[0] in ("vulkan", "vulkan://", f"vulkan://{ordinal}", found.uri):
                return found.flags
    return TARGET_FLAGS[target]


def devices() -> list[DeviceInfo]:
    """The CPU, then each Vulkan device."""
    return [DeviceInfo("cpu", "local-task", "this machine's processor", TARGET_FLAGS["cpu"]), *_vulkan_devices()]


@functools.cache
def _vulkan_devices() -> tuple[DeviceInfo, ...]:
    from iree_graft import _iree_runtime, _vulkan_query, _vulkan_target

    found = []
    for device in _iree_runtime.list_devices("vulkan"):
        text = _iree_runtime.describe_device("vulkan", device["device_id"])
        if "feature_tier[vulkan-1.3]: supported" in text:  # IREE opens no other
            description = _vulkan_target.parse_description(text)
            limits = _vulkan_query.query(device["device_id"] - 1, description["cooperativeMatrix"] == "yes")
            # Without a name, here the default one, IREE takes the text up to the first "=" for it.
            flag = f"--iree-hal-target-device=__device_0={_vulkan_target.device_target(description, limits)}"
            found.append(DeviceInfo("vulkan", f"vulkan://{device['path']}", device["name"], (flag,)))
    return tuple(found)
