# The built-in encoder with an LSTM.
defaults:
  - auto
  - _self_

memory: lstm
