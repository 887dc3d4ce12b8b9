# The built-in encoder with a GRU's memory.
defaults:
  - auto
  - _self_

memory: gru
