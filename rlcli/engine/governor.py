"""Runs a compiled step on all its threads or on one, whichever is faster at the time.

That changes while a run lasts: other programs take cores, and a virtual machine's host moves them
apart. A build gives the same bits either way (thread_switch.py), so timing cannot change a result.
"""

import time
from collections.abc import Callable

_SECONDS_TO_JUDGE_BY = 0.005  # within the step
_MIN_STAY_SECONDS, _MAX_STAY_SECONDS = 0.05, 30.0
_SHARE_LOST_TO_TRIALS = 0.01


class Governor:
    """Stays with one way for a while, gives the other a short trial, and keeps the faster."""

    def __init__(
        self,
        launch: Callable[[], object],
        use_threads: Callable[[bool], None],
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._launch, self._use_threads, self._clock = launch, use_threads, clock
        self._begin(threaded=True, stay=_MIN_STAY_SECONDS)

    def __call__(self) -> None:
        start = self._clock()
        self._launch()
        end = self._clock()
        self._spent += end - start
        self._calls += 1
        if end < self._until or self._spent < _SECONDS_TO_JUDGE_BY:
            return
        if self._pace_to_beat is None:
            self._begin(not self._threaded, pace_to_beat=self._spent / self._calls)
        elif (lost := self._spent - self._calls * self._pace_to_beat) > 0:
            stay = max(_MIN_STAY_SECONDS, lost / _SHARE_LOST_TO_TRIALS)
            self._begin(not self._threaded, min(stay, _MAX_STAY_SECONDS))
        else:
            self._begin(self._threaded, _MIN_STAY_SECONDS)

    def _begin(self, threaded: bool, stay: float = 0, pace_to_beat: float | None = None) -> None:
        """A stay of so many seconds, or else a trial against so many seconds a call."""
        self._threaded, self._pace_to_beat = threaded, pace_to_beat
        self._until, self._spent, self._calls = self._clock() + stay, 0.0, 0
        self._use_threads(threaded)
