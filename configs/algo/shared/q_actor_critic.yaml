# @package algo
# Settings that SAC and TD3 share.
defaults:
  - off_policy
  - critic
  - _self_

critics: 2 # targets use the lowest of them
policy_delay: 1 # critic updates for each actor update
