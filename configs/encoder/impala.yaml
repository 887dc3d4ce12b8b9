# The built-in encoder with IMPALA's residual CNN.
defaults:
  - auto
  - _self_

cnn: impala
cnn_features: 256
