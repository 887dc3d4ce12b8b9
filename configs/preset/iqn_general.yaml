# @package _global_
# Any env, untuned: DQN's general preset, with Munchausen targets and few fractions.
defaults:
  - dqn_general
  - _self_

algo:
  acting_fractions: 8
  munchausen: 0.9
  munchausen_temperature: 0.003
when:
  discrete:
    head:
      cosines: 16
