"""Times engines in turns, since only ratios from one run hold on a shared machine."""

import time
from collections.abc import Callable, Mapping

SETTLE = 0.15  # seconds; an engine's idle threads spin for a while, and would slow the next


def in_turns(engines: Mapping[str, Callable[[], object]], rounds: int = 7, seconds: float = 0.15) -> dict[str, float]:
    """The fastest call of each engine, in milliseconds. Each gets `rounds` turns of about `seconds`."""
    best = dict.fromkeys(engines, float("inf"))
    for _ in range(rounds):
        for name, engine in engines.items():
            time.sleep(SETTLE)
            engine()
            end = time.perf_counter() + seconds
            while True:
                start = time.perf_counter()
                engine()
                stop = time.perf_counter()
                best[name] = min(best[name], (stop - start) * 1e3)
                if stop > end:
                    break
    return best
