# Truncated quantile critics: SAC with distributional critics, for bounded continuous actions.
defaults:
  - sac
  - _self_

_target_: rlcli.algos.TQC
critic_loss_weight: 1.0
quantiles: 25 # that each critic learns
dropped_quantiles: 2 # for each critic, off the top of the pooled targets; more is more pessimistic
