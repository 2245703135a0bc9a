"""Refuses an IREE that we were not written for: its private names, ops and plugin ABI change with each release."""

import importlib
from typing import Literal

from iree_graft.errors import UsageError

SUPPORTED = "3.14"


def require(part: Literal["compiler", "runtime"]) -> None:
    """Check the installed `iree-base-compiler` or `iree-base-runtime`."""
    try:
        found = importlib.import_module("iree.compiler.version" if part == "compiler" else "iree._runtime_libs.version")
    except ImportError:
        version = ""
    else:
        version = found.VERSION
    if not version.startswith(f"{SUPPORTED}."):
        has = f"version {version}" if version else "no release"
        raise UsageError(
            f"iree-graft needs IREE {SUPPORTED}, and this environment has {has} of its {part}; "
            f"run: pip install 'iree-base-{part}=={SUPPORTED}.*'"
        )
