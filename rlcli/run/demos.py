"""From the dataset that `demos=` names to what an agent can imitate."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch

from rlcli.algos import Agent
from rlcli.buffers.demonstrations import Demonstrations
from rlcli.console import say, stopwatch
from rlcli.errors import UsageError
from rlcli.formatting import counted, figure
from rlcli.machine import require_memory
from rlcli.settings.schema import Config
from rlcli.spaces import Arrays
from rlcli.store.dataset_reader import DatasetReader


def reject_idle(config: Config, typed: Iterable[str]) -> None:
    for key in typed:
        if key.startswith("imitation.") and not config.demos:
            raise UsageError(f"{key} would have no effect here: it needs demos=.")


def load_demos(config: Config, agent: Agent) -> Demonstrations:
    """Check every episode and keep it in memory."""
    assert config.demos
    spaces = agent.blueprint.spaces
    dataset = DatasetReader(Path(config.demos), spaces)
    blank = {part.name: np.zeros((1, *part.shape), part.dtype) for part in spaces.action_parts}
    action, slots = _encoded(agent, blank), dataset.steps + dataset.episodes
    size = slots * sum(array.nbytes for array in (action, *spaces.frames(1).values()))
    require_memory(size, f"The {dataset.steps:,} steps of {config.demos}", "Record fewer episodes.")
    demos, total = Demonstrations(spaces, action, slots), 0.0
    with stopwatch("Reading the demonstrations"):
        for frames, actions, rewards, terminated, _ in dataset:
            total += rewards.sum()
            rewards = rewards.clip(-1, 1) if config.env.clip_reward else rewards
            demos.add_episode(frames, _encoded(agent, actions), rewards, terminated)
    say(
        f"The demonstrations have {counted(dataset.episodes, 'episode')} ({dataset.steps:,} steps) "
        f"with a mean return of {figure(total / dataset.episodes)}."
    )
    return demos


def _encoded(agent: Agent, actions: Arrays) -> np.ndarray:
    return agent.encode_action({name: torch.tensor(x) for name, x in actions.items()}).numpy()
