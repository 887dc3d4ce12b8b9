"""Experience in memory: the rollout of on-policy algorithms and the replay of off-policy ones."""
