# The built-in encoder with a GRU.
defaults:
  - auto
  - _self_

memory: gru
