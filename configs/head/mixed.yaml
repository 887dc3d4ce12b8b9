# Gaussian and categorical side by side, for Dict and Tuple actions (ppo, a2c).
defaults:
  - shared/head
  - _self_

_target_: rlcli.heads.Mixed
init_log_std: 0.0 # where the log-std of the continuous parts starts
