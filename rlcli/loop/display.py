"""Progress on screen: a bar on a terminal, and an occasional plain line anywhere else."""

import time
from contextlib import suppress

from rlcli.console import bar_class, say, wants_bar
from rlcli.formatting import figure

_BAR_SECONDS, _LINE_SECONDS = 0.2, 10.0
# With short numbers and without the elapsed time, so that both returns fit 80 columns.
_BAR = "{percentage:3.0f}%|{bar}| {n_fmt} [{remaining} left, {rate_noinv_fmt}{postfix}]"


class Display:
    def __init__(self, steps: int, budget: int) -> None:
        self._budget, self._steps, self._time = budget, steps, time.monotonic()
        self._bar = None
        if wants_bar():
            self._bar = bar_class()(
                total=budget,
                initial=steps,
                unit=" steps",
                unit_scale=True,
                mininterval=0,
                miniters=0,
                dynamic_ncols=True,
                bar_format=_BAR,
            )
        self._interval = _LINE_SECONDS if self._bar is None else _BAR_SECONDS
        self.due = self._time + self._interval

    def show(self, steps: int, recent_return: float | None, eval_return: float | None) -> None:
        now, returns = time.monotonic(), {"return": recent_return, "eval": eval_return}
        note = ", ".join(f"{name} {figure(x)}" for name, x in returns.items() if x is not None)
        if self._bar is not None:
            with suppress(OSError):
                self._bar.set_postfix_str(note, refresh=False)
                self._bar.update(steps - self._steps)
        elif steps > self._steps:
            rate = (steps - self._steps) / (now - self._time)
            say(f"step {steps:,} of {self._budget:,}  {rate:,.0f} steps/s  {note}".rstrip())
        self._steps, self._time, self.due = steps, now, now + self._interval

    def close(self) -> None:
        if self._bar is not None:
            with suppress(OSError):
                self._bar.close()
