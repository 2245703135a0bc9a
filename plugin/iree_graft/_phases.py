"""IREE's compilation phases, by the names that `--compile-to` takes."""

from iree_graft.errors import UsageError

PHASES = (
    "start",
    "input",
    "abi",
    "preprocessing",
    "global-optimization",
    "dispatch-creation",
    "flow",
    "stream",
    "executable-sources",
    "executable-configurations",
    "executable-targets",
    "hal",
    "vm",
    "end",
)


def position(phase: str) -> int:
    if phase not in PHASES:
        raise UsageError(f"'{phase}' is not a phase; the phases are {', '.join(PHASES)}")
    return PHASES.index(phase)
