"""Everything but rules that we do between IREE's phases, in one table.

IREE stops at a phase only if a hook there is wanted, and a hook's code is imported only then.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

from iree.compiler import ir

from iree_graft import _fixes
from iree_graft._apply import Printing
from iree_graft._onnx import INPUT_NAMES
from iree_graft._phases import PHASES, position
from iree_graft._progress import Progress
from iree_graft._scope import Scope
from iree_graft._target import has_hal_phases

_FIRST = "first"  # whichever phase the compile starts from


class Job:
    """One module's compile, as hooks see it."""

    def __init__(self, progress: Progress, scope: Scope, declarations: dict[str, str] | None) -> None:
        self.progress = progress
        self.scope = scope
        self.module = scope.module
        self.is_for_python = declarations is not None
        self.declarations = {} if declarations is None else declarations
        self.input_names = [name.value for name in self.module.attributes.get(INPUT_NAMES, ())]
        if INPUT_NAMES in self.module.attributes:
            del self.module.attributes[INPUT_NAMES]
        self.came_with_executables = any("executable" in op.operation.name for op in self.module.regions[0].blocks[0])

    @property
    def is_grafted(self) -> bool:
        """If not, the output must stay stock IREE's, unless that is wrong."""
        return bool(self.scope.executables or self.scope.callbacks)

    @functools.cached_property
    def has_hal_phases(self) -> bool:
        return has_hal_phases(self.progress.invocation.session)

    @functools.cached_property
    def names_vulkan(self) -> bool:
        """Whether the flags or the module name a Vulkan device. That is quicker than having IREE assign them."""
        globals_ = _fixes.children(self.module, "util.global")
        devices = (op for op in globals_ if str(op.attributes["type"]) == "!hal.device")
        texts = [
            *(flag for flag in self.progress.invocation.session.flags() if flag.startswith("--iree-hal-target-")),
            str(self.module.attributes.get("hal.device.targets", "")),
            *(str(op.attributes.get("initial_value", "")) for op in devices),
        ]
        return any("vulkan" in text for text in texts)


class Hook(NamedTuple):
    phase: str  # that it follows
    is_wanted: Callable[[Job], bool]  # asked before IREE has run that phase
    run: Callable[[Job], None]


def _on_job(name: str) -> Callable[[Any], None]:
    home, _, function = name.rpartition(".")
    return lambda argument: getattr(importlib.import_module(f"iree_graft.{home}"), function)(argument)


def _on_module(name: str) -> Callable[[Job], None]:
    return lambda job: _on_job(name)(job.module)


def _asks_for(attribute: str) -> Callable[[Job], bool]:
    return lambda job: attribute in job.module.attributes


def _is_for_vulkan(job: Job) -> bool:
    return job.names_vulkan and job.has_hal_phases


def _is_grafted_for_vulkan(job: Job) -> bool:
    return job.is_grafted and _is_for_vulkan(job)


def _needs_declarations(job: Job) -> bool:
    return job.is_grafted or job.is_for_python


def _needs_offsets(job: Job) -> bool:
    """Whether there may be kernels that are not IREE's own. Passes and pipelines can make them too."""
    changed = bool(job.scope.executables) or any(entry.matches for entry in job.scope.report.rules)
    return (job.came_with_executables or changed or job.progress.plan.flatten_all) and job.has_hal_phases


def _can_set_aside(job: Job) -> bool:
    """Whether nobody looks at the module before the stream phase is done."""
    plan, between = job.progress.plan, PHASES[position("input") + 1 : position("stream") + 1]
    is_watched = (
        plan.dump_folder or plan.printing != Printing() or any(plan.phase_of(step) in between for step in plan.steps)
    )
    return (
        bool(job.scope.executables)
        and not is_watched
        and plan.mode == "std"
        and position(plan.last) >= position("stream")
    )


_HOOKS = (
    Hook(_FIRST, _needs_offsets, _on_module("_offsets.protect")),
    Hook("input", _needs_declarations, _on_job("_reflection.declare")),
    Hook("input", _can_set_aside, _on_job("_set_aside.take_out")),
    Hook("preprocessing", _is_for_vulkan, _on_job("_mends.attention.mend")),
    Hook("flow", _asks_for(_fixes.SHADERS), _on_module("_outside.shader_executable.copy_slices")),
    Hook("flow", _asks_for(_fixes.TIES), _on_module("_ties.protect_ties")),
    Hook("flow", _asks_for(_fixes.CHECKS), _on_module("_checks.gather")),
    Hook("stream", lambda job: _fixes.STAND_IN in job.scope.cache, _on_job("_set_aside.put_back")),
    Hook("stream", _asks_for(_fixes.LOOPS), _on_module("_loop_state.keep")),
    Hook("stream", _needs_declarations, _on_job("_reflection.describe_arguments")),
    Hook("stream", _is_for_vulkan, _on_job("_mends.replay.mend")),
    Hook("executable-sources", _asks_for(_fixes.TARGETS), _on_module("_placement.empty_idle_variants")),
    Hook("executable-configurations", _is_for_vulkan, _on_job("_mends.words.find")),
    Hook("executable-configurations", _is_for_vulkan, _on_job("_mends.reductions.mend")),
    Hook("executable-configurations", _is_for_vulkan, _on_job("_mends.slices.mend")),
    Hook("executable-configurations", _is_for_vulkan, _on_job("_mends.narrow.mend")),
    Hook("executable-configurations", _is_for_vulkan, _on_job("_mends.halves.mend")),
    Hook("executable-configurations", _is_for_vulkan, _on_job("_mends.races.mend")),
    Hook("executable-configurations", _needs_offsets, _on_job("_offsets.finalize_job")),
    Hook("executable-configurations", _asks_for(_fixes.LIBRARIES), _on_module("_outside.system.retarget")),
    Hook("executable-configurations", _is_for_vulkan, _on_job("_mends.fallback.mend")),  # last: it runs the next phase
    Hook("executable-targets", _asks_for(_fixes.TARGETS), _on_module("_placement.keep_unlinked")),
    Hook("executable-targets", _asks_for(_fixes.SHADERS), _on_module("_outside.shader_executable.pad_variants")),
    Hook("executable-targets", _is_grafted_for_vulkan, _on_module("_spirv_version.complete")),
    Hook("hal", _asks_for(_fixes.WORDS), _on_job("_mends.words.mend")),
    Hook("hal", _is_grafted_for_vulkan, _on_module("_empty_sizes.allow")),
    Hook("hal", _is_grafted_for_vulkan, _on_module("_reuse.keep_large_buffers")),
)


def run_after(phase: str, job: Job) -> None:
    for hook in _HOOKS:
        if phase == (job.progress.plan.first if hook.phase == _FIRST else hook.phase) and hook.is_wanted(job):
            job.progress.advance(phase)
            with job.module.context, ir.Location.unknown():
                hook.run(job)
