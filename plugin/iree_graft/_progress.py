"""How far a staged compile has come."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from iree_graft import _fixes, _phases
from iree_graft._iree_compiler import Invocation
from iree_graft.errors import UsageError

if TYPE_CHECKING:
    from iree_graft._driver import Plan


class Failed(Exception):
    """IREE failed, and has emitted diagnostics that say why."""


class Progress:
    """Runs IREE's phases, in as few pieces as the steps allow."""

    def __init__(self, invocation: Invocation, plan: "Plan") -> None:
        self.invocation = invocation
        self.plan = plan
        self.at = plan.first

    def advance(self, phase: str) -> None:
        if phase != self.at:
            self.run_to(phase)

    def run_to(self, phase: str) -> None:
        plan = self.plan
        # When IREE resumes among the executable phases it dumps the earlier ones again, with later IR.
        resumed = plan.dump_folder and self.at != plan.first and self.at.startswith("executable")
        scratch = tempfile.mkdtemp() if resumed else ""
        self.invocation.set_dump_folder(scratch or plan.dump_folder)
        with self._linking():
            succeeded = self.invocation.run(self.at, phase, plan.mode)
        if scratch:
            for dump in Path(scratch).iterdir():
                if _phases.position(dump.suffixes[-2][1:]) > _phases.position(self.at):
                    shutil.move(dump, Path(plan.dump_folder, dump.name))
            shutil.rmtree(scratch)
        if not succeeded:
            raise Failed
        self.at = phase

    def _linking(self) -> contextlib.AbstractContextManager[None]:
        if _fixes.LIBRARIES not in self.invocation.module.attributes:
            return contextlib.nullcontext()
        if self.invocation.session.flag("iree-llvmcpu-system-linker-path"):
            raise UsageError("--iree-llvmcpu-system-linker-path would leave out the libraries that C kernels need")
        from iree_graft._outside import system

        return system.linking(self.invocation.module)
