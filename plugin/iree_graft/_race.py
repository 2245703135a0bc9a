"""Whether a function's calls run on the CPU's workers, or on the calling thread.

Waking the workers and waiting for them costs 15 to 40 µs. Whether they earn that back depends on the kernels and the
machine, so a short function tries both ways in its first calls.
"""

_TURNS = 9
_SHORT = 200e-6  # seconds
_HOPELESS = 4  # times as slow


class Race:
    def __init__(self) -> None:
        self.is_on = True
        self.is_inline = False
        self._times: list[float] = []
        self._to_beat = 0.0

    def note(self, seconds: float) -> None:
        """The time of a call that ran as `is_inline` said."""
        self._times.append(seconds)
        is_lost = self.is_inline and len(self._times) > 1 and min(self._times) > _HOPELESS * self._to_beat
        if len(self._times) < _TURNS and not is_lost:
            return
        typical, self._times = sorted(self._times)[len(self._times) // 2], []
        if self.is_inline:
            self.is_on, self.is_inline = False, typical < self._to_beat
        else:
            self.is_on = self.is_inline = typical < _SHORT
            self._to_beat = typical
