# @package _global_
# Any env, untuned: TD3's general preset.
defaults:
  - td3_general
  - _self_

algo:
  policy_delay: 1
