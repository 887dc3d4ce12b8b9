# @package algo
# Settings that SAC, TQC and TD3 share.
defaults:
  - off_policy
  - critic
  - _self_

critics: 2 # how many; the targets of SAC and TD3 use the lowest
policy_delay: 1 # critic updates for each actor update
