# Advantage actor-critic: on-policy, for any action space.
defaults:
  - shared/on_policy
  - _self_

_target_: rlcli.algos.A2C
lr: 7e-4
optimizer: rmsprop
rollout_steps: 20 # the usual 5 is for 16 envs, and too few for one
max_grad_norm: null # clipping short rollouts mutes the rare large errors at an episode's end
gae_lambda: 1.0
normalize_advantage: false
entropy_weight: 0.01
