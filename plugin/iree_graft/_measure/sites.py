"""Traces each dispatched function back to the model."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from iree.compiler import ir

from iree_graft import _fixes, _locations, _walk
from iree_graft._subject import own_pass

_PLUMBING = ("linalg.generic", "linalg.fill", "linalg.index", "linalg.yield", "iree_linalg_ext.yield")


@dataclass
class Site:
    executable: str
    locations: list[str] = field(default_factory=list)  # of its calls
    ops: list[str] = field(default_factory=list)  # what IREE's own dispatch computes


class Sites:
    """Compile with `step` among the rules. `found` then has the functions by the names that the profiler gives."""

    def __init__(self) -> None:
        self.step = own_pass("stream", self.trace)
        self.found: dict[str, Site] = {}

    def trace(self, module: ir.OpView) -> None:
        executables = {op.attributes["sym_name"].value: op for op in _fixes.children(module, "stream.executable")}
        for op in _walk.nested(module.operation):
            if op.name == "stream.cmd.dispatch":
                executable, *_, name = op.attributes["entry_points"][0].value
                if name not in self.found:
                    self.found[name] = Site(executable, ops=_computed(executables.get(executable)))
                places = self.found[name].locations
                places += [place for place in dict.fromkeys(_places(op.location)) if place not in places]


def _places(location: ir.Location) -> Iterator[str]:
    if isinstance(location, ir.FusedLoc):
        for part in location.locations:
            yield from _places(part)
    elif isinstance(location, ir.CallSiteLoc):
        yield from _places(location.callee)
    elif not isinstance(location, ir.UnknownLoc) and (place := _locations.describe(location)):
        yield place


def _computed(executable: ir.Operation | None) -> list[str]:
    """The named ops, and the arithmetic in the generic ones."""
    names: Counter[str] = Counter()
    for op in _walk.nested(executable) if executable else ():
        is_named = op.name.startswith(("linalg.", "iree_linalg_ext."))
        if op.name not in _PLUMBING and (is_named or op.parent.name == "linalg.generic"):
            names[op.name.partition(".")[2]] += 1
    return [name + f" x{number}" * (number > 1) for name, number in names.items()]
