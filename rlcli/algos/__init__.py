"""The algorithms. One file tells one algorithm: its networks, how it acts and how it learns."""

from rlcli.algos.a2c import A2C as A2C
from rlcli.algos.agent import Agent as Agent
from rlcli.algos.agent import Blueprint as Blueprint
from rlcli.algos.agent import Update as Update
from rlcli.algos.dqn import DQN as DQN
from rlcli.algos.iqn import IQN as IQN
from rlcli.algos.off_policy import OffPolicy as OffPolicy
from rlcli.algos.on_policy import OnPolicy as OnPolicy
from rlcli.algos.ppo import PPO as PPO
from rlcli.algos.ppo import ActorCritic as ActorCritic
from rlcli.algos.sac import SAC as SAC
from rlcli.algos.td3 import TD3 as TD3
from rlcli.algos.tqc import TQC as TQC

# By the names that `algo=` takes, for messages that suggest another.
BUILT_IN = {kind.__name__.lower(): kind for kind in (PPO, A2C, SAC, TQC, TD3, DQN, IQN)}
BUILT_IN["ddpg"] = TD3
