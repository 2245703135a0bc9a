"""`--verify-diagnostics`: holds the diagnostics of a run against the `expected-*` comments of its input."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from iree.compiler import ir

from iree_graft._locations import describe
from iree_graft.errors import UsageError

_COMMENT = re.compile(r"expected-(error|warning|remark|note)(-re)? *(?:@([+-]\d+|above|below|unknown))? *{{(.*)}}\s*$")


@dataclass
class _Expected:
    severity: str
    text: str
    pattern: re.Pattern[str]
    line: int | None  # of the diagnostic; None for one without a place
    written_at: int
    seen: bool = False


class Expectations:
    """What one piece of input expects. With `only_expected`, further diagnostics are no failure."""

    def __init__(self, name: str, source: str, *, only_expected: bool) -> None:
        self._name = name
        self._only_expected = only_expected
        self._unexpected: list[str] = []
        lines = source.split("\n")
        comments = {number: found for number, line in enumerate(lines, 1) if (found := _COMMENT.search(line))}
        self._expected = [
            _Expected(found[1], found[4], self._pattern(found, number), _line(found[3], number, comments), number)
            for number, found in comments.items()
        ]

    @contextmanager
    def listening(self, context: ir.Context) -> Iterator[None]:
        """Takes the context's diagnostics away from the console."""
        with context.attach_diagnostic_handler(self._hear):
            yield

    def failures(self) -> list[str]:
        missing = [e for e in self._expected if not e.seen]
        return self._unexpected + [
            f'{self._name}:{e.written_at}: error: expected {e.severity} "{e.text}" was not produced' for e in missing
        ]

    def _hear(self, diagnostic: ir.Diagnostic) -> bool:
        for part in (diagnostic, *diagnostic.notes):
            severity, place = part.severity.name.lower(), describe(part.location)
            found = re.fullmatch(rf"{re.escape(self._name)}:(\d+):\d+", place)
            line = int(found[1]) if found else None
            fitting = [
                e for e in self._expected if (e.severity, e.line) == (severity, line) and e.pattern.search(part.message)
            ]
            if fitting:
                next((e for e in fitting if not e.seen), fitting[0]).seen = True
            elif not self._only_expected:
                self._unexpected.append(f"{place}: error: unexpected {severity}: {part.message}")
        return True

    def _pattern(self, comment: re.Match[str], number: int) -> re.Pattern[str]:
        # With -re, the parts inside a further {{ }} are regular expressions.
        parts = re.split(r"{{(.*?)}}", comment[4]) if comment[2] else [comment[4]]
        try:
            return re.compile("".join(f"(?:{part})" if i % 2 else re.escape(part) for i, part in enumerate(parts)))
        except re.error as error:
            raise UsageError(f"{self._name}:{number}: invalid regular expression: {error}") from None


def _line(designator: str | None, number: int, comments: dict[int, re.Match[str]]) -> int | None:
    if designator == "unknown":
        return None
    if designator not in ("above", "below"):
        return number + int(designator or 0)
    while number in comments:
        number += 1 if designator == "below" else -1
    return number
