# One bounded continuous action, with noise for exploring (td3, ddpg).
defaults:
  - shared/head
  - _self_

_target_: rlcli.heads.Deterministic
noise: 0.1 # its standard deviation, on the scale where bounds are -1 and 1
smoothing: 0.0 # its correlation from one step to the next
