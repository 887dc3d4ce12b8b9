"""Goal envs, as Gymnasium-Robotics defines them: they can judge a step against any goal."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from rlcli.envs.wrappers import Env
from rlcli.spaces import ACHIEVED, Spaces


class GoalJudge:
    """Asks the first of some open envs about rows of achieved and desired goals."""

    def __init__(self, envs: Any, spaces: Spaces) -> None:
        self._envs = envs
        self._dtype = next(p.space.dtype for p in spaces.observation_parts if p.name == ACHIEVED)
        self._takes_batches: dict[str, bool] = {}

    def reward(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        return self._ask("compute_reward", achieved, desired)

    def terminated(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        """None if the env cannot tell."""
        answers = self._ask("compute_terminated", achieved, desired)
        return None if answers is None else answers != 0

    def _ask(self, name: str, *goals: np.ndarray) -> np.ndarray | None:
        """Many methods take only one goal, and some then give one answer for a whole batch."""
        achieved, desired = (x.astype(self._dtype) for x in goals)

        def ask(at_once: bool) -> np.ndarray | None:
            call = partial(_call, name, achieved, desired, at_once)
            return self._envs.apply(0, call)  # type: ignore[no-any-return]

        answers = ask(self._takes_batches.get(name, False))
        if name not in self._takes_batches and answers is not None and len(answers) > 1:
            batched = self._envs.apply(0, partial(_try_batch, name, achieved, desired))
            fits = batched is not None and batched.shape == answers.shape
            self._takes_batches[name] = fits and np.allclose(batched, answers)
        return answers


def _call(
    name: str, achieved: np.ndarray, desired: np.ndarray, at_once: bool, env: Env
) -> np.ndarray | None:
    if not env.has_wrapper_attr(name):
        return None
    method, infos = env.get_wrapper_attr(name), np.full(len(achieved), {})
    try:
        if at_once:
            return np.asarray(method(achieved, desired, infos), float)
        return np.array([*map(method, achieved, desired, infos)], float).reshape(len(achieved))
    except NotImplementedError:  # as in a base class
        return None


def _try_batch(name: str, achieved: np.ndarray, desired: np.ndarray, env: Env) -> np.ndarray | None:
    with suppress(Exception):
        return _call(name, achieved, desired, True, env)
    return None
