"""Runs a compiled step on all its threads or on one, whichever is faster at the time.

That changes while a run lasts: other programs take cores, and a virtual machine's host moves them
apart. Both ways are bit-identical (thread_switch.py), so timing cannot change a result.
"""

import time
from collections.abc import Callable

_MIN_SAMPLE_SECONDS = 0.005  # within the step, before it is judged
_FRACTION_LOST_TO_TRIALS = 0.01
_MIN_SECONDS_BETWEEN_TRIALS = 0.05
# The next trial is due once both have passed, so one that was suspended cannot settle the run.
_MAX_SECONDS_BETWEEN_TRIALS, _MAX_CALLS_BETWEEN_TRIALS = 30.0, 1000


class Governor:
    """Runs one way for a while, gives the other a short trial, and keeps the faster."""

    def __init__(
        self,
        launch: Callable[[], object],
        use_threads: Callable[[bool], None],
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._launch, self._use_threads, self._clock = launch, use_threads, clock
        self._begin(threaded=True, seconds=_MIN_SECONDS_BETWEEN_TRIALS)

    def __call__(self) -> None:
        start = self._clock()
        self._launch()
        end = self._clock()
        self._spent += end - start
        self._calls += 1
        if end < self._until or self._spent < _MIN_SAMPLE_SECONDS:
            return
        if self._to_beat is None:
            self._begin(not self._threaded, to_beat=self._spent / self._calls)
        else:
            lost = self._spent - self._calls * self._to_beat
            longest = max(_MAX_SECONDS_BETWEEN_TRIALS, _MAX_CALLS_BETWEEN_TRIALS * self._to_beat)
            seconds = max(_MIN_SECONDS_BETWEEN_TRIALS, lost / _FRACTION_LOST_TO_TRIALS)
            self._begin(not self._threaded if lost > 0 else self._threaded, min(seconds, longest))

    def _begin(self, threaded: bool, seconds: float = 0, to_beat: float | None = None) -> None:
        """Switch for `seconds`, or for a trial against the other way's seconds per call."""
        self._threaded, self._until, self._to_beat = threaded, self._clock() + seconds, to_beat
        self._spent, self._calls = 0.0, 0
        self._use_threads(threaded)
