# @package _global_
# Any env, untuned: the networks and replay of SAC's general preset, with more noise than published.
defaults:
  - shared/q_actor_critic
  - _self_

algo:
  critic_bins: 64
when:
  continuous:
    head:
      noise: 0.2
