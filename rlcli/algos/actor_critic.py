"""The settings that users' subclasses of `ActorCritic` extend. The algorithm is in ppo.py."""

from rlcli.algos.ppo import ActorCriticSettings as ActorCriticSettings
