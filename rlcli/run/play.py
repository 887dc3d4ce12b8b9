"""Playing whole episodes with a policy, in envs that are open."""

from collections.abc import Callable, Iterable

import numpy as np

from rlcli import seeding
from rlcli.algos import Agent
from rlcli.engine import rng
from rlcli.envs.async_envs import AsyncEnvs
from rlcli.envs.sync_envs import SyncEnvs
from rlcli.loop.episodes import Episode
from rlcli.policy import Policy
from rlcli.settings.schema import EvalSettings
from rlcli.spaces import Arrays

EvalEnvs = SyncEnvs | AsyncEnvs
Watcher = Callable[[EvalEnvs], bool | None]  # sees each observation; True ends the play there


def play(
    agent: Agent,
    envs: EvalEnvs,
    settings: EvalSettings,
    seed: int,
    step_cap: int,
    watch: Watcher,
) -> tuple[list[Episode], int]:
    """Return the episodes, and how many `step_cap` ended.

    Episode i always has the same seed, and env i % count plays it to its end. So the result does
    not depend on how many alike envs play, and neither short episodes nor quick envs are favoured.
    """
    policy = Policy(agent)
    shares = [iter(range(i, settings.episodes, envs.count)) for i in range(envs.count)]
    playing: dict[int, int] = {}  # the number of the episode that each env is in
    finished: dict[int, Episode] = {}
    returns, lengths, cut_short = np.zeros(envs.count), np.zeros(envs.count, np.int64), 0
    with rng.fork_rng(agent.device, seeding.derive(seed, "eval actions")):
        sampling = rng.get_torch_state(agent.device)

    def act() -> Arrays:
        nonlocal sampling
        if settings.deterministic:
            return policy.act_on_frames(envs.frames, True)
        # Samples come from a stream of their own, since envs may draw from torch's, or seed it.
        theirs = rng.get_torch_state(agent.device)
        rng.set_torch_state(agent.device, sampling)
        actions = policy.act_on_frames(envs.frames, False)
        sampling = rng.get_torch_state(agent.device)
        rng.set_torch_state(agent.device, theirs)
        return actions

    def start(indices: Iterable[int]) -> None:
        for index in indices:
            if (number := next(shares[index], None)) is not None:
                envs.reset([index], [seeding.derive(seed, "eval", number)])
                policy.reset([index])
                playing[index], returns[index], lengths[index] = number, 0, 0
        envs.check(ended=set(range(envs.count)) - playing.keys())

    start(range(envs.count))
    while not watch(envs) and playing:
        endings = envs.step(act(), list(playing))
        envs.check(ended=endings.keys() | set(range(envs.count)) - playing.keys())
        returns += envs.reward
        lengths += 1
        if over := [index for index in playing if index in endings or lengths[index] >= step_cap]:
            for index in over:
                cut_short += index not in endings
                info = endings[index] if index in endings else envs.info_values(index)
                finished[playing.pop(index)] = Episode(
                    float(returns[index]), int(lengths[index]), info
                )
            start(over)
    return [finished[number] for number in sorted(finished)], cut_short
