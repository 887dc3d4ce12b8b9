# @package algo
# Settings that SAC, TQC and TD3 share.
defaults:
  - off_policy
  - critic
  - _self_

critics: 2 # how many; the targets of SAC and TD3 use the lowest
critic_bins: null # learn each value as a histogram of this many bins that spans max_return
policy_delay: 1 # critic updates for each actor update
