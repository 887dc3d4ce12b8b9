# What rlcli tune searches for dqn. None of these needs a new build.
algo.lr: tag(log, interval(1e-4, 1e-2))
algo.gamma: 0.9, 0.95, 0.98, 0.99, 0.995
algo.tau: tag(log, interval(2e-3, 1e-1))
algo.warmup_steps: 100, 300, 1000
algo.updates_per_step: 0.125, 0.25, 0.5, 1.0
algo.epsilon_end: interval(0, 0.1)
algo.epsilon_steps: 1000, 3000, 10000, 30000
