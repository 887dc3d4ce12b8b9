# Deep Q-network: off-policy, for discrete actions.
defaults:
  - shared/q_learning
  - _self_

_target_: rlcli.algos.DQN
double: true
