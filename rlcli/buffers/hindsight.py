"""Hindsight replay (Andrychowicz et al. 2017): a step is judged by a goal that it later led to."""

from typing import TYPE_CHECKING, Literal

import numpy as np

from rlcli.buffers.replay import CONTINUED, OPEN, TERMINATED, Replay
from rlcli.spaces import ACHIEVED, DESIRED, Arrays

if TYPE_CHECKING:
    from rlcli.envs.goals import GoalJudge

Goals = Literal["future", "final"]


class EpisodeIndex:
    """Finds a slot's successors in constant time, once its episode has ended.

    It follows from the buffer's links alone, so a checkpoint need not hold it.
    """

    def __init__(self, replay: Replay) -> None:
        self._replay, self._known, self._listed = replay, 0, 0
        self.remaining = np.zeros(replay.capacity, np.int32)  # later slots in the episode
        self._entry = np.zeros(replay.capacity, np.uint32)
        # A ring of episodes' slots, in time order. While a slot is held, at most one buffer of
        # older slots and one of newer slots are listed after it.
        self._list = np.zeros(2 * replay.capacity, np.uint32)

    def later(self, slots: np.ndarray, steps: np.ndarray) -> np.ndarray:
        entries: np.ndarray = self._entry[slots] + steps.astype(np.int64)
        return np.asarray(self._list[entries % len(self._list)])

    def catch_up(self) -> None:
        replay = self._replay
        new = np.arange(max(self._known, replay.oldest), replay.present)
        slots, self._known = new % replay.capacity, replay.present
        self.remaining[slots] = 0
        is_last = (replay.arrays["status"][slots] == OPEN) & (replay.arrays["behind"][slots] != 0)
        if is_last.any():
            self._add_episodes(new[is_last])

    def _add_episodes(self, positions: np.ndarray) -> None:
        """Walk back from their last `positions`, side by side."""
        replay, episodes, walk = self._replay, np.arange(len(positions)), []
        lengths = np.zeros(len(positions), np.int64)
        while len(positions):
            walk.append((slots := positions % replay.capacity, episodes))
            lengths[episodes] += 1
            positions = positions - (behind := replay.arrays["behind"][slots])
            goes_on = (behind != 0) & (positions >= replay.oldest)
            positions, episodes = positions[goes_on], episodes[goes_on]
        slots, episodes = map(np.concatenate, zip(*walk, strict=True))
        remaining = np.repeat(np.arange(len(walk)), [len(each) for each, _ in walk])
        entries = (self._listed + lengths.cumsum()[episodes] - 1 - remaining) % len(self._list)
        self._list[entries], self._entry[slots], self.remaining[slots] = slots, entries, remaining
        self._listed += len(slots)


class Hindsight:
    """Relabels a `fraction` of each batch. The buffer must keep episodes' last frames."""

    def __init__(
        self,
        replay: Replay,
        judge: "GoalJudge",
        goals: Goals,
        fraction: float,
        rng: np.random.Generator,
    ) -> None:
        self._replay, self._judge, self._index = replay, judge, EpisodeIndex(replay)
        self._goals, self._fraction, self._rng = goals, fraction, rng

    def relabel(self, drawn: np.ndarray, windows: Arrays) -> None:
        """`windows` are copies of the `drawn` slots with their neighbours: [batch, time, ...]."""
        self._index.catch_up()
        chance, where = self._rng.random((2, len(drawn)))
        remaining = self._index.remaining[drawn]
        steps = remaining if self._goals == "final" else 1 + (where * remaining).astype(np.int64)
        (rows,) = np.nonzero((chance < self._fraction) & (remaining > 0))
        if not len(rows):
            return
        goals = self._replay.arrays[ACHIEVED][self._index.later(drawn[rows], steps[rows])]
        picks, times = np.nonzero(windows["status"][rows, :-1] != OPEN)
        taken = rows[picks], times
        achieved = windows[ACHIEVED][rows[picks], times + 1]
        windows["reward"][taken] = self._judge.reward(achieved, goals[picks])
        if (ends := self._judge.terminated(achieved, goals[picks])) is not None:
            # What ended for another cause than its goal, such as a fall, ends with any goal.
            if (ended := windows["status"][taken] == TERMINATED).any():
                by_goal = self._judge.terminated(achieved[ended], windows[DESIRED][taken][ended])
                ends[ended] |= np.logical_not(by_goal)  # type: ignore[arg-type]
            windows["status"][taken] = np.where(ends, TERMINATED, CONTINUED)
        windows[DESIRED][rows] = goals[:, None]
