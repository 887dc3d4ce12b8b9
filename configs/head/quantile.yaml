# Quantiles of the return of each discrete action (iqn).
defaults:
  - shared/head
  - _self_

_target_: rlcli.heads.Quantile
cosines: 64 # how many cosines a fraction is embedded in
dueling: false # split the output into a state value and advantages
