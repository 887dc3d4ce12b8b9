"""What people look at, with returns of any size: figures, the bar and the stopwatch."""

import io
import re
import sys
import time
from functools import partial

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from tqdm import tqdm

from rlcli import console
from rlcli.formatting import figure
from rlcli.loop import display

returns = st.builds(lambda x, power: x * 10.0**power, st.floats(-10, 10), st.integers(-30, 30))


@given(returns.filter(lambda x: abs(x) > 1e-90))
@example(-999_999.7)
@example(-999_999_999.0)
def test_a_figure_is_short_and_keeps_three_digits(value):
    text = figure(value)
    plain = text.translate({44: "", ord("M"): "e6", ord("G"): "e9", ord("T"): "e12"})
    assert float(plain) == pytest.approx(value, rel=5e-3, abs=0)
    assert len(text) <= 9


@pytest.mark.parametrize("value", [-1_766_812.3, -123_456.7, -6.58e-5, 3e40])
def test_the_bar_shows_both_returns_whole_in_80_columns(value, monkeypatch, capsys):
    monkeypatch.setattr(display, "wants_bar", lambda: True)
    bar = lambda dynamic_ncols, **more: tqdm(ncols=79, file=sys.stderr, **more)  # noqa: E731
    monkeypatch.setattr(display, "bar_class", lambda: bar)
    shown = display.Display(123_000_000, 10**9)
    shown.show(123_000_123, value, value)
    shown.close()
    last = capsys.readouterr().err.split("\r")[-1].strip()
    assert last.endswith(f"return {figure(value)}, eval {figure(value)}]")


def test_a_long_wait_counts_its_seconds_and_a_short_one_shows_nothing(monkeypatch):
    monkeypatch.setattr(console, "wants_bar", lambda: True)
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    waiting = partial(console.stopwatch, "Compiling")
    monkeypatch.setattr(console, "_STOPWATCH_DELAY", 600)
    with waiting():
        pass
    assert not screen.getvalue()
    monkeypatch.setattr(console, "_STOPWATCH_DELAY", 0)
    with waiting():
        count = partial(re.search, r"Compiling: \d+ s")
        assert any(count(screen.getvalue()) or time.sleep(0.01) for _ in range(10_000))
    assert not screen.getvalue().rstrip("\r").split("\r")[-1].strip()  # it is wiped
