"""Lets a package's `__init__` export names without importing their modules."""

import importlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

# When the package was first imported. Source that has changed since may not be the code that runs.
IMPORTED_AT = time.time_ns()


def export_lazily(namespace: dict[str, Any], homes: Mapping[str, str], packages: Sequence[str] = ()) -> None:
    """`homes` maps a module under `iree_graft` to its exported names, separated by spaces."""
    home_of = {name: home for home, names in homes.items() for name in names.split()}

    def load(name: str) -> Any:
        if name in packages:
            return importlib.import_module(f"{namespace['__name__']}.{name}")
        if name not in home_of:
            raise AttributeError(f"module '{namespace['__name__']}' has no attribute '{name}'")
        namespace[name] = getattr(importlib.import_module(f"iree_graft.{home_of[name]}"), name)
        return namespace[name]

    namespace.update(__getattr__=load, __all__=sorted(home_of), __dir__=lambda: sorted([*home_of, *packages]))
