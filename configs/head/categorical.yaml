# One or several discrete choices (ppo, a2c).
defaults:
  - shared/head
  - _self_

_target_: rlcli.heads.Categorical
