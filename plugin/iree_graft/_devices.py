"""The devices of this machine, and the flags that compile for them."""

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


def target_flags(target: str, device: str | None = None) -> tuple[str, ...]:
    """The iree-compile flags behind `compile(target=..., device=...)`."""
    if target not in TARGET_FLAGS:
        raise UsageError(f"the target is {' or '.join(map(repr, TARGET_FLAGS))}, not {target!r}")
    return TARGET_FLAGS[target]


def devices() -> list[DeviceInfo]:
    """The CPU, then each Vulkan device."""
    from iree_graft._iree_runtime import list_devices

    found = [DeviceInfo("cpu", "local-task", "this machine's processor", TARGET_FLAGS["cpu"])]
    for device in list_devices("vulkan"):
        flags = (*TARGET_FLAGS["vulkan"], *["--iree-vulkan-target=llvmpipe"] * device["name"].startswith("llvmpipe"))
        found.append(DeviceInfo("vulkan", f"vulkan://{device['path']}", device["name"], flags))
    return found
