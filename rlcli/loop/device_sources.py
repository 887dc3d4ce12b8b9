"""The two kinds of env whose steps stay on the agent's device."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import torch

from rlcli.engine.backend import Backend
from rlcli.engine.cuda import gpu
from rlcli.envs.frames import EnvFaultError
from rlcli.envs.tensor_env import Tensors
from rlcli.envs.vector import Envs
from rlcli.loop.strides import Played, StrideSource
from rlcli.placement import fill, placed
from rlcli.settings.schema import EnvSettings
from rlcli.spaces import MASK, join

if TYPE_CHECKING:
    from rlcli.algos import Agent

# Each step in a call lengthens the build, and only small batches gain from sharing a call.
_MOST_STEPS_A_CALL, _MOST_ROWS_A_CALL = 4, 2048


class TensorSource(StrideSource):
    """A `TensorEnv`: acting, stepping, resetting and storing are one call, for several steps."""

    def __init__(
        self, agent: "Agent", open_envs: Callable[[], Envs], settings: EnvSettings, backend: Backend
    ) -> None:
        place = backend.device if gpu.is_gpu(backend.device) else None
        super().__init__(agent, open_envs, settings, backend, place)
        if place:
            self.envs.place(place)
        if not agent.Learner.peeks:  # nothing else would call it, so it need not be built
            backend.steps.remove(self._explore)
        backend.include(self.envs.env.to(backend.device))
        self.envs.env.reset()  # which allocates its state
        self._bind(agent, backend, min(_MOST_STEPS_A_CALL, _MOST_ROWS_A_CALL // self.envs.count))

    def _play(self, agent: "Agent", obs: Tensors, state: Tensors) -> Played:
        action, choice, state = agent.explore(obs, state)
        actions = join(self.envs.spaces.action, iter(agent.actions(action).values()))
        firsts, reward, terminated, truncated, info = self.envs.env.step(actions)
        ended, final_info = terminated | truncated, info["final_info"]
        outcome = {"reward": reward.float(), "terminated": terminated, "ended": ended}
        for key in filter(final_info.__contains__, self.settings.info_keys):
            outcome[f"info.{key}"] = final_info[key].reshape(ended.shape).float()
        finals = self._frames(info["final_obs"], final_info)
        return Played(action, choice, state, finals, self._frames(firsts, info), outcome)

    def _frames(self, obs: Any, info: Tensors) -> Tensors:
        parts = {part.name: part.pick(obs) for part in self.envs.spaces.observation_parts}
        return parts | ({MASK: info[MASK]} if MASK in self._obs else {})


class SharedGpuSource(StrideSource):
    """Any other vector env on the agent's GPU, between a call that acts and one that stores."""

    def __init__(
        self, agent: "Agent", open_envs: Callable[[], Envs], settings: EnvSettings, backend: Backend
    ) -> None:
        super().__init__(agent, open_envs, settings, backend, backend.device)
        self.envs.place(backend.device)
        self._finals: Any = placed(self.envs.spaces.frames(self.envs.count), backend.device)
        self._info: Any = self.envs.info_tensors({})
        self._bind(agent, backend, most_steps_a_call=1)

    def _advance(self) -> None:
        envs, actions = self.envs, self._explore()[0]
        try:
            with self.generators:
                fill(self._info, envs.info_tensors(envs.advance(actions)))
                fill(self._finals, envs.frames)
                envs.restart(envs.ended)
        except EnvFaultError as fault:
            raise self._blame(fault) from None
        self._unroll()

    def _play(self, agent: "Agent", obs: Tensors, state: Tensors) -> Played:
        """What `_advance` has left."""
        envs: Any = self.envs
        actions, choice, state, _ = cast("tuple[Tensors, ...]", self._explore.outputs)
        names = "reward", "terminated", "ended", "skipped", "played"
        outcome = {name: getattr(envs, name) for name in names}
        outcome |= {f"info.{key}": value for key, value in self._info.items()}
        action = torch.cat([part.flatten().float() for part in actions.values()])
        return Played(action, choice, state, self._finals, envs.frames, outcome)
