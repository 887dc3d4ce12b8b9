# What rlcli tune searches for ppo. None of these needs a new build.
algo.lr: tag(log, interval(1e-4, 1e-2))
algo.gamma: 0.9, 0.95, 0.98, 0.99, 0.995
algo.gae_lambda: interval(0.8, 1)
algo.epochs: range(4, 21)
algo.clip_range: interval(0.1, 0.4)
algo.entropy_weight: tag(log, interval(1e-6, 3e-2))
