# @package _global_
# Any env, untuned: the general preset of SAC, with quantiles for its histograms.
defaults:
  - shared/q_actor_critic
  - _self_

algo:
  quantiles: 16
  dropped_quantiles: 2
  temperature: 0.01
  entropy_per_action: -0.5
