# @package _global_
# Any env, untuned: small normalised networks that take large steps. See docs/untuned.md.
defaults:
  - shared/q_actor_critic
  - _self_

algo:
  critic_bins: 64
  temperature: 0.01
  entropy_per_action: -0.5
