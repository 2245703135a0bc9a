"""`profile`: the time in each dispatch, from the events that IREE's runtime records.

Its Python bindings cannot record them, so the module runs in `iree-benchmark-module`.
"""

import json
import os
import subprocess
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from iree_graft._iree_runtime import tool
from iree_graft._loading import RuleSpec, load_rules
from iree_graft._measure.sites import Site, Sites
from iree_graft._measure.timing import in_turns
from iree_graft._module import Module
from iree_graft._report import Report, some
from iree_graft._subject import Inputs, Subject
from iree_graft.errors import DeviceError

_FEWEST_CALLS, _MOST_CALLS = 4, 30


class _Event(NamedTuple):
    name: str
    start: float  # milliseconds
    end: float


@dataclass(frozen=True)
class Dispatch:
    """One dispatched function, with all its calls in one call of the model."""

    name: str
    kernel: str | None  # None for IREE's own
    rule: str | None
    calls: int
    milliseconds: float
    ops: list[str]
    locations: list[str]


@dataclass(frozen=True)
class Profile:
    """`dispatches` has the slowest first. `milliseconds` is the fastest whole call, with the host's work."""

    report: Report
    target: str
    milliseconds: float
    dispatches: list[Dispatch]

    def to_json(self) -> str:
        own = asdict(self)
        return json.dumps(own.pop("report") | {"profile": own}, indent=2) + "\n"

    def __str__(self) -> str:
        return self.table()

    def table(self, rows: int | None = 12, places: int | None = 2) -> str:
        inside = sum(dispatch.milliseconds for dispatch in self.dispatches)
        total = max(self.milliseconds, inside)

        def row(milliseconds: float, calls: object, by: str, text: str) -> str:
            return f"{milliseconds:9.3f} {milliseconds / total:6.1%} {calls:>6}  {by:<5}  {text}"

        grafted = sum(dispatch.milliseconds for dispatch in self.dispatches if dispatch.kernel)
        lines = [f"{total:.3f} ms a call on {self.target}, {grafted / total:.0%} of it in grafted kernels"]
        lines.append(f"{'ms':>9} {'share':>6} {'calls':>6}  {'by':<5}  dispatch")
        for one in self.dispatches[:rows]:
            title = one.name + f", from the rule {one.rule}" * bool(one.rule)
            lines.append(row(one.milliseconds, one.calls, "graft" if one.kernel else "IREE", title))
            details = [", ".join(one.ops), f"at {some(one.locations, places)}" * bool(one.locations)]
            lines += [f"{'':34}{detail}" for detail in details if detail]
        if rest := self.dispatches[len(self.dispatches[:rows]) :]:
            lines.append(row(sum(d.milliseconds for d in rest), sum(d.calls for d in rest), "", f"{len(rest)} more"))
        return "\n".join([*lines, row(total - inside, "", "", "between dispatches: copies, allocation, the host")])


def profile(
    model: Any,
    *,
    rules: RuleSpec = "fast",
    inputs: Inputs = None,
    function: str | None = None,
    seconds: float = 1.0,
    **options: Any,
) -> Profile:
    """Compile the model, call it for about `seconds`, and time each dispatch. The rest is as for `bench`."""
    subject, sites = Subject(model, inputs, function, **options), Sites()
    module = subject.compile([*load_rules(rules), sites.step])
    milliseconds = in_turns({"": subject.engine(module)}, 1, 0)[""]
    calls = round(min(max(seconds * 1e3 / milliseconds, _FEWEST_CALLS), _MOST_CALLS))
    events = _record(subject, module, calls)
    if each := len(events) // calls:  # the parts and the whole all come from the fastest call
        starts = range(0, each * (calls - 1), each)
        period, first = min((events[at + each].start - events[at].start, at) for at in starts)
        milliseconds, events = period, events[first : first + each]
    shares = _shares(events)
    kernels = {kernel.executable: kernel.name for kernel in module.report.kernels}
    rule_at = {place: rule.name for rule in module.report.rules for place in rule.locations}
    dispatches = []
    for name, number in Counter(event.name for event in events).items():
        site = sites.found.get(name, Site(name))
        kernel = kernels.get(site.executable)
        rule = next((rule_at[place] for place in site.locations if kernel and place in rule_at), None)
        dispatches.append(Dispatch(name, kernel, rule, number, shares[name], site.ops, site.locations))
    return Profile(module.report, subject.target, milliseconds, sorted(dispatches, key=lambda d: -d.milliseconds))


