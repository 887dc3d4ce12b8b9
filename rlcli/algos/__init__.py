"""The algorithms. One file tells one algorithm: its networks, how it acts and how it learns."""

from rlcli.algos.a2c import A2C
from rlcli.algos.actor_critic import ActorCritic
from rlcli.algos.agent import Agent, Blueprint
from rlcli.algos.iqn import IQN
from rlcli.algos.off_policy import OffPolicy
from rlcli.algos.ppo import PPO
from rlcli.algos.sac import SAC
from rlcli.algos.td3 import TD3

__all__ = ["A2C", "IQN", "PPO", "SAC", "TD3", "ActorCritic", "Agent", "Blueprint", "OffPolicy"]
