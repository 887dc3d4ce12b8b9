"""The algorithms. One file tells one algorithm: its networks, how it acts and how it learns."""

from rlcli.algos.a2c import A2C
from rlcli.algos.agent import Agent, Blueprint, Update
from rlcli.algos.dqn import DQN
from rlcli.algos.iqn import IQN
from rlcli.algos.off_policy import OffPolicy
from rlcli.algos.on_policy import OnPolicy
from rlcli.algos.ppo import PPO, ActorCritic
from rlcli.algos.sac import SAC
from rlcli.algos.td3 import TD3
from rlcli.algos.tqc import TQC

__all__ = [
    "A2C",
    "DQN",
    "IQN",
    "PPO",
    "SAC",
    "TD3",
    "TQC",
    "ActorCritic",
    "Agent",
    "Blueprint",
    "OffPolicy",
    "OnPolicy",
    "Update",
]

# By the names that `algo=` takes, for messages that suggest another.
BUILT_IN: dict[str, type[Agent]] = {
    "ppo": PPO,
    "a2c": A2C,
    "sac": SAC,
    "tqc": TQC,
    "td3": TD3,
    "ddpg": TD3,
    "dqn": DQN,
    "iqn": IQN,
}
