"""A Vulkan device's features and limits, as the `#hal.device.target` that IREE compiles for."""

import re
from collections.abc import Iterable, Mapping

from iree_graft._vulkan_query import Limits

# An architecture's name only selects IREE's tiling heuristics for that vendor. Every limit is the device's own.
_ARCHITECTURES = {0x10DE: "sm_80", 0x1002: "rdna3", 0x13B5: "valhall4", 0x5143: "adreno", 0x10005: "llvmpipe"}
# The matrix products that IREE's own code generation knows.
_INTRINSICS = {
    "sm_80": {"f32": "NV_WMMA_F32_16x16x16_F16", "f16": "NV_WMMA_F16_16x16x16_F16"},
    "rdna3": {"f32": "WMMAR3_F32_16x16x16_F16", "f16": "WMMAR3_F16_16x16x16_F16"},
}
_ARITHMETIC, _SHUFFLES = 0x04, 0x30  # of VkSubgroupFeatureFlags


def parse_description(text: str) -> dict[str, str]:
    """The `name: value` and `name=value` entries of what IREE's driver says of a device."""
    found = dict(re.findall(r"^(vendor_id|type): (\S+)", text, re.MULTILINE))
    for line in re.findall(r"^(?:features|subgroup): .*", text, re.MULTILINE):
        found |= dict(re.findall(r"(\w+)=(\w+)", line))
    return found


def device_target(description: Mapping[str, str], limits: Limits) -> str:
    def has(feature: str) -> bool:
        return description[feature] == "yes"

    arch = _ARCHITECTURES.get(int(description["vendor_id"], 16), "generic")
    operations = int(description["operations"], 16)
    features = ["spirv:v1.6", "cap:Shader"]
    if limits.matrices:  # IREE skips the entries that it does not know; our kernels read them
        features += ["cap:CooperativeMatrixKHR", "ext:SPV_KHR_cooperative_matrix"]
        features += [f"matrix:{m.m}x{m.n}x{m.k}:{m.operand}:{m.accumulator}" for m in limits.matrices]
    known = _INTRINSICS.get(arch, {})
    intrinsics = [
        f"<{known[m.accumulator]}>"
        for m in limits.matrices
        if (m.m, m.n, m.k, m.operand) == (16, 16, 16, "f16") and m.accumulator in known
    ]
    entries = {
        "compute": _bits(
            fp64=limits.has_f64,
            fp32=True,
            fp16=has("shaderFloat16"),
            int64=limits.has_i64,
            int32=True,
            int16=limits.has_i16,
            int8=has("shaderInt8"),
        ),
        "storage": _bits(
            b64=limits.has_i64, b32=True, b16=has("storageBuffer16BitAccess"), b8=has("storageBuffer8BitAccess")
        ),
        "subgroup": _bits(shuffle=operations & _SHUFFLES == _SHUFFLES, arithmetic=bool(operations & _ARITHMETIC)),
        "dot": _bits(dp4xi8toi32=has("shaderIntegerDotProduct")),
        **({"mma": _list(intrinsics)} if intrinsics else {}),
        # IREE assumes the smallest choice, but its shaders do not ask for it, so they get the default size.
        "subgroup_size_choices": _list([description["size"]]),
        "max_workgroup_sizes": _list(limits.workgroup_sizes),
        "max_thread_count_per_workgroup": limits.threads,
        "max_workgroup_memory_bytes": limits.workgroup_memory_bytes,
        "max_workgroup_counts": _list(limits.workgroup_counts),
    }
    processor = ",".join(f"{name}={value}" for name, value in entries.items())
    info = f'#iree_gpu.target<arch="{arch}",features="{",".join(features)}",wgp=<{processor}>>'
    executable = f'#hal.executable.target<"vulkan-spirv","vulkan-spirv-fb",{{iree_codegen.target_info={info}}}>'
    return f'#hal.device.target<"vulkan",[{executable}]>'


def _bits(**wanted: bool) -> str:
    return "|".join(name for name, is_set in wanted.items() if is_set) or "none"


def _list(items: Iterable[object]) -> str:
    return f"[{','.join(map(str, items))}]"
