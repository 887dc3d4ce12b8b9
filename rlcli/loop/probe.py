"""Measures what an agent sees and does on a batch of recent observations."""

from collections.abc import Mapping

import numpy as np
import torch
from gymnasium.spaces import Box

from rlcli.errors import UsageError
from rlcli.loop.learner import Learner
from rlcli.nets.actions import bounded
from rlcli.spaces import Arrays, Spaces

_FEWEST_ROWS = 8  # to tell whether an output depends on the observation
_METRICS = ("head/top_prob_mean", "head/log_std_mean", "train/explained_variance")


def probe(learner: Learner, metrics: Mapping[str, float]) -> dict[str, float]:
    """What cannot be measured is left out. It draws random numbers, so fork the generators."""
    agent, spaces = learner.agent, learner.agent.blueprint.spaces
    obs, state = learner.recent_inputs()
    with torch.no_grad(), agent.inferring():
        action = agent.act(obs, state, True)[0].numpy(force=True)
        try:
            value: torch.Tensor | None = agent.value(obs, state)
        except UsageError:  # it has no critic, but may have action values
            value = agent.diagnostics(obs, state).get("q")
    arrays = {name: tensor.numpy(force=True) for name, tensor in obs.items()}
    found = {name: metrics[name] for name in _METRICS if name in metrics}
    found |= _input_sizes(spaces, arrays) | _saturation(spaces, action)
    if len(action) >= _FEWEST_ROWS and any((x != x[0]).any() for x in arrays.values()):
        found["action_range"] = np.ptp(action, axis=0).max()
        if value is not None:
            values = value.numpy(force=True)
            found["relative_value_range"] = np.ptp(values, axis=0).max() / (abs(values).max() or 1)
    return {name: float(number) for name, number in found.items()}


def _input_sizes(spaces: Spaces, obs: Arrays) -> dict[str, float]:
    """Of the features' mean magnitudes. Images and categories are scaled as they are read."""
    sizes = [
        size
        for part in spaces.observation_parts
        if isinstance(part.space, Box) and spaces.layout(part) == "flat"
        for size in abs(obs[part.name].astype(float)).mean((0, 1)).flat
        if size
    ]
    return {"largest_input": max(sizes), "smallest_input": min(sizes)} if sizes else {}


def _saturation(spaces: Spaces, action: np.ndarray) -> dict[str, float]:
    """The fraction of bounded continuous actions that lie at a bound."""
    boxes = [part.space for part in spaces.action_parts if isinstance(part.space, Box)]
    columns = np.flatnonzero([flag for box in boxes for flag in bounded(box).flat])
    return {"saturation": (abs(action[:, columns]) > 0.99).mean()} if len(columns) else {}
