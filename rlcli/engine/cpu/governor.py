"""Runs a compiled step on all its threads or on one, whichever is faster at the time.

That changes while a run lasts: other programs take cores, and a virtual machine's host moves them
apart. A build gives the same bits either way (thread_switch.py), so timing cannot change a result.
"""

import time
from collections.abc import Callable
from functools import partial

_SECONDS_TO_JUDGE_BY = 0.005  # within the step
_SHARE_LOST_TO_TRIALS = 0.01
_SHORT_STAY_SECONDS = 0.05
# A stay ends once it has lasted both, lest a trial that was suspended settle the whole run.
_LONG_STAY_SECONDS, _LONG_STAY_CALLS = 30.0, 1000


class Governor:
    """Stays with one way for a while, gives the other a short trial, and keeps the faster."""

    def __init__(
        self,
        launch: Callable[[], object],
        use_threads: Callable[[bool], None],
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._launch, self._use_threads, self._clock = launch, use_threads, clock
        self._begin(threaded=True, then=self._try_the_other_way, seconds=_SHORT_STAY_SECONDS)

    def __call__(self) -> None:
        start = self._clock()
        self._launch()
        end = self._clock()
        self._spent += end - start
        self._calls += 1
        if end >= self._until and self._spent >= _SECONDS_TO_JUDGE_BY:
            self._then()

    def _try_the_other_way(self) -> None:
        pace = self._spent / self._calls
        self._begin(not self._threaded, then=partial(self._keep_the_faster, pace))

    def _keep_the_faster(self, pace_before: float) -> None:
        lost = self._spent - self._calls * pace_before
        longest = max(_LONG_STAY_SECONDS, _LONG_STAY_CALLS * pace_before)
        stay = min(max(_SHORT_STAY_SECONDS, lost / _SHARE_LOST_TO_TRIALS), longest)
        faster = not self._threaded if lost > 0 else self._threaded
        self._begin(faster, then=self._try_the_other_way, seconds=stay)

    def _begin(self, threaded: bool, then: Callable[[], None], seconds: float = 0) -> None:
        self._threaded, self._then, self._until = threaded, then, self._clock() + seconds
        self._spent, self._calls = 0.0, 0
        self._use_threads(threaded)
