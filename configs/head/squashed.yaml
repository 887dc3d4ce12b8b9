# A Gaussian passed through tanh, for bounded continuous actions (sac, tqc, ppo, a2c).
defaults:
  - shared/head
  - _self_

_target_: rlcli.heads.Squashed
init_log_std: 0.0 # added to the network's log-std, which is then clipped to [-20, 2]
squash: true # false drops the tanh and its log-probability correction
smoothing: 0.0 # correlation of the noise from one step to the next
