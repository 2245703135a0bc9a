"""What kernels may ask of the machine that they are compiled for."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from iree.compiler import ir

from iree_graft._iree_compiler import Invocation, Session
from iree_graft._scope import NoMatch

if TYPE_CHECKING:
    from iree_graft._types import DType

_EXECUTABLE_TARGET = re.compile(r"#hal\.executable\.target<.*?>(?=, #hal\.executable\.target<|\]> : !hal\.device)")


@dataclass(frozen=True)
class Target:
    """The limits that the compile's flags promise, which may be below what a device has."""

    kind: Literal["cpu", "vulkan"]
    arch: str  # "x86_64", "aarch64", "sm_80", …
    features: frozenset[str]  # CPU: LLVM's, such as "avx2". Vulkan: "fp16", "int64", "b8", "shuffle", …
    vector_bytes: int
    vector_registers: int
    scratch_bytes: int  # of stack or private memory, for each thread
    max_threads: int  # in a workgroup
    workgroup_memory_bytes: int
    index_bits: int
    subgroup_sizes: tuple[int, ...] = (1,)  # that the device may choose from
    matrix_shape: tuple[int, int, int] | None = None  # M, N and K of cooperative matrices of f16 with sums in f32
    compute_units: int = 1  # how many workgroups it takes to occupy a GPU: an estimate, for choosing tiles only
    has_local_store: bool = False  # whether workgroup memory is faster than a buffer in the cache
    absent: Mapping[str, str] = field(default_factory=dict, hash=False)  # element types, and why they cannot be used
    format: str = ""  # of IREE's executables, such as "embedded-elf-x86_64"
    attribute: str = field(default="", repr=False)  # the `#hal.executable.target`
    device: str = ""  # its name in the module
    is_only_device: bool = True
    alternatives: tuple[str, ...] = field(default=(), repr=False)  # the attributes of that device's other targets

    def has(self, dtype: "DType") -> bool:
        """Whether kernels can use the type. Those of 32 bits or fewer are emulated where the hardware lacks them."""
        return dtype.name not in self.absent

    @property
    def is_gpu(self) -> bool:
        return self.kind == "vulkan"

    def lanes(self, dtype: "DType") -> int:
        """The elements of that type in one vector register."""
        return max(1, self.vector_bytes * 8 // max(8, dtype.bits))


# For code that is the same on every CPU, when the flags name no target.
ANY_CPU = Target(
    kind="cpu",
    arch="",
    features=frozenset(),
    vector_bytes=16,
    vector_registers=16,
    scratch_bytes=0,
    max_threads=1,
    workgroup_memory_bytes=0,
    index_bits=64,
)


def has_hal_phases(session: Session) -> bool:
    """The inline execution models translate executables in one piece, with nowhere for us to stop."""
    return session.flag("iree-execution-model").startswith("async-")


class NoTarget(NoMatch):
    """The flags name no device."""


class SeveralTargets(NoMatch):
    """The device is chosen when the module loads."""

    def __init__(self, targets: Sequence[Target]) -> None:
        super().__init__(f"a kernel needs one target, and the device has {len(targets)}; see iree_graft.by_target")
        self.targets = targets


def affinity(device: str) -> ir.Attribute:
    return ir.Attribute.parse(f"#hal.device.promise<{ir.FlatSymbolRefAttr.get(device)}>")


def targets_of(devices: Mapping[str, Sequence[str]], name: str | None) -> list[Target]:
    """The targets of one of `find_devices`, or of the default device."""
    device = name if name is not None and name in devices else next(iter(devices), "")
    if not (attributes := list(dict.fromkeys(devices.get(device, ())))):
        raise NoTarget("kernels need a target, and the flags name none")
    return [
        replace(
            _parse(text.split('"')[1], text),
            format=text.split('"')[3],
            attribute=text,
            device=device,
            is_only_device=len(devices) == 1,
            alternatives=tuple(other for other in attributes if other != text),
        )
        for text in attributes
    ]


def converted_at_input(session: Session) -> dict[str, str]:
    """The types that the input phase replaces. It would not do so in the buffers of a kernel that is already there."""
    changes = (
        "demote-f64-to-f32",
        "demote-f32-to-f16",
        "demote-i64-to-i32",
        "promote-f16-to-f32",
        "promote-bf16-to-f32",
    )
    found = {
        change.split("-")[1]: f"--iree-input-{change} would change this kernel; run its rule at the input phase"
        for change in changes
        if session.flag(f"iree-input-{change}") == "true"
    }
    return found | ({"u64": found["i64"]} if "i64" in found else {})


def find_devices(session: Session, module: ir.Operation) -> dict[str, list[str]]:
    """Each device's executable targets, as text. The default device comes first.

    IREE assigns devices after rules have run, so let it do that now on a stand-in for the module.
    """
    with ir.Location.unknown():
        stand_in = ir.Module.create()
    for name in ("hal.device.targets", "stream.affinity.default"):
        if name in module.attributes:
            stand_in.operation.attributes[name] = module.attributes[name]
    for op in module.regions[0].blocks[0]:
        if op.operation.name == "util.global" and str(op.attributes["type"]) == "!hal.device":
            op.operation.clone(ip=ir.InsertionPoint(stand_in.body))
    # The real run will repeat any complaint about the flags.
    with Invocation(session, lambda severity, text: None) as invocation:
        if not (invocation.adopt(stand_in.operation) and invocation.run("global-optimization", "flow", "precompile")):
            return {}
    # The bindings have no accessors for HAL attributes.
    devices = {
        op.attributes["sym_name"].value: _EXECUTABLE_TARGET.findall(str(op.attributes["initial_value"]))
        for op in stand_in.body
        if "initial_value" in op.attributes
    }
    attributes = stand_in.operation.attributes
    default = str(attributes["stream.affinity.default"]) if "stream.affinity.default" in attributes else ""
    return dict(sorted(devices.items(), key=lambda item: item[0] not in re.findall(r'@"?([^",>]+)', default)))


def _matrix_shape(text: str) -> tuple[int, int, int] | None:
    """A device's own target lists its shapes. Of IREE's intrinsics, only the WMMA ones are Vulkan's too."""
    listed = re.findall(r"\bmatrix:(\d+)x(\d+)x(\d+):f16:f32\b", text) + re.findall(
        r"WMMA\w*_F32_(16)x(16)x(16)_F16\b", text
    )
    return max(((int(m), int(n), int(k)) for m, n, k in listed if {m, n, k} <= {"8", "16"}), default=None)


def _parse(backend: str, text: str) -> Target:
    def entry(name: str, default: str = "") -> str:
        found = re.search(rf'\b{name} = (?:"([^"]*)"|\[?([\w|]+))', text)
        return (found[1] or found[2] or default) if found else default

    if backend == "llvm-cpu":
        arch = entry("target_triple").partition("-")[0]
        features = frozenset(name[1:] for name in entry("cpu_features").split(",") if name.startswith("+"))
        registers = 16 if arch.startswith(("x86", "i686", "arm", "wasm")) and arch != "arm64" else 32
        stack = int(entry("max_stack_allocation_size", "32768"))
        return Target(
            kind="cpu",
            arch=arch,
            features=features,
            vector_bytes=int(entry("native_vector_size", "16")),
            vector_registers=32 if "avx512f" in features else registers,
            scratch_bytes=stack,
            max_threads=1,
            workgroup_memory_bytes=stack,
            index_bits=64 if "64" in arch else 32,
        )
    if backend == "vulkan-spirv":
        features = frozenset("|".join(map(entry, ("compute", "storage", "subgroup"))).split("|")) - {"", "none"}
        return Target(
            kind="vulkan",
            arch=entry("arch"),
            features=features,
            vector_bytes=16,
            vector_registers=32,
            scratch_bytes=32768,
            max_threads=min(int(entry("max_thread_count_per_workgroup")), int(entry("max_workgroup_sizes"))),
            workgroup_memory_bytes=int(entry("max_workgroup_memory_bytes")),
            index_bits=32,
            subgroup_sizes=tuple(map(int, re.findall(r"subgroup_size_choices = \[(.*?)\]", text)[0].split(","))),
            matrix_shape=_matrix_shape(text) if {"fp16", "b16", "shuffle"} <= features else None,
            has_local_store=not entry("arch").startswith(("llvmpipe", "valhall", "mali")),
            compute_units=int(entry("wgp_count", "4" if entry("arch") == "llvmpipe" else "128")),
            absent={
                name: f"the target '{entry('arch')}' has no {name}; choose another with --iree-vulkan-target"
                for name, feature in (("i64", "int64"), ("u64", "int64"), ("f64", "fp64"))
                if feature not in features
            },
        )
    raise NoMatch(f"kernels run on llvm-cpu and vulkan-spirv, not on {backend}")
