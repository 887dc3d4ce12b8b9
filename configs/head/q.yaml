# A value for each discrete action (dqn).
defaults:
  - shared/head
  - _self_

_target_: rlcli.heads.Q
dueling: false # split the output into a state value and advantages
