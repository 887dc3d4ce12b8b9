"""Running an exported file beside the policy, on made-up episodes. It needs no env."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box

from rlcli.algos import Agent
from rlcli.errors import RunError
from rlcli.exports.graph import NEXT_STATE, STATE, PolicyGraph
from rlcli.nets.actions import bounded
from rlcli.nets.moments import Moments
from rlcli.policy import Policy
from rlcli.spaces import MASK, Arrays, Part, Spaces, join

_BATCH_SIZES, _STEPS = (1, 7), 16
_TOLERANCE = 1e-4  # of the largest action seen, or of 1 if that is less
_TIES = 0.02  # the fraction of discrete actions that may differ, as rounding can flip an argmax


class Agreement(NamedTuple):
    actions_checked: int
    largest_difference: float  # among continuous actions
    choices_tipped: int


def compare(session: Any, agent: Agent) -> Agreement:
    """Raise RunError unless `session`, an onnxruntime one, acts as `Policy.act` does."""
    rng = np.random.default_rng(0)
    steps = [step for size in _BATCH_SIZES for step in _play(session, agent, size, rng)]
    rows = _STEPS * sum(_BATCH_SIZES)
    largest, tipped = 0.0, np.zeros(rows, bool)
    for part in agent.blueprint.spaces.action_parts:
        expected = np.concatenate([part.pick(action) for action, _ in steps])
        actual = np.concatenate([outputs[part.name] for _, outputs in steps]).astype(expected.dtype)
        if expected.dtype.kind != "f":
            tipped |= (expected != actual).reshape(rows, -1).any(1)
            continue
        difference = float(np.abs(expected - actual).max())
        tolerance = max(_TOLERANCE, float(np.finfo(expected.dtype).eps))
        if not difference <= tolerance * max(1, np.abs(expected).max()):  # NaN fails too
            raise _disagreement(f"{part.name} is off by up to {difference:.3g}")
        largest = max(largest, difference)
    if tipped.mean() > _TIES:
        raise _disagreement(f"{tipped.sum()} of {rows} choices differ")
    return Agreement(rows, largest, int(tipped.sum()))


def _disagreement(how: str) -> RunError:
    return RunError(
        f"In onnxruntime, the exported graph does not act as the policy does: {how}. Nothing was "
        "written. A module that keeps state in Python or draws random numbers cannot be exported."
    )


def _play(
    session: Any, agent: Agent, size: int, rng: np.random.Generator
) -> Iterator[tuple[Any, Arrays]]:
    """The policy's action and the file's outputs at each step. Rows begin episodes at random."""
    policy, spaces, moments = Policy(agent), agent.blueprint.spaces, agent.observe.moments()
    names = [output.name for output in session.get_outputs()]
    state = {
        name: example.new_zeros(size, *example.shape[1:]).numpy()
        for name, example in PolicyGraph(agent).examples.items()
        if name.startswith(STATE)
    }
    for _ in range(_STEPS):
        frames = {
            part.name: _observations(part, moments.get(part.name), size, rng)
            for part in spaces.observation_parts
        }
        obs = join(spaces.observation, iter(frames.values()))
        for part in spaces.critic_parts:
            del frames[part.name]
        if spaces.masked:
            frames[MASK] = _masks(spaces, size, rng)
        outputs = dict(zip(names, session.run(None, frames | state), strict=True))
        yield policy.act(obs, mask=frames.get(MASK)), outputs
        ended = np.flatnonzero(rng.random(size) < 0.15)
        policy.reset(ended.tolist())
        for name, array in state.items():
            array[:] = outputs[NEXT_STATE + name.removeprefix(STATE)]
            array[ended] = 0


def _observations(
    part: Part, moments: Moments | None, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Random ones near the running mean, if there is one: far from it, all would be clipped."""
    space, shape = part.space, (size, *part.shape)
    if not isinstance(space, Box):
        starts, counts = (np.reshape(numbers, part.shape) for numbers in part.options)
        values = starts + rng.integers(counts, size=shape)
    elif moments is not None:
        values = rng.normal(moments.shift.numpy(), 1 / moments.scale.numpy(), shape)
    else:
        low, high, is_bounded = space.low.astype(float), space.high.astype(float), bounded(space)
        even = rng.uniform(np.where(is_bounded, low, 0), np.where(is_bounded, high, 0), shape)
        values = np.where(is_bounded, even, rng.normal(size=shape).clip(low, high))
    return np.asarray(values if part.dtype.kind == "f" else values.round(), part.dtype)


def _masks(spaces: Spaces, size: int, rng: np.random.Generator) -> np.ndarray:
    draws = [rng.random((size, count)) for count in spaces.choices]
    return np.concatenate([draw >= np.median(draw, 1, keepdims=True) for draw in draws], 1)
