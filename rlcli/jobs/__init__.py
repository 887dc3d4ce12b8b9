"""What sweeps and studies share: checking and running jobs in worker processes."""
