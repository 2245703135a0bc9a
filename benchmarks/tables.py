"""The benchmark's figures as markdown tables, and as a chart."""

import html
import math
from dataclasses import dataclass

from cases import Case

_TOLERANCE = 1e-4
_HEADINGS = {
    "onnx": "Models, through ONNX",
    "torch": "Models, from torch",
    "dynamic": "Dynamic sizes",
    "ops": "Single ops",
    "unseen": "Models that nothing was tuned on",
    "sweep": "Odd shapes",
}
_MODELS = ("onnx", "torch", "dynamic", "unseen")


@dataclass(frozen=True)
class Row:
    case: Case
    ours: str
    times: dict[str, float]
    errors: dict[str, float]
    costs: dict[str, dict]
    floor: float
    limits: list[float]

    def is_right(self, engine: str) -> bool:
        return self.errors.get(engine, math.inf) <= _TOLERANCE

    @property
    def best(self) -> str | None:
        """The fastest stock recipe that gave the right result."""
        return min(filter(self.is_right, self.case.recipes), key=self.times.__getitem__, default=None)

    def time(self, engine: str | None) -> float | None:
        return self.times[engine] if engine == "onnxruntime" or (engine and self.is_right(engine)) else None

    def gain(self, engine: str | None) -> float | None:
        theirs, ours = self.time(engine), self.time(self.ours)
        return theirs / ours if theirs and ours else None


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def _gain(gain: float | None, goal: float) -> str:
    if gain is None:
        return "none"
    text = f"{gain:.2f}x" if gain < 10 else f"{gain:,.0f}x"
    return text if round(gain, 2) >= goal else f"**{text}** (goal {goal:g})"


def _table(header: list[str], lines: list[list[str]]) -> str:
    rule = "|---|" + "--:|" * (len(header) - 1)
    header_line, *body = (f"| {' | '.join(cells)} |" for cells in (header, *lines))
    return "\n".join([header_line, rule, *body])


def _speed(row: Row) -> list[str]:
    ours, (over_onnx, over_best) = row.time(row.ours), row.case.goals
    return [
        row.case.title,
        _number(ours),
        _number(row.time("onnxruntime")),
        _number(row.time("plain")),
        _number(row.time(row.best)) + (f" ({row.best})" if row.best not in (None, "plain") else ""),
        _gain(row.gain("onnxruntime"), over_onnx),
        _gain(row.gain(row.best), over_best),
        _gain(row.gain("plain"), 2 if row.case.group in ("onnx", "torch") else 1),
        f"{ours / row.floor:,.2f}x" if ours and row.floor > 1e-3 else "",
    ]


def _compile(row: Row) -> list[str]:
    costs = [row.costs[engine] for engine in (row.ours, "plain", row.best or "plain")]
    seconds, megabytes = ([cost[key] for cost in costs] for key in ("seconds", "megabytes"))
    return [row.case.title, *(f"{value:.1f}" for value in seconds), *(f"{value:,.0f}" for value in megabytes)]


def markdown(rows: list[Row]) -> str:
    header = ["`fast`", "ONNX Runtime", "Stock, plain", "Stock, best"]
    header += ["Over ONNX Runtime", "Over best", "Over plain", "Of the floor"]
    parts = [
        f"### {heading}\n\n" + _table(["ms", *header], lines)
        for group, heading in _HEADINGS.items()
        if (lines := [_speed(row) for row in rows if row.case.group == group])
    ]
    programs = {row.case.program: row for row in reversed(rows) if row.case.group in _MODELS}
    if programs:
        header = [f"{engine}, {unit}" for unit in ("s", "MB") for engine in ("`fast`", "Plain", "Best")]
        parts.append(
            "### Compiling\n\n" + _table(["", *header], [_compile(row) for row in reversed(programs.values())])
        )
    flop_rate, byte_rate = (max(row.limits[i] for row in rows) / 1e6 for i in range(2))
    error = max(row.errors.get(row.ours, math.inf) for row in rows)
    parts.append(
        f"The floors are at {flop_rate:.0f} GFLOP/s and {byte_rate:.0f} GB/s. "
        f"The largest error of `fast` is {error:.1e} of the largest output."
    )
    return "\n\n".join(parts)


def chart(rows: list[Row]) -> str:
    """Each model's speed as a multiple of ONNX Runtime's."""
    rows = [row for row in rows if row.case.group in _MODELS]
    left, unit, pitch = 220, 300, 34
    colours = {"fast": "#0969da", "stock IREE, best flags": "#8c959f", "stock IREE, plain flags": "#d0d7de"}
    parts, height = [], 56 + pitch * len(rows)
    widest = 1.0
    for number, (label, colour) in enumerate(colours.items()):
        x = (20, 90, 260)[number]
        parts.append(f'<path d="M{x} 10h10v10h-10z" fill="{colour}"/><text x="{x + 14}" y="19">{label}</text>')
    for number, row in enumerate(rows):
        top = 50 + number * pitch
        parts.append(f'<text x="{left - 8}" y="{top + 16}" text-anchor="end">{html.escape(row.case.title)}</text>')
        for bar, (engine, colour) in enumerate(zip((row.ours, row.best, "plain"), colours.values(), strict=True)):
            if milliseconds := row.time(engine):
                speed = row.times["onnxruntime"] / milliseconds
                widest = max(widest, speed)
                parts.append(f'<path d="M{left} {top + bar * 9}h{speed * unit:.0f}v8H{left}z" fill="{colour}"/>')
                if engine == row.ours:
                    parts.append(f'<text x="{left + max(speed, 1) * unit + 5:.0f}" y="{top + 8}">{speed:.2f}x</text>')
    parts.append(f'<path d="M{left + unit} 44V{height - 6}" stroke="#000" stroke-dasharray="3"/>')
    parts.append(f'<text x="{left + unit}" y="39" text-anchor="middle">ONNX Runtime\'s speed</text>')
    size = f'width="{left + widest * unit + 55:.0f}" height="{height}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([start, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
