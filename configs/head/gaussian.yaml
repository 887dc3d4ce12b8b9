# A diagonal Gaussian over continuous actions (ppo, a2c).
defaults:
  - shared/head
  - _self_

_target_: rlcli.heads.Gaussian
init_log_std: 0.0 # where the log-std starts, on the scale where bounds are -1 and 1
state_dependent_std: false # true makes it an output of the network
