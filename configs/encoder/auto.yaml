# Vectors as they are and images through a CNN, joined into one row of features.
_target_: rlcli.nets.Encoder
cnn: nature # or impala
cnn_features: 512 # what the CNN makes of each image
preprocessor: null # a module for the joined features, as {_target_: path}; offered in_features
memory: null # gru or lstm, after all the rest (ppo, a2c, dqn, iqn)
memory_size: 64
