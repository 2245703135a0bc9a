"""One compile's dealings with the cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from iree.compiler import ir
from numpy.typing import NDArray

from iree_graft import _reads
from iree_graft._cache import keys, store
from iree_graft._driver import Plan
from iree_graft._iree_compiler import Session
from iree_graft._onnx import INPUT_NAMES
from iree_graft._report import Report
from iree_graft._scope import Scope


@dataclass
class Outcome:
    """All that a compile gives, apart from the module's bytes."""

    report: Report = field(default_factory=Report)
    declarations: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


class Hit(Exception):
    """Ends a compile whose result is known."""

    def __init__(self, outcome: Outcome, data: NDArray[np.uint8]) -> None:
        self.outcome, self.data = outcome, data


class Lookup:
    """`reads` gathers the files that the compile reads. Both looks raise `Hit`."""

    def __init__(
        self, session: Session, flags: Sequence[str], plan: Plan, reads: dict[Path, _reads.Stamp], wanted: bool
    ) -> None:
        self._plan, self._reads = plan, reads
        self._setting = keys.of_setting(session, flags, plan) if wanted and store.limit() else None
        self._key: str | None = None
        self._is_early = False
        self._beside: object = None  # what the driver holds outside the IR
        self._model: Path | None = None

    def before_reading(self, model: object, sizes: object) -> None:
        if isinstance(model, Path):
            _reads.note(model)
            self._model = model.absolute()
        if self._setting and (found := keys.of_model(model, self._plan, sizes)):
            self._is_early = True
            self._look(found)

    def after_reading(self, module: ir.Operation, outcome: Outcome) -> None:
        self._beside = str(module.attributes.get(INPUT_NAMES)), outcome

    def after_rules(self, scope: Scope) -> None:
        if not (self._setting and keys.is_closed(scope.module)):
            self._key = None
        elif not self._is_early:
            self._look(keys.of_ir(scope, self._beside))

    def _look(self, found: str) -> None:
        self._key = keys.digest(self._setting, found)
        if entry := store.get(self._key):
            (outcome, files), data = entry
            if all(keys.of_file(path) == digest for path, digest in files.items()):
                outcome.report.notes.append("the module came from the cache")
                raise Hit(outcome, data)

    def keep(self, outcome: Outcome, data: NDArray[np.uint8]) -> None:
        if self._key is None:
            return
        reads = self._reads if self._is_early else {}
        files = {path: keys.of_file(path) for path in reads if path != self._model}
        # A file that changed meanwhile may have been hashed as one thing and compiled as another.
        if all(_reads.stamp(path) == stamp for path, stamp in reads.items()) and keys.is_source_unchanged():
            store.put(self._key, (outcome, files), data)
