# Soft actor-critic: off-policy, for bounded continuous actions.
defaults:
  - shared/q_actor_critic
  - _self_

_target_: rlcli.algos.SAC
temperature: 1.0 # the weight of entropy against reward, or where it starts if learned
learn_temperature: true # tune it so that the policy keeps the target entropy
target_entropy: auto # auto is entropy_per_action times the number of action dimensions
entropy_per_action: -1.0
