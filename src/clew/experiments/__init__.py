"""Experiments over many runs: configuration, scheduling, storage, statistics, and the papers' claims."""