def _shares(events: Sequence[_Event]) -> dict[str, float]:
    """The time in each function. Dispatches that run at once share that time, so the parts add up."""
    shares = dict.fromkeys((event.name for event in events), 0.0)
    running: Counter[str] = Counter()
    last = 0.0
    edges = [edge for name, start, end in events if end > start for edge in ((start, 1, name), (end, -1, name))]
    for moment, change, name in sorted(edges):
        for other, number in running.items():
            shares[other] += (moment - last) * number / running.total()
        running[name] += change
        running, last = +running, moment
    return shares


def _record(subject: Subject, module: Module, calls: int) -> list[_Event]:
    """The dispatches of that many calls, in order."""
    function, options = subject.entry(module), subject.options
    device = options.get("device") or subject.target
    device = "local-task" if device == "cpu" else device
    family = "host-execution" if device.startswith("local") else "dispatch-events"
    archives, plugins = options.get("parameters") or {}, options.get("plugins", ())
    archives = archives if isinstance(archives, Mapping) else {"model": archives}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        module.save(folder / "module.vmfb")
        inputs = []
        assert function.signature is not None  # only a module that stock IREE compiled has none
        values = function.signature.check(tuple(subject.arguments(module)))
        for position, (entry, value) in enumerate(zip(function.signature.inputs, values, strict=True)):
            if isinstance(value, np.ndarray):
                value.tofile(file := folder / f"{position}.bin")
                element = {"index": "i64"}.get(entry.element, entry.element.replace("complex<", "c").rstrip(">"))
                inputs.append(f"{'x'.join([*map(str, value.shape), element])}=@{file}")
            else:
                inputs.append(repr(int(value) if isinstance(value, bool) else value))
        _run(
            "iree-benchmark-module",
            f"--module={folder / 'module.vmfb'}",
            f"--device={device}",
            f"--function={function.name}",
            *(f"--input={text}" for text in inputs),
            *(f"--parameters={scope}={path}" for scope, path in archives.items()),
            *(f"--executable_plugin={p}" for p in ([plugins] if isinstance(plugins, str | os.PathLike) else plugins)),
            f"--benchmark_min_time={calls}x",
            f"--device_profiling_mode={family},executable-metadata",
            f"--device_profiling_output={folder / 'events'}",
        )
        rows = _run("iree-profile", "dispatch", "--format=jsonl", "--dispatch_events", str(folder / "events"))
    events = [row for row in map(json.loads, rows.splitlines()) if row["type"].endswith("dispatch_event")]
    start, end = (f"{edge}_{'host_time_ns' if family == 'host-execution' else 'tick'}" for edge in ("start", "end"))
    if not (ticks := sum(event[end] - event[start] for event in events)):
        return []
    tick = sum(event.get("duration_ns", 0) for event in events) / ticks / 1e6
    if not tick:
        raise DeviceError(f"the device '{device}' does not say how fast its clock runs, so it cannot be profiled")
    events.sort(key=lambda event: event[start])
    return [_Event(event["key"], event[start] * tick, event[end] * tick) for event in events]


def _run(name: str, *arguments: str) -> str:
    done = subprocess.run([tool(name), *arguments], capture_output=True, text=True, check=False)
    if done.returncode:
        raise DeviceError(f"{name} could not profile the model: {done.stderr.strip() or done.stdout.strip()}")
    return done.stdout
