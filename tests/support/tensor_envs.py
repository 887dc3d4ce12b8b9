"""Envs written as torch operations."""

import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import VectorWrapper

import rlcli


class Unfused(VectorWrapper):
    """Makes a tensor env run as any other vector env does."""

    def state_dict(self):
        return {}

    def load_state_dict(self, state):
        pass


class OnGpu(Unfused):
    def __init__(self, env):
        super().__init__(env.cuda())


class Ladder(rlcli.TensorEnv):
    """Climbs by one or two rungs to the sixth. It has no noise, and each env has its own start."""

    single_observation_space = Dict(rung=Discrete(8), sway=Box(-1, 1, (2,)))
    single_action_space = Discrete(3)
    max_episode_steps = 4

    def __init__(self, num_envs, flaw=None):
        super().__init__(num_envs)
        self.flaw, self.calls = flaw, 0
        self.rates = torch.nn.Buffer(torch.tensor([1.0, 2.0]))

    def initial(self):
        return {"rung": torch.arange(self.num_envs) % 3}

    def advance(self, state, action):
        state["rung"] += action
        reward = 0.75 * action
        match self.flaw:
            case "column":
                reward = reward[:, None]
            case "floats":
                state["rung"] = state["rung"] + 0.5
            case "blank":
                reward = torch.where(torch.arange(self.num_envs) == 2, torch.nan, reward)
            case "beyond":
                state["rung"] -= 9
            case "counts":
                reward, self.calls = reward + self.calls, self.calls + 1
        return state, reward, state["rung"] >= 6

    def observe(self, state):
        return {"rung": state["rung"], "sway": (state["rung"][:, None] * self.rates).sin()}

    def info(self, state):
        allowed = torch.arange(3) != state["rung"][:, None] % 3
        return {"action_mask": allowed, "is_success": state["rung"] >= 6}
