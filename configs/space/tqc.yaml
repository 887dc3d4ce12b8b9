# What rlcli tune searches for tqc. None of these needs a new build.
algo.lr: tag(log, interval(1e-4, 1e-2))
algo.gamma: 0.9, 0.95, 0.98, 0.99, 0.995
algo.tau: tag(log, interval(2e-3, 1e-1))
algo.warmup_steps: 100, 300, 1000
