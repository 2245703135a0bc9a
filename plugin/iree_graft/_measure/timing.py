"""Times engines in turns, since only ratios from one run hold on a shared machine."""

import time
from collections.abc import Callable, Mapping

from iree_graft.errors import UsageError

SETTLE = 0.15  # seconds; an engine's idle threads spin for a while, and would slow the next


def turns(engines: Mapping[str, Callable[[], object]], rounds: int, seconds: float) -> dict[str, list[float]]:
    """The fastest call in each of an engine's turns, in milliseconds."""
    if rounds < 1 or not 0 <= seconds < float("inf"):
        raise UsageError(f"timing needs at least one round and a finite time, not {rounds} of {seconds} s")
    times: dict[str, list[float]] = {name: [] for name in engines}
    for _ in range(rounds):
        for name, engine in engines.items():
            time.sleep(min(SETTLE, seconds))
            engine()
            calls, end = [], time.perf_counter() + seconds
            while True:
                start = time.perf_counter()
                engine()
                stop = time.perf_counter()
                calls.append(stop - start)
                if stop > end:
                    break
            times[name].append(min(calls) * 1e3)
    return times


def in_turns(engines: Mapping[str, Callable[[], object]], rounds: int = 7, seconds: float = 0.15) -> dict[str, float]:
    """The fastest call of each engine, in milliseconds. Each gets `rounds` turns of about `seconds`."""
    return {name: min(times) for name, times in turns(engines, rounds, seconds).items()}
