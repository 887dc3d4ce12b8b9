# The built-in encoder with an LSTM's memory.
defaults:
  - auto
  - _self_

memory: lstm
